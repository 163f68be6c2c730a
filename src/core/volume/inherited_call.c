/* Calls that a previous leader may still deliver. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

#include <assert.h>

static bool is_call_inherited(const struct volume *volume, Step step, const char *node)
{
    repeated_each (const InheritedCall, call, volume->record, inherited)
        if (call->step == step && string_equal(call->node, node))
            return true;
    return false;
}

static void inherit_call(struct core *core, struct volume *volume, Step step, const char *node)
{
    if (!step || step_is_run_by_agent(step) || !core->config.previous_leader_may_run ||
        is_call_inherited(volume, step, node))
        return;
    InheritedCall *call = repeated_add(volume->record, inherited, MESSAGE_NEW(inherited_call));
    call->step = step;
    field_set(&call->node, node);
    object_mark_dirty(core, &volume->object);
}

void volume_link(struct core *core, struct volume *volume)
{
    volume->is_loaded_from_store = true;
    if (volume->record->unverified_after_restore)
        verification_start_delay(core);
    inherit_call(core, volume, volume->record->pending_step, "");
    repeated_each (Attachment, record, volume->record, attachments) {
        struct node *node = node_find(core, record->node);
        assert(node);
        attachment_load(volume, node, record);
        inherit_call(core, volume, record->pending_step, record->node);
    }
    /* Each leader restarts the timeout, so that no two servers' clocks are compared. */
    volume->inherited_until_ms =
        core->now_ms + plugin_get_call_timeout_ms(core, volume->record->spec->plugin);
    volume_reference_source(core, volume);
    volume_load_unexpected_attachment(core, volume);
    object_enqueue(core, &volume->object);
    transaction_split_if_full(core);
}

bool volume_can_undo_step(const struct volume *volume, Step step, const struct node *node,
                          char **ret_reason)
{
    Step undone = operation_get_type(step)->undoes;
    if (!is_call_inherited(volume, undone, node ? node_get_name(node) : ""))
        return true;
    return FAIL_WITH_REASON(
        ret_reason, "the previous leader was %s, and its call may take effect until it times out",
        operation_get_type(undone)->progress_text);
}

void volume_expire_inherited_calls(struct core *core, struct volume *volume)
{
    if (!volume->record->n_inherited)
        return;
    if (core->now_ms < volume->inherited_until_ms) {
        object_arm_timer(core, &volume->object, volume->inherited_until_ms);
        return;
    }
    repeated_clear(volume->record, inherited);
    object_mark_dirty(core, &volume->object);
}
