/* A volume created by the check. It tracks its completed steps, to undo them in reverse order. */
#pragma once
#include "check/session.h"

struct check_volume {
    struct check_session *session;
    Operation *operation; /* accumulates the handle and contexts from the driver */
    char *directory, *staging_path, *target_path;
    int64_t bytes;
    bool attached, staged, published; /* true also if uncertain */
    bool teardown_failed;             /* further teardown steps are unsafe */
};

/* Copies `operation`, and appends `suffix` to its name. */
struct check_volume check_volume_new(struct check_session *session, const Operation *operation,
                                     const char *suffix);
/* Unmounts and deletes `volume`, or adds it to the report's leftovers. */
void check_volume_done(struct check_volume *volume);
#define cleanup_check_volume [[gnu::cleanup(check_volume_done)]]

/* Each returns whether every step passed. */
bool check_volume_create(struct check_volume *volume, const char *step_name);
bool check_volume_mount(struct check_volume *volume);
bool check_volume_unmount(struct check_volume *volume);
/* One node call with the volume's paths. */
bool check_volume_call_node(struct check_volume *volume, const char *step_name, enum csi_rpc rpc);
/* The data is a function of the seed. */
bool check_volume_write_data(struct check_volume *volume, uint64_t seed);
bool check_volume_verify_data(struct check_volume *volume, uint64_t seed);
