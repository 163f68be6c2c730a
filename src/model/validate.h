/* Stateless validation of messages from files and from the API. An empty namespace means the
 * default one. No error message contains a secret or a mount flag. */
#pragma once
#include "base/error.h"
#include "proto/spec.pb-c.h"

constexpr int VOLUME_MAX_TOPOLOGIES = 256;
constexpr int GROUP_MAX_VOLUMES = 64;
constexpr int GROUP_MAX_COUNT = 10000;
constexpr int JOB_MAX_BYTES = 256 * 1024; /* packed */

/* Fails with ERROR_INVALID in a function that has an `err` parameter. */
#define error_set_invalid(...) error_set(err, ERROR_INVALID, __VA_ARGS__)

/* A source with this prefix selects any unclaimed volume of the named group. */
#define GROUP_SOURCE_PREFIX "group:"

[[nodiscard]] int validate_volume(const VolumeSpec *spec, struct error *err);
[[nodiscard]] int validate_class(const VolumeSpec *spec, struct error *err);
[[nodiscard]] int validate_job(const JobSpec *job, struct error *err);

/* Validates all fields except name and namespace, which a job's create block omits. */
[[nodiscard]] int validate_volume_fields(const VolumeSpec *spec, struct error *err);
/* Rejects a sub-path that is absolute or contains "..". The agent rejects symbolic links. */
[[nodiscard]] int validate_sub_path(const char *path, struct error *err);
[[nodiscard]] int validate_secrets(size_t count, Pair *const *secrets, struct error *err);
/* Generic checks: packed size, UTF-8 strings, known enum values and bounded durations. */
[[nodiscard]] int validate_message(const void *message, size_t max_bytes, struct error *err);

/* Returns the number of a signal name such as "SIGINT", or -1. */
int signal_parse_name(const char *name);
