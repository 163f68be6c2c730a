/* Finds containers that use a published volume, from the mount tables of all namespaces. These
 * functions block. */
#pragma once
#include "base/system/process.h"
#include "proto/holder.pb-c.h"

/* Sets *ret to the first process of one such container, or its pid to 0 if there is none. */
[[nodiscard]] int usage_scan_find_container(const HolderSource *source, const char *volume_id,
                                            struct process_identity *ret, struct error *err);
/* Fails unless source->path is still the driver's mount and its file system is healthy. */
[[nodiscard]] int usage_scan_verify_source(const HolderSource *source, struct error *err);
