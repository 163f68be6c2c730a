/* Decides when a volume leaves quarantine, from timeouts and the driver's listings. */
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

#include <sys/param.h>

/* Pages may have gaps, so a disk counts as absent only if this many consecutive listings omit
 * it. */
static constexpr uint8_t REQUIRED_LISTING_COUNT = 2;

void verification_start_delay(struct core *core)
{
    if (core->verification_start_ms && core->now_ms == core->started_ms)
        return; /* this is called for each unverified volume that is loaded */
    core->has_unverified_volumes = core->has_lost_calls = true;
    /* A listing proves nothing while a lost attach may still take effect. */
    uint64_t wait_ms = core->config.node_timeout_ms;
    map_each (const struct controller, controller, &core->controllers)
        wait_ms = MAX(wait_ms, plugin_get_call_timeout_ms(core, controller->config->id));
    core->verification_start_ms = core->now_ms + wait_ms;
}

void verification_require_listings(struct core *core, struct volume *volume)
{
    struct controller *controller = controller_find(core, volume->record->spec->plugin);
    bool can_list = controller && controller_can_list_attachments(core, controller);
    volume->required_listing_count = can_list ? REQUIRED_LISTING_COUNT : 0;
    if (can_list) {
        controller->is_listing_required = true;
        audit_schedule_within(core, controller->config->id, 0);
    }
    object_enqueue(core, &volume->object);
}

void volume_mark_unverified(struct core *core, struct volume *volume)
{
    volume->record->unverified_after_restore = core->has_unverified_volumes = true;
    if (!core->verification_start_ms)
        verification_require_listings(core, volume);
    object_enqueue(core, &volume->object);
}

void verification_handle_adoption(struct core *core, struct volume *volume)
{
    if (core_is_recovering(core) || core->verification_start_ms ||
        core->now_ms < volume_get_lost_calls_deadline_ms(core, volume))
        volume_mark_unverified(core, volume);
}

void verification_handle_listed_volume(struct core *core, struct volume *volume, bool was_compared)
{
    if (!volume->record->unverified_after_restore)
        return;
    if (was_compared)
        volume->required_listing_count = 0;
    else if (volume->required_listing_count)
        volume->required_listing_count =
            REQUIRED_LISTING_COUNT + 1; /* this listing does not count */
    object_enqueue(core, &volume->object);
}

void verification_handle_controller(struct core *core, struct controller *controller, bool listed)
{
    if (!listed && core->has_unverified_volumes)
        map_each (struct volume, volume, &core->volumes)
            if (volume->record->unverified_after_restore)
                object_enqueue(core, &volume->object);
    if (!controller->is_listing_required ||
        (!listed && controller_can_list_attachments(core, controller)))
        return;
    controller->is_listing_required = false;
    map_each (struct volume, volume, &core->volumes) {
        if (!volume->required_listing_count ||
            !string_equal(volume->record->spec->plugin, controller->config->id))
            continue;
        volume->required_listing_count = listed && volume->record->unverified_after_restore
                                             ? volume->required_listing_count - 1
                                             : 0;
        controller->is_listing_required |= volume->required_listing_count > 0;
        object_enqueue(core, &volume->object);
    }
    if (controller->is_listing_required)
        audit_schedule_within(core, controller->config->id, AUDIT_RELIST_MS);
}

void verification_reconcile_volume(struct core *core, struct volume *volume)
{
    if (!volume->record->unverified_after_restore)
        return;
    uint64_t deadline_ms = volume_get_lost_calls_deadline_ms(core, volume);
    if (core->now_ms < deadline_ms)
        return object_arm_timer(core, &volume->object, deadline_ms);
    /* Without a handle, a retry of its create may still return a disk that is in use. */
    if (string_is_empty(volume->record->handle) || !volume_is_verified(core, volume, nullptr))
        return;
    volume->record->unverified_after_restore = false;
    object_mark_dirty(core, &volume->object);
}
