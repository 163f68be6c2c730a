/* The holder object: creation, indexes and state changes. */
#include "agent/core/internal.h"
#include "model/name.h"

#include <inttypes.h>

static constexpr uint64_t STOP_RETRY_MS = 1000;

char *holder_get_target_key(const Holder *record)
{
    const Claim *claim = record->claim;
    if (claim->kind != CLAIM__KIND__MOUNT && claim->kind != CLAIM__KIND__COMMAND)
        return nullptr;
    const VolumeUse *use = claim->uses[0];
    if (claim->kind == CLAIM__KIND__COMMAND)
        return xasprintf("%d %" PRIu64 " %s", record->pid, record->pid_start_ticks, use->path);
    bool is_generated_path = record->own_path || string_is_empty(use->path);
    return xstrdup(is_generated_path ? name_make_key(claim->namespace_, use->volume).text
                                     : use->path);
}

void holder_add_target(struct agent_core *core, struct agent_holder *holder)
{
    cleanup_free char *target = holder_get_target_key(holder->record);
    if (target && holder->record->state != HOLDER__STATE__ENDED)
        map_put(&core->holders_by_target, target, holder);
}

void holder_remove_target(struct agent_core *core, struct agent_holder *holder)
{
    cleanup_free char *target = holder_get_target_key(holder->record);
    if (target && map_get(&core->holders_by_target, target) == holder)
        map_remove(&core->holders_by_target, target);
}

struct agent_holder *holder_add(struct agent_core *core, Holder *record)
{
    struct agent_holder *holder = xcalloc(1, sizeof *holder);
    holder->record = record;
    record->index = ++core->last_id;
    field_set(&record->boot_id, core->config.boot_id);
    map_put(&core->holders, record->claim->id, holder);
    holder_add_target(core, holder);
    holder_enqueue(core, holder);
    return holder;
}

void holder_load(struct agent_core *core, Holder *record)
{
    bool is_mount = record->claim->kind == CLAIM__KIND__MOUNT;
    if (!string_equal(record->boot_id, core->config.boot_id) &&
        record->state != HOLDER__STATE__ENDED) {
        if (!is_mount) {
            outbox_save_record(core, KEY_HOLDER, record->claim->id, nullptr);
            message_free(record);
            return;
        }
        record->lapsed |= record->claim->granted;
        record->claim->granted = false;
        record->state = HOLDER__STATE__WAITING;
    }
    field_set(&record->waiting, "");
    struct agent_holder *holder = holder_add(core, record);
    holder->is_journaled = holder->is_claim_sent = holder->is_queued = true;
    holder->record->ran = holder_is_started(holder);
    if (holder->record->ran)
        record->state = is_mount ? HOLDER__STATE__STARTING : HOLDER__STATE__RUNNING;
    if (record->claim->granted && record->state != HOLDER__STATE__ENDED)
        holder_link_mounts(core, holder);
}

void holder_free(struct agent_holder *holder)
{
    list_remove(&holder->run_link);
    vector_done(&holder->mounts);
    message_free(holder->record);
    free(holder);
}

void holder_set_wait_reason(struct agent_core *core, struct agent_holder *holder,
                            const char *reason)
{
    if (string_equal(holder->record->waiting, reason))
        return;
    field_set(&holder->record->waiting, reason);
    /* The client may disconnect once it has read the reason. */
    if (holder->record->detached && !holder->is_journaled)
        outbox_save_holder(core, holder);
    outbox_notify_holder_changed(core, holder);
}

static void unlink_mounts(struct agent_core *core, struct agent_holder *holder)
{
    vector_each (struct agent_mount, mount, &holder->mounts) {
        vector_remove(&mount->holders, holder);
        mount_enqueue(core, mount);
        mount_enqueue_holders(core, mount);
    }
    vector_done(&holder->mounts);
}

void holder_link_mounts(struct agent_core *core, struct agent_holder *holder)
{
    unlink_mounts(core, holder);
    repeated_each (const VolumeUse, use, holder->record->claim, uses) {
        struct agent_mount *mount = mount_get_or_add(core, use->volume_id);
        vector_append(&holder->mounts, mount);
        vector_append(&mount->holders, holder);
    }
    holder->wait_start_id = core->last_id;
    holder_enqueue(core, holder);
}

void holder_suspend_grant(struct agent_core *core, struct agent_holder *holder)
{
    Holder *record = holder->record;
    unlink_mounts(core, holder);
    record->state = HOLDER__STATE__WAITING;
    record->lapsed = true;
    record->claim->granted = record->ran = false;
}

void holder_remove(struct agent_core *core, struct agent_holder *holder)
{
    holder_remove_target(core, holder);
    unlink_mounts(core, holder);
    map_remove(&core->holders, holder->record->claim->id);
    holder_free(holder);
}

void holder_restart_mount(struct agent_core *core, struct agent_holder *holder)
{
    Holder *record = holder->record;
    if (record->claim->kind != CLAIM__KIND__MOUNT || record->state != HOLDER__STATE__RUNNING)
        return;
    record->state = HOLDER__STATE__STARTING;
    holder->wait_start_id = core->last_id;
    holder_enqueue(core, holder);
}

void holder_set_error(struct agent_holder *holder, const struct error *err)
{
    field_set(&holder->record->error, err ? err->text : "");
    holder->record->error_code = err ? err->code : ERROR_NONE;
}

void holder_request_stop(struct agent_core *core, struct agent_holder *holder,
                         enum stop_reason stop_reason, const struct error *error)
{
    if (holder->record->state == HOLDER__STATE__ENDED || stop_reason <= holder->stop_reason)
        return;
    holder->stop_reason = stop_reason;
    holder->stop_retry_ms = 0;
    holder_set_error(holder, error);
    holder_enqueue(core, holder);
}

void holder_mark_settled(struct agent_core *core, struct agent_holder *holder)
{
    if (holder->record->settled)
        return;
    holder->record->settled = true;
    field_set(&holder->record->waiting, core->session_id ? "" : NO_LEADER_REASON);
    outbox_notify_holder_changed(core, holder);
}

void holder_drop(struct agent_core *core, struct agent_holder *holder)
{
    holder_mark_settled(core, holder);
    if (holder->is_journaled)
        outbox_save_record(core, KEY_HOLDER, holder->record->claim->id, nullptr);
    map_remove(&core->holders, holder->record->claim->id);
    holder_free(holder);
}

void holder_end(struct agent_core *core, struct agent_holder *holder)
{
    Holder *record = holder->record;
    holder_remove_target(core, holder);
    unlink_mounts(core, holder);
    record->state = HOLDER__STATE__ENDED;
    field_set(&record->waiting, "");
    if (holder->is_journaled)
        outbox_save_holder(core, holder);
    if (holder->is_claim_sent)
        outbox_send_release(core, record->claim->id, record->report);
    outbox_notify_holder_changed(core, holder);
    holder_enqueue(core, holder);
}

void holder_handle_stop_failure(struct agent_core *core, struct agent_holder *holder,
                                const struct error *err)
{
    holder->record->state = HOLDER__STATE__RUNNING;
    if (holder->stop_reason == STOP_REQUESTED) {
        holder->stop_reason = STOP_NONE;
    } else {
        holder->stop_retry_ms = core->now_ms + STOP_RETRY_MS;
        agent_core_arm_timer(core, holder->stop_retry_ms);
    }
    holder_set_error(holder, err);
    outbox_notify_holder_changed(core, holder);
}

void holder_set_sources(struct agent_holder *holder)
{
    Holder *record = holder->record;
    repeated_clear(record, sources);
    vector_each (const struct agent_mount, entry, &holder->mounts) {
        const MountRecord *mount = entry->record;
        HolderSource *source = repeated_add(record, sources, MESSAGE_NEW(holder_source));
        if (!mount)
            continue; /* a recovered task's volume that is not mounted */
        field_set(&source->path, mount->target_path);
        source->block = mount->capability->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE;
        source->trusted = mount->trusted;
        source->device = mount->device ? mount->device->number : 0;
    }
}
