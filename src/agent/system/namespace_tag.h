/* Finds a command's processes, even after they are reparented. `berth run` tags the command's mount
 * namespace with an empty tmpfs named after the holder, which derived namespaces inherit. Unlike a
 * namespace's inode number, the name is never reused. These functions block. */
#pragma once
#include "base/system/process.h"

/* Tags the caller's mount namespace with a mount on `directory`. */
[[nodiscard]] int namespace_tag_create(const char *directory, const char *holder_id,
                                       struct error *err);

struct libmnt_fs;
/* Returns the holder id if `mount` is a tag on `directory`, and otherwise nullptr. */
const char *namespace_tag_get_holder_id(struct libmnt_fs *mount, const char *directory);

/* Sends `signal`, unless it is 0, to each process in a namespace tagged with `holder_id`. Sets *ret
 * to one of them, or to pid 0 if there is none. */
[[nodiscard]] int namespace_tag_find_process(const char *holder_id, int signal,
                                             struct process_identity *ret, struct error *err);
