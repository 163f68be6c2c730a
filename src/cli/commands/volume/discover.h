/* Adoption of disks that a driver lists and that are not registered. */
#pragma once
#include "proto/api.pb-c.h"

/* Returns an owned spec that adopts `disk` as volume `name`, with the settings stored on the
 * disk. */
VolumeSpec *discover_make_spec(const UnknownDisk *disk, const char *plugin, const char *name);
