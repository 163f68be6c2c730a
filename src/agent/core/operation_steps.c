/* The step sequence of each operation, and the handling of step results. */
#include "agent/core/internal.h"
#include "model/name.h"

#include <stdarg.h>
#include <stdio.h>

/* Terminates a step sequence; ACTION_SAVE is not a step. */
static constexpr enum action_kind END = ACTION_SAVE;

static const enum action_kind no_steps[] = { END };
static const enum action_kind mount_steps[] = { ACTION_PREPARE, ACTION_STAGE,  ACTION_PUBLISH,
                                                ACTION_VERIFY,  ACTION_EXPAND, END };
static const enum action_kind expect_steps[] = { ACTION_PREPARE, END };
static const enum action_kind unmount_steps[] = { ACTION_EVICT, ACTION_UNPUBLISH, ACTION_UNSTAGE,
                                                  ACTION_VERIFY_UNUSED, END };
/* After a store rollback, the leader does not know that a stage or publish call may still be
 * running. The call is repeated to get a definite result before the unmount. */
static const enum action_kind remount_and_unmount_steps[] = {
    ACTION_STAGE,   ACTION_PUBLISH,       ACTION_EVICT, ACTION_UNPUBLISH,
    ACTION_UNSTAGE, ACTION_VERIFY_UNUSED, END
};
/* After ACTION_VERIFY_UNUSED fails: a copy of a bind in another namespace may be the only user. */
static const enum action_kind evict_and_verify_steps[] = { ACTION_EVICT, ACTION_VERIFY_UNUSED,
                                                           END };
static const enum action_kind expand_steps[] = { ACTION_EXPAND, END };
/* After the driver rejects a mount, or when it no longer knows the volume. */
static const enum action_kind cleanup_steps[] = { ACTION_VERIFY_UNUSED, END };

void pending_operation_fail(struct pending_operation *pending, OperationResult__Status status,
                            const char *format, ...)
{
    char text[sizeof((struct error *)nullptr)->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pending->result->status = status;
    field_set(&pending->result->message, text);
}

static bool is_success(const OperationResult *result)
{
    return result->status == OPERATION_RESULT__STATUS__OK;
}

static bool has_no_effect(const OperationResult *result)
{
    return result->status == OPERATION_RESULT__STATUS__REFUSED ||
           result->status == OPERATION_RESULT__STATUS__UNSENT;
}

/* For an operation that had an effect although its last call had none. An unreachable driver may
 * still be executing a call of the previous agent process, so UNSENT becomes UNCERTAIN and the
 * operation is retried. */
static void mark_partial_effect(OperationResult *result)
{
    if (result->status == OPERATION_RESULT__STATUS__REFUSED)
        result->status = OPERATION_RESULT__STATUS__FAILED;
    else if (result->status == OPERATION_RESULT__STATUS__UNSENT)
        result->status = OPERATION_RESULT__STATUS__UNCERTAIN;
}

static bool is_plugin_trusted(const struct agent_core *core, const char *id)
{
    pointers_each (const PluginConfig, plugin, core->config.plugins, core->config.plugin_count)
        if (string_equal(plugin->id, id))
            return plugin->trust_mounts;
    return false;
}

static bool check_plugin(struct agent_core *core, struct pending_operation *pending, const char *id)
{
    const Plugin *plugin = agent_core_get_plugin(core, id);
    if (!plugin->ready)
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__UNSENT,
                               "plugin %s is not ready: %s", id, plugin->error);
    return plugin->ready;
}

/* Sets `plugin` and `handle` in a record that is new or was recovered from the kernel. */
static void set_identity(struct agent_core *core, struct agent_mount *mount, const char *plugin,
                         const char *handle)
{
    MountRecord *record = mount->record;
    if (!string_is_empty(record->plugin))
        return;
    field_set(&record->plugin, plugin);
    field_set(&record->handle, handle);
    message_free(TAKE(mount->scanned));
    if (!agent_core_get_plugin(core, record->plugin)->features->stage) {
        if (record->staged == STEP_STATE__ABSENT)
            field_set(&record->staging_path, "");
        return;
    }
    mount_set_staging_path(record);
    if (record->published != STEP_STATE__ABSENT)
        record->staged = STEP_STATE__UNCERTAIN;
}

static bool check_operation(struct pending_operation *pending)
{
    struct error err;
    bool is_valid = name_check("volume id", pending->operation->volume_id, &err) == 0 &&
                    pending->operation->n_capabilities == 1;
    if (!is_valid)
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__REFUSED,
                               "the mount operation is malformed");
    return is_valid;
}

static void fill_record(struct agent_core *core, struct agent_mount *mount,
                        const Operation *operation)
{
    if (!mount->record)
        mount->record = mount_new_record(core, mount);
    set_identity(core, mount, operation->plugin, operation->handle);
    mount_rename(core, mount, operation->namespace_, operation->volume);
    MountRecord *record = mount->record;
    if (record->ready)
        return;
    if (string_is_empty(record->staging_path) &&
        agent_core_get_plugin(core, record->plugin)->features->stage)
        mount_set_staging_path(record);
    if (record->generation != core->record->generation)
        mount_invalidate(record);
    field_set_message(&record->capability, operation->capabilities[0]);
    field_set(&record->boot_id, core->config.boot_id);
    record->generation = core->record->generation;
    record->trusted = is_plugin_trusted(core, record->plugin);
    recovery_name_holders(core, mount);
}

static void begin_expected_mount(struct agent_core *core, struct agent_mount *mount,
                                 struct pending_operation *pending)
{
    if (mount->record || !mount->holders.count || !check_operation(pending) ||
        !check_plugin(core, pending, pending->operation->plugin))
        return;
    pending->steps = expect_steps;
    fill_record(core, mount, pending->operation);
    mount->record->expected = true;
}

static void begin_mount(struct agent_core *core, struct agent_mount *mount,
                        struct pending_operation *pending)
{
    const Operation *operation = pending->operation;
    if (!check_operation(pending))
        return;
    bool is_ready = mount->record && mount->record->ready;
    if (is_ready && !message_equal(mount->record->capability, operation->capabilities[0])) {
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__FAILED,
                               "the volume is already mounted with another capability");
        return;
    }
    if (!is_ready && !check_plugin(core, pending, operation->plugin))
        return;
    /* The journal may have lost a running call. Only a retry gives a definite result. */
    if (is_ready && mount->is_recovered) {
        mount_invalidate(mount->record);
        mount->record->ready = true;
        outbox_save_mount(core, mount);
    }
    mount->is_recovered = false;
    cleanup_arena_message MountRecord *prepared =
        mount->is_prepared ? arena_message_copy(mount->record) : nullptr;
    fill_record(core, mount, operation);
    pending->steps = message_equal(prepared, mount->record) ? mount_steps + 1 : mount_steps;
    mount->record->expected = mount->is_prepared = false;
}

static void mark_mount_unready(struct agent_core *core, struct agent_mount *mount)
{
    MountRecord *record = mount->record;
    if (!record)
        return;
    const char *boot_id = core->config.boot_id;
    if (!string_equal(record->boot_id, boot_id) && !string_equal(record->cleanup_boot_id, boot_id))
        field_set(&record->cleanup_boot_id, boot_id);
    else if (!record->ready && record->staged != STEP_STATE__PRESENT &&
             record->published != STEP_STATE__PRESENT)
        return;
    mount_invalidate(record);
    outbox_save_mount(core, mount);
}

/* Returns true if no started holder blocks the unmount. Otherwise `pending` has failed, or has no
 * steps and begins again when the holders have stopped. */
static bool check_no_started_holders(struct agent_core *core, struct agent_mount *mount,
                                     struct pending_operation *pending)
{
    const char *holder_name = mount_get_started_holder_name(mount);
    if (!holder_name || pending->operation->repair == REPAIR__DEAD)
        return true;
    if (pending->operation->repair != REPAIR__VANISHED) {
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__REFUSED,
                               "the volume is in use by %s", holder_name);
        return false;
    }
    mark_mount_unready(core, mount);
    struct error error;
    error_fill(&error, ERROR_CONFLICT, "the disk of %s was detached externally",
               pending->operation->volume);
    vector_each (struct agent_holder, holder, &mount->holders)
        if (holder_is_started(holder))
            holder_request_stop(core, holder, STOP_REPAIR, &error);
    pending->steps = nullptr;
    return false;
}

/* A missing record does not prove that the volume is unmounted, so the driver and the kernel are
 * queried. A forget skips this, because no detach follows it. */
static bool add_placeholder_record(struct agent_core *core, struct agent_mount *mount,
                                   struct pending_operation *pending)
{
    struct error err;
    if (!pending->session_id)
        return false;
    if (name_check("volume id", mount->id, &err) < 0) {
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__REFUSED, "%s", err.text);
        return false;
    }
    mount_add_unnamed_record(core, mount, false);
    mount->record->published = STEP_STATE__UNCERTAIN;
    pending->is_record_missing = true;
    return true;
}

static void begin_unmount(struct agent_core *core, struct agent_mount *mount,
                          struct pending_operation *pending)
{
    if (!check_no_started_holders(core, mount, pending) ||
        (!mount->record && !add_placeholder_record(core, mount, pending)))
        return;
    const KernelMount *scanned =
        string_is_empty(pending->operation->handle) ? mount->scanned : nullptr;
    const char *plugin = scanned ? scanned->plugin : pending->operation->plugin;
    const char *handle = scanned ? scanned->handle : pending->operation->handle;
    /* A driver call needs a handle. ACTION_VERIFY_UNUSED fails while anything is mounted. */
    if (string_is_empty(mount->record->plugin) && string_is_empty(handle)) {
        mount_set_staging_path(mount->record);
        mount->record->expected = false;
        pending->steps = cleanup_steps;
        return;
    }
    if (!mount_is_absent(mount->record) &&
        !check_plugin(core, pending, string_or_default(mount->record->plugin, plugin)))
        return;
    set_identity(core, mount, plugin, handle);
    bool is_mount_pending = mount->uncertain_operation &&
                            mount->uncertain_operation->step == STEP__MOUNT &&
                            mount->record->generation == core->record->generation;
    pending->steps = is_mount_pending ? remount_and_unmount_steps : unmount_steps;
    mount->record->expected = mount->is_prepared = false;
    /* Holders that keep running during a repair would fail ACTION_VERIFY_UNUSED. Their claims keep
     * the disk attached. */
    if (mount_get_started_holder_name(mount))
        field_set_message(&mount->record->device, nullptr);
    mark_mount_unready(core, mount);
}

void operation_steps_begin(struct agent_core *core, struct agent_mount *mount,
                           struct pending_operation *pending)
{
    pending->steps = no_steps;
    if (pending->operation->step == STEP__ATTACH)
        begin_expected_mount(core, mount, pending);
    else if (pending->operation->step == STEP__MOUNT)
        begin_mount(core, mount, pending);
    else if (pending->operation->step == STEP__UNMOUNT)
        begin_unmount(core, mount, pending);
    else if (pending->operation->step != STEP__NODE_EXPAND)
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__REFUSED,
                               "the agent does not support this operation");
    else if (mount->record && mount->record->ready)
        pending->steps = expand_steps;
    else
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__REFUSED,
                               "the volume is not mounted on this node");
}

static bool is_step_required(const struct agent_mount *mount, const Operation *operation,
                             enum action_kind kind)
{
    const MountRecord *record = mount->record;
    switch (kind) {
    case ACTION_PREPARE:
        return !record->ready;
    case ACTION_STAGE:
        return !string_is_empty(record->staging_path) && record->staged != STEP_STATE__PRESENT;
    case ACTION_PUBLISH:
        return record->published != STEP_STATE__PRESENT;
    case ACTION_VERIFY:
        return !record->trusted || (operation->ownership && !record->ready);
    case ACTION_EXPAND:
        return operation->bytes || operation->step == STEP__NODE_EXPAND;
    case ACTION_EVICT:
        return mount->has_failed_teardown;
    case ACTION_UNPUBLISH:
        return record->published != STEP_STATE__ABSENT;
    case ACTION_UNSTAGE:
        return record->staged != STEP_STATE__ABSENT;
    default:
        return true;
    }
}

static bool is_definite(const OperationResult *result)
{
    return result->status != OPERATION_RESULT__STATUS__UNCERTAIN &&
           result->status != OPERATION_RESULT__STATUS__UNSENT;
}

bool operation_steps_start_next(struct agent_core *core, struct agent_mount *mount,
                                struct pending_operation *pending)
{
    while (*pending->steps != END) {
        enum action_kind kind = *pending->steps++;
        if (!is_step_required(mount, pending->operation, kind))
            continue;
        if (pending->deadline_ms <= core->now_ms) {
            pending_operation_fail(pending, OPERATION_RESULT__STATUS__UNCERTAIN,
                                   "the operation timed out on the node");
            return false;
        }
        /* The session has ended, so the leader no longer counts this operation as in flight, and
         * will resend it. */
        if (step_get_traits(kind)->is_mutating_call && pending->session_id &&
            pending->session_id != core->session_id) {
            pending_operation_fail(pending, OPERATION_RESULT__STATUS__UNCERTAIN,
                                   "the session that requested the operation has ended");
            return false;
        }
        if (step_get_traits(kind)->operation == pending->operation->step) {
            arena_message_free(mount->uncertain_operation);
            mount->uncertain_operation = arena_message_copy(pending->operation);
        }
        outbox_start_step(core, mount, kind, pending->deadline_ms);
        /* Empty directories need no record, so they are created concurrently with the commit. */
        if (kind == ACTION_PREPARE)
            outbox_save_mount(core, mount);
        return true;
    }
    return false;
}

static void update_step_state(StepState *state, StepState target_state,
                              const OperationResult *result)
{
    if (is_success(result))
        *state = target_state;
    else if (!has_no_effect(result))
        *state = STEP_STATE__UNCERTAIN;
}

static void apply_step_result(struct agent_core *core, struct agent_mount *mount,
                              struct pending_operation *pending,
                              const struct step_result *step_result)
{
    MountRecord *record = mount->record;
    const OperationResult *result = step_result->operation_result;
    switch (mount->step.kind) {
    case ACTION_STAGE:
        return update_step_state(&record->staged, STEP_STATE__PRESENT, result);
    case ACTION_PUBLISH:
        return update_step_state(&record->published, STEP_STATE__PRESENT, result);
    case ACTION_UNPUBLISH:
        return update_step_state(&record->published, STEP_STATE__ABSENT, result);
    case ACTION_UNSTAGE:
        return update_step_state(&record->staged, STEP_STATE__ABSENT, result);
    case ACTION_VERIFY:
        if (is_success(result)) {
            field_set_message(&record->device, step_result->device);
        } else {
            health_check_report_repair(core, mount, step_result);
            mount_invalidate(record);
        }
        return;
    case ACTION_EXPAND:
        if (is_success(result))
            pending->result->bytes = result->bytes ? result->bytes : pending->operation->bytes;
        return;
    case ACTION_VERIFY_UNUSED:
        pending->erases_record = is_success(result);
        if (pending->erases_record)
            mount_drop_record(core, mount);
        return;
    default:
        return;
    }
}

static void handle_step_failure(struct agent_mount *mount, struct pending_operation *pending,
                                const OperationResult *failure)
{
    Step step = pending->operation->step;
    const struct step_traits *traits = step_get_traits(mount->step.kind);
    if (step == STEP__MOUNT && mount->step.kind == ACTION_EXPAND) {
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__OK, "%s", failure->message);
        return;
    }
    if (step == STEP__UNMOUNT && traits->operation == STEP__MOUNT && is_definite(failure)) {
        pending->steps = unmount_steps;
        return;
    }
    /* A record can outlive its deleted volume, and then no retry succeeds. No detach follows a
     * forget, and ACTION_VERIFY_UNUSED fails while anything is mounted. */
    if (step == STEP__UNMOUNT && !pending->session_id && traits->is_mutating_call &&
        failure->code == GRPC_NOT_FOUND) {
        pending->steps = cleanup_steps;
        return;
    }
    /* The driver may reject the teardown of a volume that it never mounted on this node. */
    if (pending->is_record_missing && traits->is_mutating_call &&
        failure->status == OPERATION_RESULT__STATUS__REFUSED) {
        pending->steps = cleanup_steps;
        return;
    }
    bool is_first_failure = !mount->has_failed_teardown;
    mount->has_failed_teardown |= step == STEP__UNMOUNT;
    if (step == STEP__UNMOUNT && mount->step.kind == ACTION_VERIFY_UNUSED && is_first_failure &&
        mount->record->n_previous_paths) {
        pending->steps = evict_and_verify_steps;
        return;
    }
    pending_operation_fail(pending, failure->status, "%s", failure->message);
    pending->result->code = failure->code;
    pending->result->final = failure->final;
    pending->steps = no_steps;
    if (step == STEP__UNMOUNT)
        mark_partial_effect(pending->result);
    if (step == STEP__MOUNT && has_no_effect(failure) && mount_is_absent(mount->record))
        pending->steps = cleanup_steps;
}

void operation_steps_handle_result(struct agent_core *core, struct agent_mount *mount,
                                   struct pending_operation *pending,
                                   const struct step_result *step_result)
{
    pending->result->duration_us += step_result->operation_result->duration_us;
    apply_step_result(core, mount, pending, step_result);
    if (!is_success(step_result->operation_result) && is_success(pending->result))
        handle_step_failure(mount, pending, step_result->operation_result);
}

void operation_steps_finish(struct agent_core *core, struct agent_mount *mount,
                            struct pending_operation *pending)
{
    MountRecord *record = mount->record;
    OperationResult *result = pending->result;
    Step step = pending->operation->step;
    if (mount->uncertain_operation && mount->uncertain_operation->step == step &&
        is_definite(result)) {
        arena_message_free(TAKE(mount->uncertain_operation));
        mount->has_unknown_call = false;
    }
    if (step == STEP__ATTACH && pending->steps != no_steps)
        mount->is_prepared = is_success(result);
    if (!record || step == STEP__ATTACH)
        return;
    if (step == STEP__MOUNT)
        mark_partial_effect(result);
    if (step == STEP__MOUNT && record->generation != core->record->generation)
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__FAILED,
                               "the node was fenced during the mount");
    if (step == STEP__MOUNT && is_success(result)) {
        vector_each (struct agent_holder, holder, &mount->holders)
            if (!record->ready)
                holder_restart_mount(core, holder);
        record->ready = true;
        mount->has_failed_teardown = false;
        free(TAKE(mount->condition));
    }
    if (step != STEP__NODE_EXPAND && !has_no_effect(result))
        outbox_save_mount(core, mount);
    if (is_success(result))
        health_check_schedule_soon(core, mount);
}
