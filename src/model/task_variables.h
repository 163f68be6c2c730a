/* The ${...} variables of a job file, which are expanded on the node where a task starts. */
#pragma once
#include "base/error.h"
#include "proto/record.pb-c.h"

/* All borrowed. A null string counts as empty. */
struct task_variable_inputs {
    const Host *host; /* nullptr accepts any valid attribute name */
    const char *namespace;
    const AllocationSpec *work;
    const TaskSpec *task;                           /* a member of work->group */
    const char *alloc_dir, *task_dir, *secrets_dir; /* paths inside the task */
    const char *address;                            /* IP address of the task's ports */
    const uint32_t *host_ports;                     /* one for each port of the group */
};

/* Sets *ret to an owned copy of the task with all variables expanded and the NOMAD_* variables
 * added to its env. An unknown ${NAME} is an error; an unknown $${NAME} becomes ${NAME}, for a
 * shell. */
[[nodiscard]] int task_variables_expand(const struct task_variable_inputs *inputs, TaskSpec **ret,
                                        struct error *err);
