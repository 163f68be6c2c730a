/* The one-word status of an attachment or a node. */
#include "core/state/state.h"

const char *attachment_get_phase(const struct attachment *attachment)
{
    const Attachment *record = attachment->record;
    if (record->repair)
        return "repairing";
    if (!attachment->holder_count)
        return record->mounted != STEP_STATE__ABSENT ? "unmounting" : "detaching";
    if (record->mounted == STEP_STATE__PRESENT)
        return "mounted";
    bool attaching =
        record->attached == STEP_STATE__UNCERTAIN ||
        (record->attached == STEP_STATE__ABSENT && attachment->attempt.step == STEP__ATTACH);
    return attaching ? "attaching" : "mounting";
}

const char *node_get_phase(const struct node *node)
{
    const Node *record = node->record;
    if (record->fencing || node->is_declared_off)
        return "fencing";
    if (record->fenced)
        return "fenced";
    if (!node_is_online(node) && !(record->draining && !node_is_in_use(node)))
        return record->stopped ? "stopped" : node->is_lost ? "lost" : "silent";
    if (record->draining)
        return node_is_in_use(node) ? "draining" : "drained";
    return "ready";
}
