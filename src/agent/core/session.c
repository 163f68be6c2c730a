/* The session with the leader, and the handlers of its messages. */
#include "agent/core/internal.h"

void agent_core_handle_connect(struct agent_core *core)
{
    core->session_id = ++core->last_id;
    core->is_session_accepted = false;
    map_each (struct agent_holder, holder, &core->holders)
        if (string_equal(holder->record->waiting, NO_LEADER_REASON))
            holder_set_wait_reason(core, holder, "");
    outbox_send_hello(core);
}

void agent_core_handle_disconnect(struct agent_core *core)
{
    core->session_id = 0;
    core->is_session_accepted = false;
    list_each (struct agent_action, action, &core->actions, link)
        if (action->kind == ACTION_SEND || action->kind == ACTION_DISCONNECT)
            action_free(action);
    map_each (struct agent_mount, mount, &core->mounts)
        mount_enqueue(core, mount);
    map_each (struct agent_holder, holder, &core->holders)
        holder_enqueue(core, holder);
}

/* The leader has reassigned this node's volumes, so no holder or mount from before `generation` may
 * write again. */
static void revoke_fenced_generations(struct agent_core *core, uint64_t generation)
{
    struct error error;
    error_fill(&error, ERROR_CONFLICT, "this node was fenced, which revoked its claims");
    map_each (struct agent_holder, holder, &core->holders) {
        const Holder *record = holder->record;
        if (record->claim->generation == GENERATION_UNKNOWN) {
            record->claim->generation = generation;
            outbox_save_holder(core, holder);
        }
        if ((record->claim->granted || record->lapsed) && record->claim->generation < generation)
            holder_request_stop(core, holder, STOP_REVOKED, &error);
    }
    map_each (struct agent_mount, mount, &core->mounts) {
        if (mount->record && mount->record->ready && mount->record->generation < generation) {
            mount_invalidate(mount->record);
            outbox_save_mount(core, mount);
        }
    }
}

static void handle_hello_reply(struct agent_core *core, const HelloReply *reply)
{
    AgentRecord *record = core->record;
    if (reply->epoch < record->epoch) {
        outbox_add_action(core, ACTION_DISCONNECT, nullptr);
        return;
    }
    core->is_session_accepted = true;
    revoke_fenced_generations(core, reply->generation);
    if (reply->epoch > record->epoch || reply->generation > record->generation) {
        record->epoch = reply->epoch;
        if (reply->generation > record->generation)
            record->generation = reply->generation;
        outbox_save_agent_record(core);
    }
    map_each (struct agent_mount, mount, &core->mounts)
        health_check_schedule_soon(core, mount);
}

static void handle_waiting(struct agent_core *core, const ClaimUpdate *update)
{
    struct agent_holder *holder = map_get(&core->holders, update->claim_id);
    if (!holder || holder->record->state != HOLDER__STATE__WAITING)
        return;
    if (update->failed) {
        struct error error;
        error_fill(&error, update->code ? update->code : ERROR_CONFLICT, "%s", update->text);
        holder_request_stop(core, holder, STOP_REVOKED, &error);
    } else {
        holder->is_queued = true;
        holder_set_wait_reason(core, holder, update->text);
    }
}

static void handle_revoke(struct agent_core *core, const ClaimUpdate *update)
{
    struct agent_holder *holder = map_get(&core->holders, update->claim_id);
    struct error error;
    error_fill(&error, ERROR_CONFLICT, "%s",
               string_or_default(update->text, "the claim was revoked"));
    if (holder)
        holder_request_stop(core, holder, STOP_REVOKED, &error);
    else
        outbox_send_release(core, update->claim_id, nullptr);
}

static void handle_released(struct agent_core *core, const ClaimUpdate *update)
{
    struct agent_holder *holder = map_get(&core->holders, update->claim_id);
    if (holder && holder->record->state == HOLDER__STATE__ENDED)
        holder_drop(core, holder);
}

static void handle_cancel_expect(struct agent_core *core, const char *volume_id)
{
    MountRecord *record = mount_get_or_add(core, volume_id)->record;
    if (record && record->expected)
        record->staged = record->published = STEP_STATE__ABSENT;
}

void agent_core_handle_message(struct agent_core *core, const ToAgent *message)
{
    if (core->session_id && message->body_case == TO_AGENT__BODY_HELLO_REPLY)
        handle_hello_reply(core, message->hello_reply);
    if (!core->is_session_accepted)
        return;
    switch (message->body_case) {
    case TO_AGENT__BODY_OPERATION:
        operation_queue_add(core, message->operation, core->session_id);
        break;
    case TO_AGENT__BODY_GRANT:
        grant_handle_message(core, message->grant);
        break;
    case TO_AGENT__BODY_WAITING:
        handle_waiting(core, message->waiting);
        break;
    case TO_AGENT__BODY_REVOKE:
        handle_revoke(core, message->revoke);
        break;
    case TO_AGENT__BODY_RELEASED:
        handle_released(core, message->released);
        break;
    case TO_AGENT__BODY_RESYNC:
        outbox_send_hello(core);
        break;
    case TO_AGENT__BODY_FORGET:
        operation_queue_add_forget(core, message->forget);
        break;
    case TO_AGENT__BODY_CANCEL_EXPECT:
        handle_cancel_expect(core, message->cancel_expect);
        break;
    case TO_AGENT__BODY_EXPECT:
        operation_queue_add(core, message->expect, 0);
        break;
    case TO_AGENT__BODY_STORE_REVISION:
        witness_set_revision(core, message->store_revision);
        break;
    case TO_AGENT__BODY_ROSTER:
        witness_set_roster(core, message->roster);
        break;
    default:
        break;
    }
}
