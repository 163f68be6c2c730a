/* Docker's local volumes, read from its data directory, since the plugin never calls an engine. */
#pragma once
#include "base/vector.h"

/* Returns their names; release with string_vector_done. Blocks. The result is empty if the
 * directory cannot be read, so it does not prove that a volume is absent. */
[[nodiscard]] struct vector local_volumes_read_names();
