/* Expansion of a disk, by request or by usage. */
#include "base/units.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

void disk_record_expansion(struct core *core, struct volume *volume, int64_t requested_bytes,
                           int64_t bytes, bool node_expand)
{
    Volume *record = volume->record;
    record->capacity_bytes = bytes > requested_bytes ? bytes : requested_bytes;
    if (record->expand_bytes <= record->capacity_bytes)
        record->expand_bytes = 0;
    if (node_expand) {
        record->node_expand_bytes = record->capacity_bytes;
        record->node_expand_pending = true;
    }
    object_mark_dirty(core, &volume->object);
}

void on_expand_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result)
{
    struct volume *volume = disk_end_call(core, call);
    if (result_is_indeterminate(call->attempt, result))
        return;
    volume->record->pending_step = STEP__NO_STEP;
    object_mark_dirty(core, &volume->object);
    if (result->status == OPERATION_RESULT__STATUS__OK) {
        disk_record_expansion(core, volume, call->bytes, result->bytes, result->node_expand);
    } else if (call->attempt->is_final) {
        if (volume->record->expand_bytes == call->bytes)
            volume->record->expand_bytes = 0;
        disk_abandon_step(core, volume, "it was not expanded");
    }
}

bool disk_is_expanded_by_nodes(const struct core *core, const struct volume *volume)
{
    const char *id = volume->record->spec->plugin;
    const Features *features = volume_get_features(core, volume);
    return features && !features->expand && !controller_is_missing(core, id) &&
           string_equal(string_or_default(plugin_get_driver(core, id), ""), volume->record->driver);
}

bool disk_can_expand(const struct core *core, const void *volume, Step step, char **ret_reason)
{
    if (!disk_can_start_step(core, volume, step, ret_reason))
        return false;
    return !disk_is_expanded_offline(core, volume) ||
           (disk_is_detached_everywhere(volume, step, ret_reason) &&
            !volume_is_quarantined(core, volume, ret_reason));
}

void disk_build_expand(struct core *core, struct operation_builder *builder)
{
    struct volume *volume = builder->target;
    disk_build_operation(core, builder);
    builder->operation.bytes = volume->record->expand_bytes;
    builder->operation.n_capabilities = 1;
    builder->operation.capabilities =
        volume_get_default_capability(volume, volume->record->used_as);
    /* No node may attach the disk while an offline expand may be running. */
    if (disk_is_expanded_offline(core, volume))
        disk_record_intent(core, volume, STEP__EXPAND);
}

int volume_check_expandable(const struct core *core, const struct volume *volume, struct error *err)
{
    const char *id = volume->record->spec->plugin;
    const Features *features = controller_get_features(core, id);
    if (!features || features->expand)
        return 0;
    /* Some drivers expand only on the node, and advertise that with an expansion capability. */
    map_each (const struct node, node, &core->nodes) {
        const Plugin *plugin = node_find_plugin(node, id);
        if (plugin && plugin->features->node_expand &&
            (plugin->features->expand_online || !plugin->features->controller))
            return 0;
    }
    return error_set(err, ERROR_INVALID, "the plugin %s cannot expand volumes", id);
}

int volume_expand(struct core *core, struct volume *volume, int64_t bytes, struct error *err)
{
    Volume *record = volume->record;
    if (volume_check_ready(volume, err) < 0)
        return -1;
    if (bytes < record->capacity_bytes)
        return error_set(err, ERROR_INVALID, "the volume %s has %s, and volumes cannot shrink",
                         record->spec->name, size_format(record->capacity_bytes).text);
    if (record->spec->capacity_max && bytes > record->spec->capacity_max)
        return error_set(err, ERROR_INVALID, "its capacity_max is %s: apply a larger one first",
                         size_format(record->spec->capacity_max).text);
    if (bytes > record->capacity_bytes) {
        if (volume_check_expandable(core, volume, err) < 0)
            return -1;
        record->expand_bytes = bytes;
    } else if (record->pending_step != STEP__EXPAND) {
        record->expand_bytes = 0; /* requesting the current size cancels an expansion */
    }
    field_set(&record->error, nullptr);
    volume_mark_changed(core, volume);
    volume_retry_all_steps(core, volume);
    return 0;
}

void volume_expand_by_usage(struct core *core, struct volume *volume, const Health *health)
{
    enum { MIB = 1 << 20 };
    const Volume *record = volume->record;
    const AutoGrow *rule = record->spec->auto_grow;
    if (!rule || record->expand_bytes || !string_is_empty(record->error) ||
        health->total_bytes <= 0 ||
        (double)health->used_bytes * 100 < (double)health->total_bytes * rule->at_percent)
        return;
    /* Ignore a report that was measured before the last expansion. */
    if (record->node_expand_pending || health->total_bytes <= volume->auto_expanded_from_bytes)
        return;
    int64_t cap = record->spec->capacity_max && record->spec->capacity_max < rule->max_bytes
                      ? record->spec->capacity_max
                      : rule->max_bytes;
    double target_bytes =
        (double)record->capacity_bytes * (100.0 + rule->by_percent) / 100 + MIB - 1;
    int64_t bytes = target_bytes >= (double)cap ? cap : (int64_t)target_bytes / MIB * MIB;
    struct error err;
    if (bytes <= record->capacity_bytes || volume_expand(core, volume, bytes, &err) < 0)
        return;
    volume->auto_expanded_from_bytes = health->total_bytes;
    emit_info_event(core, &volume->object, nullptr, "over %u%% full, so it is expanded to %s",
                    rule->at_percent, size_format(bytes).text);
}
