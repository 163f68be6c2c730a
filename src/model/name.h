/* User-assigned names of volumes, snapshots, classes, jobs, namespaces, nodes and plugins. */
#pragma once
#include "base/error.h"

constexpr int NAME_MAX_BYTES = 128;

#define DEFAULT_NAMESPACE "default"

/* Accepts letters, digits and - _ . [ ], with a letter, digit or _ first. `kind`, such as "volume",
 * is used in the error message. */
[[nodiscard]] int name_check(const char *kind, const char *name, struct error *err);

/* NAMESPACE/NAME. An overlong part yields a key that matches no valid name. */
struct name_key {
    char text[2 * (NAME_MAX_BYTES + 1) + 2];
};
struct name_key name_make_key(const char *namespace, const char *name);
