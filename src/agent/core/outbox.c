/* Builds the actions that the I/O layer executes: journal writes, messages and mount steps. */
#include "agent/core/internal.h"
#include "base/arena.h"
#include "model/link_protocol.h"

#include <stdio.h>

static struct agent_action *append_action(struct agent_core *core, enum action_kind kind,
                                          const char *prefix, const char *id, const void *message)
{
    size_t key_size = strlen(prefix) + strlen(id) + 1;
    struct agent_action *action = arena_allocate(sizeof *action + key_size);
    *action = (struct agent_action){ .kind = kind, .message = arena_message_copy(message) };
    snprintf(action->key, key_size, "%s%s", prefix, id);
    list_append(&core->actions, &action->link);
    return action;
}

struct agent_action *outbox_add_action(struct agent_core *core, enum action_kind kind,
                                       const void *message)
{
    return append_action(core, kind, "", "", message);
}

struct agent_action *agent_core_pop_action(struct agent_core *core)
{
    struct agent_action *action = list_first(&core->actions, struct agent_action, link);
    if (action)
        list_remove(&action->link);
    return action;
}

void action_free(struct agent_action *action)
{
    list_remove(&action->link);
    arena_message_free(action->message);
    arena_free(action);
}

void outbox_save_agent_record(struct agent_core *core)
{
    append_action(core, ACTION_SAVE, KEY_AGENT, "", core->record);
}

void outbox_flush_revision(struct agent_core *core)
{
    core->revision_save_ms = 0;
    outbox_save_agent_record(core);
}

void outbox_save_record(struct agent_core *core, const char *prefix, const char *id,
                        const void *record)
{
    if (core->revision_save_ms)
        outbox_flush_revision(core); /* in the same commit */
    append_action(core, record ? ACTION_SAVE : ACTION_ERASE, prefix, id, record);
}

/* All calls of a mount operation share one commit, so until they finish the journal records each as
 * uncertain. */
void outbox_save_mount(struct agent_core *core, struct agent_mount *mount)
{
    MountRecord saved = *mount->record;
    const struct pending_operation *pending = mount_get_active_operation(mount);
    if (saved.expected || (pending && pending->operation->step == STEP__MOUNT)) {
        if (saved.staged == STEP_STATE__ABSENT && !string_is_empty(saved.staging_path))
            saved.staged = STEP_STATE__UNCERTAIN;
        if (saved.published == STEP_STATE__ABSENT)
            saved.published = STEP_STATE__UNCERTAIN;
        saved.ready &= saved.published == STEP_STATE__PRESENT;
    }
    outbox_save_record(core, KEY_MOUNT, mount->id, &saved);
}

void outbox_save_holder(struct agent_core *core, struct agent_holder *holder)
{
    holder->is_journaled = true;
    outbox_save_record(core, KEY_HOLDER, holder->record->claim->id, holder->record);
}

void outbox_notify_holder_changed(struct agent_core *core, struct agent_holder *holder)
{
    holder->record->index = ++core->last_id;
    outbox_add_action(core, ACTION_CHANGED, holder->record);
}

void outbox_send_message(struct agent_core *core, const ToServer *message)
{
    if (core->session_id)
        outbox_add_action(core, ACTION_SEND, message);
}

void outbox_send_hello(struct agent_core *core)
{
    if (!core->session_id)
        return;
    cleanup_message Hello *hello = MESSAGE_NEW(hello);
    hello->protocol = LINK_PROTOCOL;
    hello->epoch = core->record->epoch;
    hello->generation = core->record->generation;
    hello->store_revision = core->record->store_revision;
    hello->roster = message_copy(core->record->roster);
    hello->host = message_copy(core->host);
    field_set(&hello->host->journal_id, core->record->journal_id);
    map_each (struct agent_holder, holder, &core->holders) {
        HolderReport *holder_report =
            repeated_add(hello, holder_reports, MESSAGE_NEW(holder_report));
        holder_report->claim = message_copy(holder->record->claim);
        holder_report->report = message_copy(holder->record->report);
        holder_report->ended = holder->record->state == HOLDER__STATE__ENDED;
        holder_report->unverified = holder->is_unverified;
        holder->is_claim_sent = true;
    }
    map_each (struct agent_mount, mount, &core->mounts) {
        if (!mount->record)
            continue;
        MountReport *mount_report = repeated_add(hello, mounts, MESSAGE_NEW(mount_report));
        field_set(&mount_report->volume_id, mount->id);
        field_set(&mount_report->boot_id, mount->record->boot_id);
        mount_report->ready = mount->record->ready;
        mount_report->pending_step =
            mount->uncertain_operation ? mount->uncertain_operation->step : STEP__NO_STEP;
        mount_report->has_unknown_call = mount->has_unknown_call;
        mount_report->expected = mount->record->expected;
        mount_report->generation = mount->record->generation;
        if (!string_is_empty(mount->record->plugin))
            mount_report->capability = message_copy(mount->record->capability);
        field_set(&mount_report->plugin,
                  mount->scanned ? mount->scanned->plugin : mount->record->plugin);
        field_set(&mount_report->handle,
                  mount->scanned ? mount->scanned->handle : mount->record->handle);
    }
    outbox_send(core, HELLO, hello, hello);
}

void outbox_send_release(struct agent_core *core, const char *id, const Report *last_report)
{
    Report report = last_report ? *last_report : (Report)REPORT__INIT;
    report.claim_id = (char *)id;
    outbox_send(core, RELEASE, release, &report);
}

/* Returns true if a started holder has a bind at `path`, in any namespace. */
static bool is_path_bound(const struct agent_core *core, const char *path)
{
    map_each (const struct agent_holder, holder, &core->holders)
        repeated_each (const VolumeUse, use, holder->record->claim, uses)
            if (holder_is_started(holder) && string_equal(use->path, path))
                return true;
    return false;
}

void outbox_start_step(struct agent_core *core, struct agent_mount *mount, enum action_kind kind,
                       uint64_t deadline_ms)
{
    const struct pending_operation *pending = mount_get_active_operation(mount);
    Operation operation = pending ? *pending->operation : (Operation)OPERATION__INIT;
    if (step_get_traits(kind)->operation ==
        STEP__MOUNT) { /* an unmount may be repeating the call */
        operation = *mount->uncertain_operation;
        if (core->now_ms + operation.timeout_ms < deadline_ms)
            deadline_ms = core->now_ms + operation.timeout_ms;
    }
    MountRecord record = *mount->record;
    operation.volume_id = record.volume_id;
    operation.plugin = record.plugin;
    operation.handle = record.handle;
    operation.n_capabilities = 1;
    operation.capabilities = &record.capability;
    if (record.ready)
        operation.ownership = nullptr;

    cleanup_vector struct vector unbound_paths = {};
    repeated_each (char, path, mount->record, previous_paths)
        if (kind == ACTION_EVICT && !is_path_bound(core, path))
            vector_append(&unbound_paths, path);
    record.n_previous_paths = unbound_paths.count;
    record.previous_paths = (char **)unbound_paths.items;

    MountStep step = MOUNT_STEP__INIT;
    step.mount = &record;
    step.operation = &operation;
    struct agent_action *action = outbox_add_action(core, kind, &step);
    action->id = ++core->last_id;
    action->deadline_ms = deadline_ms;
    mount->step.id = action->id;
    mount->step.kind = kind;
    mount->step.start_ms = core->now_ms;
    mount->step.purpose = PURPOSE_OPERATION;
}
