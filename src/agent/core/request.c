/* Inputs from users and runners, and queries about holders. */
#include "agent/core/internal.h"
#include "model/name.h"
#include "model/validate.h"

/* Enough to find the copy that keeps a volume busy, while the record stays small. */
static constexpr size_t PREVIOUS_PATHS_MAX = 64;

static int validate_claim(const Claim *claim, struct error *err)
{
    if (claim->n_uses == 0 || claim->n_uses > GROUP_MAX_VOLUMES)
        return error_set(err, ERROR_INVALID, "a holder takes 1 to %d volumes", GROUP_MAX_VOLUMES);
    if (claim->kind == CLAIM__KIND__MOUNT && claim->n_uses > 1)
        return error_set(err, ERROR_INVALID, "a mount takes one volume");
    if (name_check("namespace", claim->namespace_, err) < 0)
        return -1;
    repeated_each (const VolumeUse, use, claim, uses)
        if (name_check("volume", use->volume, err) < 0 || validate_sub_path(use->sub_path, err) < 0)
            return -1;
    return 0;
}

const Holder *agent_core_find_mount_holder(const struct agent_core *core, const char *namespace,
                                           const char *volume, const char *path)
{
    const struct agent_holder *holder = map_get(
        &core->holders_by_target, string_or_default(path, name_make_key(namespace, volume).text));
    return holder ? holder->record : nullptr;
}

static int check_same_mount(const struct agent_holder *holder, const Claim *request,
                            struct error *err)
{
    const Claim *claim = holder->record->claim;
    const VolumeUse *existing = claim->uses[0], *requested = request->uses[0];
    if (!string_equal(claim->namespace_, request->namespace_) ||
        !string_equal(existing->volume, requested->volume))
        return error_set(err, ERROR_CONFLICT, "%s is in use by volume %s; unmount that first",
                         existing->path, existing->volume);
    if (holder->stop_reason)
        return error_set(err, ERROR_CONFLICT, "%s is being unmounted; try again", existing->path);
    bool is_forced_read_only =
        existing->capability && !access_mode_is_writable(existing->capability->access_mode);
    AttachmentMode mode = requested->capability ? requested->capability->attachment_mode : 0;
    if ((existing->read_only != requested->read_only && !is_forced_read_only) ||
        !string_equal(existing->sub_path, requested->sub_path) ||
        (mode && existing->capability && existing->capability->attachment_mode != mode))
        return error_set(err, ERROR_CONFLICT,
                         "volume %s is mounted at %s with other options; unmount it first",
                         existing->volume, existing->path);
    return 0;
}

/* The bind may have been unmounted externally, so the holder is started again. */
static const Holder *reopen_holder(struct agent_core *core, struct agent_holder *holder,
                                   const Holder *request, struct error *err)
{
    Holder *record = holder->record;
    if (check_same_mount(holder, request->claim, err) < 0)
        return nullptr;
    if (holder->is_unverified) { /* this request confirms that the mount is required */
        holder->is_unverified = holder->is_queued = false;
        holder_enqueue(core, holder);
    }
    holder_restart_mount(core, holder);
    if (request->detached && !record->detached) {
        record->detached = true;
        outbox_save_holder(core, holder);
    }
    return record;
}

const Holder *agent_core_open_holder(struct agent_core *core, const Holder *request,
                                     struct error *err)
{
    if (validate_claim(request->claim, err) < 0)
        return nullptr;
    cleanup_free char *target = holder_get_target_key(request);
    struct agent_holder *existing = target ? map_get(&core->holders_by_target, target) : nullptr;
    if (existing)
        return reopen_holder(core, existing, request, err);

    bool is_mount = request->claim->kind == CLAIM__KIND__MOUNT;

    Holder *record = message_copy(request);
    Claim *claim = record->claim;
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    field_set(&claim->id, id);
    field_set(&claim->node, core->host->name);
    repeated_each (VolumeUse, use, claim, uses)
        field_set(&use->volume_id, "");
    record->own_path = is_mount && string_is_empty(claim->uses[0]->path);
    if (record->own_path)
        field_take(&claim->uses[0]->path, xasprintf("%s/%s", core->config.mounts_directory, id));
    if (is_mount)
        field_take(&claim->holder, xasprintf("mount at %s", claim->uses[0]->path));
    struct agent_holder *holder = holder_add(core, record);
    if (record->detached)
        outbox_save_holder(core, holder);
    return record;
}

void agent_core_close_holder(struct agent_core *core, const char *id)
{
    struct agent_holder *holder = map_get(&core->holders, id);
    if (holder)
        holder_request_stop(core, holder, STOP_REQUESTED, nullptr);
}

void agent_core_handle_holder_started(struct agent_core *core, const char *id,
                                      const struct error *err)
{
    struct agent_holder *holder = map_get(&core->holders, id);
    if (!holder || !holder->has_runner_call || holder->record->state != HOLDER__STATE__STARTING)
        return;
    holder->has_runner_call = false;
    if (err)
        holder_set_error(holder, err);
    if (err && !holder->record->ran)
        return holder_end(core, holder);
    if (err) /* the existing binds remain, and may be of earlier mounts */
        repeated_each (HolderSource, source, holder->record, sources)
            source->device = 0;
    holder->record->ran = true;
    holder->record->state = HOLDER__STATE__RUNNING;
    outbox_notify_holder_changed(core, holder);
    holder_enqueue(core, holder);
}

/* Records `path` for ACTION_EVICT: another namespace may still have a copy of the bind there. */
static void add_previous_path(struct agent_core *core, struct agent_mount *mount, const char *path)
{
    MountRecord *record = mount->record;
    if (!record || !record->device || !record->device->disk)
        return;
    repeated_each (const char, existing, record, previous_paths)
        if (string_equal(existing, path))
            return;
    if (record->n_previous_paths == PREVIOUS_PATHS_MAX) {
        free(record->previous_paths[0]);
        memmove(record->previous_paths, record->previous_paths + 1,
                --record->n_previous_paths * sizeof(char *));
    }
    repeated_add(record, previous_paths, xstrdup(path));
    outbox_save_mount(core, mount);
}

static void requeue_holder(struct agent_core *core, struct agent_holder *holder)
{
    holder->stop_reason = STOP_NONE;
    holder->record->state = HOLDER__STATE__WAITING;
    holder_link_mounts(core, holder);
    outbox_save_holder(core, holder);
    outbox_notify_holder_changed(core, holder);
}

void agent_core_handle_holder_stopped(struct agent_core *core, const char *id,
                                      const struct error *err)
{
    struct agent_holder *holder = map_get(&core->holders, id);
    if (!holder || holder->record->state == HOLDER__STATE__ENDED)
        return;
    const Holder *record = holder->record;
    Claim__Kind kind = record->claim->kind;
    bool is_requested = record->state == HOLDER__STATE__STOPPING;
    holder->has_runner_call = false;
    if (err)
        return holder_handle_stop_failure(core, holder, err);
    if (kind == CLAIM__KIND__MOUNT && holder->record->ran && !record->own_path)
        add_previous_path(core, holder->mounts.items[0], record->claim->uses[0]->path);
    holder->record->ran = false;
    if (is_requested && holder->stop_reason == STOP_REPAIR &&
        (kind == CLAIM__KIND__MOUNT || kind == CLAIM__KIND__TASK))
        requeue_holder(core, holder);
    else
        holder_end(core, holder);
}

void agent_core_report_task(struct agent_core *core, const Report *report)
{
    struct agent_holder *holder = map_get(&core->holders, report->claim_id);
    if (!holder || holder->record->state == HOLDER__STATE__ENDED)
        return;
    field_set_message(&holder->record->report, report);
    outbox_save_holder(core, holder);
    outbox_send(core, REPORT, report, holder->record->report);
}

const Holder *agent_core_get_holder(const struct agent_core *core, const char *id)
{
    const struct agent_holder *holder = map_get(&core->holders, id);
    return holder ? holder->record : nullptr;
}

struct vector agent_core_list_holders(const struct agent_core *core)
{
    struct vector records = {};
    map_each (const struct agent_holder, holder, &core->holders)
        vector_append(&records, holder->record);
    return records;
}
