/* Propagates a node's change to the objects that depend on it. */
#include "core/node/node.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

void node_reconcile(struct core *core, void *object)
{
    struct node *node = object;
    roster_publish(core);
    list_each (struct claim, claim, &node->claims, node_link) {
        object_enqueue(core, &claim->object);
        if (claim->allocation)
            job_mark_changed(core, claim->allocation->job);
        transaction_split_if_full(core);
    }
    list_each (struct attachment, attachment, &node->attachments, node_link) {
        if (node_is_online(node))
            attachment->attempt.retry_ms = 0;
        object_mark_status_changed(core, &attachment->volume->object);
        object_enqueue(core, &attachment->volume->object);
        transaction_split_if_full(core);
    }
    list_each (struct volume, volume, &core->pending_volumes, pending_link)
        if (volume->record->state != VOLUME__STATE__READY)
            object_enqueue(core, &volume->object);
    jobs_retry_placement(core);
}
