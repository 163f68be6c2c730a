/* Job files. The tables of their fields are in job_fields.c. */
#pragma once
#include "spec/field.h"

/* The messages that the fields of a job, group or task fill. At an outer level, `group` and `task`
 * are templates from which each nested one is copied. */
struct job_builder {
    JobSpec *job;
    GroupSpec *group;
    TaskSpec *task;
    size_t *inherited_bytes; /* total packed size of the template copies */
};

#define PLUGINS_ARE_NOT_JOBS                                                                       \
    "berth runs a CSI driver from a plugin block in its config file (see docs/configuration.md)"

extern const struct spec_block job_block, group_block, task_block, restart_block;

/* Their `target` is a struct job_builder. */
decode_fn decode_groups, decode_ungrouped_tasks, decode_tasks;
decode_fn decode_create; /* VolumeSpec * */

/* Fills `job` from the body of its block, including defaults. The caller validates it. */
[[nodiscard]] int job_decode(struct spec_reader *reader, struct document_value *body, JobSpec *job,
                             struct error *err);
