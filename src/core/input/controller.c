/* Status changes of a controller socket. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

static constexpr uint64_t FIRST_AUDIT_MS = 2000;

void core_handle_controller_status(struct core *core, const Plugin *plugin)
{
    struct controller *controller = controller_find(core, plugin->id);
    cleanup_message Plugin *before = controller->plugin;
    controller->plugin = plugin_merge(before, plugin);
    object_mark_status_changed(core, &controller->object);
    verification_handle_controller(core, controller, false);
    if (before->ready == plugin->ready && string_equal(before->driver, controller->plugin->driver))
        return;
    list_each (struct volume, volume, &core->pending_volumes, pending_link)
        if (string_equal(volume->record->spec->plugin, plugin->id))
            volume_clear_backoff(core, volume);
    if (!plugin->ready) {
        emit_warning_event(core, &controller->object, nullptr, "not ready: %s", plugin->error);
        return;
    }
    emit_info_event(core, &controller->object, nullptr, "ready: %s %s", plugin->driver,
                    plugin->version);
    audit_schedule_within(core, plugin->id, FIRST_AUDIT_MS);
    map_each (struct snapshot, snapshot, &core->snapshots)
        if (snapshot->record->state != SNAPSHOT__STATE__READY)
            object_enqueue(core, &snapshot->object);
    jobs_retry_placement(core);
}
