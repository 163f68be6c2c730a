/* Deletes the contents of trash/ in a child process when directories->trash_timer fires. */
#pragma once
#include "agent/runner/task/directories.h"

void trash_init(struct task_directories *directories);
void trash_done(struct task_directories *directories);
