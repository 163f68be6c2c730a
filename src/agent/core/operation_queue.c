/* A volume's operation queue. Operations run one at a time, and each gets exactly one result before
 * its deadline. */
#include "agent/core/internal.h"

#include <sys/param.h>

/* The largest part of an operation's timeout that is reserved to commit and send its result. */
static constexpr uint64_t RESULT_MARGIN_MS = 200;
/* When an operation expires, a worker step counts as hung only if it has run this long. */
static constexpr uint64_t HUNG_STEP_MS = 1000;
/* A `forget` message has no timeout of its own. */
static constexpr uint64_t FORGET_TIMEOUT_MS = 120'000;

void operation_queue_add(struct agent_core *core, const Operation *operation, uint64_t session_id)
{
    uint64_t margin_ms = MIN(operation->timeout_ms / 10, RESULT_MARGIN_MS);
    struct pending_operation *pending = xmalloc(sizeof *pending);
    *pending =
        (struct pending_operation){ .operation = arena_message_copy(operation),
                                    .session_id = session_id,
                                    .deadline_ms = core->now_ms + operation->timeout_ms - margin_ms,
                                    .result = MESSAGE_NEW(operation_result) };
    pending->result->id = operation->id;
    pending->result->status = OPERATION_RESULT__STATUS__OK;
    list_append(&mount_get_or_add(core, operation->volume_id)->operations, &pending->link);
}

void operation_queue_add_forget(struct agent_core *core, const char *volume_id)
{
    Operation operation = OPERATION__INIT;
    operation.step = STEP__UNMOUNT;
    operation.volume_id = (char *)volume_id;
    operation.timeout_ms = FORGET_TIMEOUT_MS;
    operation_queue_add(core, &operation, 0);
}

static void finish_operation(struct agent_core *core, struct agent_mount *mount,
                             struct pending_operation *pending)
{
    list_remove(&pending->link);
    if (pending->steps)
        operation_steps_finish(core, mount, pending);
    if (pending->session_id == core->session_id)
        outbox_send(core, RESULT, result, pending->result);
    /* The result is sent before the erase; if a crash loses that, the teardown is repeated. */
    if (pending->erases_record)
        outbox_save_record(core, KEY_MOUNT, mount->id, nullptr);
    pending_operation_free(pending);
    mount_enqueue_holders(core, mount);
}

static bool has_mutating_call(const struct agent_mount *mount)
{
    return mount->step.id && step_get_traits(mount->step.kind)->is_mutating_call;
}

/* A driver call has its own deadline. A worker step cannot be canceled, so it is abandoned. */
static void expire_operation(struct agent_core *core, struct agent_mount *mount,
                             struct pending_operation *pending)
{
    if (pending->steps && has_mutating_call(mount))
        return;
    if (pending->steps && !mount->step.id)
        return; /* operation_steps_start_next checks the deadline */
    if (pending->steps)
        mount->step.purpose = PURPOSE_ABANDONED;
    bool is_hung = mount->step.id && core->now_ms >= mount->step.start_ms + HUNG_STEP_MS;
    if (has_mutating_call(mount))
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__UNCERTAIN,
                               "a previous driver call has not returned");
    else if (pending->operation->step == STEP__MOUNT && !is_hung)
        /* The operation may have been queued behind a call that timed out, whose effect only a
         * retry can determine. */
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__UNCERTAIN,
                               "the mount timed out behind a previous step");
    else if (mount->step.id)
        pending_operation_fail(pending, OPERATION_RESULT__STATUS__FAILED,
                               "the mount on the node does not respond");
    else
        pending_operation_fail(
            pending, OPERATION_RESULT__STATUS__FAILED, "%s has not stopped yet",
            string_or_default(mount_get_started_holder_name(mount), "a previous step"));
    finish_operation(core, mount, pending);
}

static void prune_operations(struct agent_core *core, struct agent_mount *mount)
{
    list_each (struct pending_operation, pending, &mount->operations, link) {
        bool is_orphaned =
            pending->session_id ? pending->session_id != core->session_id : !core->session_id;
        if (is_orphaned && !pending->steps) {
            pending_operation_free(pending);
            mount_enqueue_holders(core, mount);
        } else if (pending->deadline_ms <= core->now_ms) {
            expire_operation(core, mount, pending);
        } else {
            mount_arm_timer(core, mount, pending->deadline_ms);
        }
    }
}

/* Returns true if `pending` can begin. A running probe would make an unmount fail with EBUSY, so
 * the unmount waits for it. A hung probe is abandoned, because the driver may be able to force the
 * unmount. */
static bool prepare_to_begin(struct agent_core *core, struct agent_mount *mount,
                             const struct pending_operation *pending)
{
    if (pending->operation->step == STEP__UNMOUNT && health_check_poll_hung_probe(core, mount))
        mount->step.id = 0;
    return !mount->step.id;
}

static void run_operations(struct agent_core *core, struct agent_mount *mount)
{
    prune_operations(core, mount);
    list_each (struct pending_operation, pending, &mount->operations, link) {
        if (!pending->steps && prepare_to_begin(core, mount, pending))
            operation_steps_begin(core, mount, pending);
        if (!pending->steps || mount->step.id || operation_steps_start_next(core, mount, pending))
            return;
        finish_operation(core, mount, pending);
    }
}

void agent_core_complete_step(struct agent_core *core, const char *volume_id, uint64_t id,
                              const struct step_result *step_result)
{
    struct agent_mount *mount = map_get(&core->mounts, volume_id);
    if (!mount || mount->step.id != id)
        return;
    if (mount->step.kind == ACTION_VERIFY &&
        step_result->operation_result->status == OPERATION_RESULT__STATUS__OK)
        mount->verified_step_id = id;
    mount->step.id = 0;
    if (mount->step.purpose == PURPOSE_OPERATION)
        operation_steps_handle_result(core, mount, mount_get_active_operation(mount), step_result);
    else if (mount->step.purpose != PURPOSE_ABANDONED)
        health_check_handle_result(core, mount, step_result);
    mount_enqueue(core, mount);
}

static bool is_expected_mount_abandoned(const struct agent_mount *mount)
{
    return mount->record && mount->record->expected && mount_is_absent(mount->record) &&
           !mount->holders.count && !mount->operations.count;
}

void mount_reconcile(struct agent_core *core, struct agent_mount *mount)
{
    mount->timer_ms = 0;
    run_operations(core, mount);
    if (!mount_get_active_operation(mount))
        health_check_reconcile(core, mount);
    if (core->is_session_accepted && is_expected_mount_abandoned(mount))
        operation_queue_add_forget(core, mount->id);
    if (!mount->record && !mount->holders.count && !mount->operations.count) {
        map_remove(&core->mounts, mount->id);
        mount_free(mount);
    }
}
