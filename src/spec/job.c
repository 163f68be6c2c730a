/* Inheritance of a job's settings by its groups and tasks. */
#include "spec/job.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "model/validate.h"
#include "spec/volume.h"

static constexpr int BATCH_ATTEMPTS = 3;
static constexpr int BATCH_INTERVAL_MS = 24 * 3600 * 1000;
static constexpr int UPDATE_HEALTHY_MS = 2000;

typedef int add_fn(struct spec_reader *reader, struct document_value *body,
                   const struct job_builder *parent, struct error *err);

static int add_each_body(struct spec_reader *reader, struct document_value *value, add_fn *add,
                         const struct job_builder *parent, struct error *err)
{
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(reader, value, true, &bodies, err) < 0)
        return -1;
    vector_each (struct document_value, body, &bodies)
        if (add(reader, body, parent, err) < 0)
            return -1;
    return 0;
}

/* Accounts for a copy of `template`, and fails before inheritance makes the job too large. */
static int account_template_copy(struct spec_reader *reader, const struct document_value *body,
                                 const struct job_builder *builder, const void *template,
                                 struct error *err)
{
    size_t bytes = protobuf_c_message_get_packed_size(template);
    if (*builder->inherited_bytes + bytes > JOB_MAX_BYTES)
        return reader_fail(reader, body, err, "the job is over the limit of %s",
                           size_format(JOB_MAX_BYTES).text);
    *builder->inherited_bytes += bytes;
    return reader_account_memory(reader, template, err) < 0 ? reader_wrap(reader, body, err) : 0;
}

static int add_task(struct spec_reader *reader, struct document_value *body,
                    const struct job_builder *parent, struct error *err)
{
    if (account_template_copy(reader, body, parent, parent->task, err) < 0)
        return -1;
    struct job_builder builder = *parent;
    builder.task = repeated_add(parent->group, tasks, message_copy(parent->task));
    field_set(&builder.task->name, block_get_label(body));
    if (block_decode(reader, &task_block, body, &builder, err) < 0)
        return -1;
    if (!value_get_member(body, "driver"))
        return reader_fail(reader, body, err, "it needs a driver: docker, podman or raw_exec");
    return 0;
}

static Rollout *create_serial_rollout(uint64_t min_healthy_ms)
{
    Rollout *rollout = MESSAGE_NEW(rollout);
    rollout->max_parallel = 1;
    rollout->min_healthy_ms = min_healthy_ms;
    return rollout;
}

static void fill_missing_blocks(GroupSpec *group)
{
    if (!group->update)
        group->update = create_serial_rollout(UPDATE_HEALTHY_MS);
    if (!group->migrate)
        group->migrate = create_serial_rollout(0);
    if (!group->ephemeral_disk)
        group->ephemeral_disk = MESSAGE_NEW(ephemeral_disk);
    group->ephemeral_disk->sticky |= group->ephemeral_disk->migrate;
}

static int decode_group(struct spec_reader *reader, struct document_value *body,
                        const struct job_builder *builder, struct error *err)
{
    return block_decode(reader, &group_block, body, (void *)builder, err);
}

static int add_group_with_decoder(struct spec_reader *reader, struct document_value *body,
                                  const struct job_builder *parent, add_fn *fill, struct error *err)
{
    if (account_template_copy(reader, body, parent, parent->group, err) < 0)
        return -1;
    cleanup_message TaskSpec *task = message_copy(parent->task);
    GroupSpec *group = repeated_add(parent->job, groups, message_copy(parent->group));
    field_set(&group->name, block_get_label(body));
    int result =
        fill(reader, body,
             &(struct job_builder){ parent->job, group, task, parent->inherited_bytes }, err);
    fill_missing_blocks(group);
    if (result == 0 && group->n_tasks == 0)
        return reader_fail(reader, body, err, "it needs a task");
    return result;
}

static int add_group(struct spec_reader *reader, struct document_value *body,
                     const struct job_builder *parent, struct error *err)
{
    return add_group_with_decoder(reader, body, parent, decode_group, err);
}

/* A task directly in the job gets a group with the same name. */
static int add_ungrouped_task(struct spec_reader *reader, struct document_value *body,
                              const struct job_builder *parent, struct error *err)
{
    return add_group_with_decoder(reader, body, parent, add_task, err);
}

int decode_groups(struct spec_reader *reader, const struct spec_field *,
                  struct document_value *value, void *target, struct error *err)
{
    return add_each_body(reader, value, add_group, target, err);
}

int decode_ungrouped_tasks(struct spec_reader *reader, const struct spec_field *,
                           struct document_value *value, void *target, struct error *err)
{
    return add_each_body(reader, value, add_ungrouped_task, target, err);
}

int decode_tasks(struct spec_reader *reader, const struct spec_field *,
                 struct document_value *value, void *target, struct error *err)
{
    return add_each_body(reader, value, add_task, target, err);
}

int decode_create(struct spec_reader *reader, const struct spec_field *,
                  struct document_value *value, void *target, struct error *err)
{
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(reader, value, false, &bodies, err) < 0)
        return -1;
    if (bodies.count != 1)
        return reader_fail(reader, value, err, "expected one block");
    VolumeSpec *spec = *(VolumeSpec **)target = MESSAGE_NEW(volume_spec);
    if (volume_decode(reader, bodies.items[0], spec, err) < 0)
        return -1;
    if (*spec->name || *spec->namespace_)
        return reader_fail(reader, value, err,
                           "it takes no id, name or namespace: the source and the job give them");
    return 0;
}

/* HCL 2 escapes %{ as %%{, since %{ starts a template directive. */
static int unescape_percent_signs(struct spec_reader *reader, struct document_value *value,
                                  struct error *err)
{
    char *out = value->text;
    for (const char *c = value->text; c && *c; c++) {
        const char *directive = string_skip_prefix(c, "%{");
        directive = directive ? directive + strspn(directive, "~ ") : "";
        if (string_skip_prefix(directive, "if ") || string_skip_prefix(directive, "for "))
            return reader_fail(reader, value, err, "berth reads literals only, with no %%{ }");
        if (string_skip_prefix(c, "%%{")) {
            *out++ = '%';
            c += 2;
        }
        *out++ = *c;
    }
    if (out)
        *out = '\0';
    value_each (child, value)
        if (unescape_percent_signs(reader, child, err) < 0)
            return -1;
    return 0;
}

static struct document_value *find_plugin_block(struct document_value *value)
{
    struct document_value *found = value_get_member(value, "csi_plugin");
    value_each (child, value)
        found = found && found->kind != VALUE_TEXT ? found : find_plugin_block(child);
    return found;
}

int job_decode(struct spec_reader *reader, struct document_value *body, JobSpec *job,
               struct error *err)
{
    cleanup_message GroupSpec *group = MESSAGE_NEW(group_spec);
    cleanup_message TaskSpec *task = MESSAGE_NEW(task_spec);
    struct job_builder builder = { job, group, task, &(size_t){} };
    block_set_defaults(&group_block, &builder);
    block_set_defaults(&task_block, &builder);
    task->restart = block_create(&restart_block);
    if (string_equal(value_get_string(body, "type"), "batch")) {
        task->restart->attempts = BATCH_ATTEMPTS;
        task->restart->interval_ms = BATCH_INTERVAL_MS;
    }
    /* A CSI driver's job has many unsupported fields. This error is the most useful one. */
    struct document_value *plugin = find_plugin_block(body);
    if (plugin)
        return reader_fail(reader, plugin, err, "not supported: " PLUGINS_ARE_NOT_JOBS);
    if (body->is_body && unescape_percent_signs(reader, body, err) < 0)
        return -1;
    field_set(&job->name, block_get_label(body));
    return block_decode(reader, &job_block, body, &builder, err);
}
