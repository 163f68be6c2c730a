/* The options of `docker volume create -o KEY=VALUE`, and Compose's driver_opts. */
#pragma once
#include "base/error.h"
#include "proto/api.pb-c.h"

#include <jansson.h>

/* Applies `options`, a JSON object or nullptr, to `spec`, which has a name and a namespace. */
[[nodiscard]] int options_apply(json_t *options, VolumeSpec *spec, struct error *err);
/* Fails with ERROR_CONFLICT, naming each option of `requested` that `volume` does not satisfy. */
[[nodiscard]] int options_compare(const VolumeSpec *requested, const VolumeStatus *volume,
                                  struct error *err);
