/* Files in DATA_DIR/agent/spare that hold blocks and inodes until a mount needs them for its
 * directories on a full disk. Another program can allocate the released space first, so this is
 * best effort, and a failure is reported by the step that needs the space. Any thread; blocks. */
#pragma once

/* Releases some spare files if the file system of `agent_directory` is full, and creates the
 * missing ones if it has ample free space. */
void spare_space_adjust(const char *agent_directory);
