/* What each kind of object is waiting for. */
#include "core/claim/claim.h"
#include "core/node/node.h"
#include "core/volume/volume.h"

static char *describe_drain_wait(const struct claim *claim)
{
    const Claim *record = claim->record;
    if (record->revoked)
        return xasprintf("waiting for %s to stop", record->holder);
    if (claim->allocation && claim->allocation->placement_failure)
        return xasprintf("%s has no eligible node (--force stops it anyway): %s", record->holder,
                         claim->allocation->placement_failure);
    if (claim->allocation)
        return xasprintf("%s is queued to move (max_parallel)", record->holder);
    if (record->yields)
        return xasprintf("%s has no standby on another node (--force stops it anyway)",
                         record->holder);
    return xasprintf("berth cannot move %s on %s: stop it yourself", record->holder, record->node);
}

char *volume_get_wait_reason(const struct core *core, const struct volume *volume)
{
    char *text = nullptr;
    bool disk_first = volume->attempt.call || volume->record->state != VOLUME__STATE__DELETING;
    if (disk_first && (text = disk_get_wait_reason(core, volume)))
        return text;
    vector_each (struct attachment, attachment, &volume->attachments)
        if ((text = attachment_get_wait_reason(core, attachment)))
            return text;
    vector_each (struct claim, claim, &volume->claims) {
        if (!claim->record->granted)
            return claim_get_wait_reason(core, claim);
        if (volume->record->draining || claim->record->revoked)
            return describe_drain_wait(claim);
    }
    return disk_first ? nullptr : disk_get_wait_reason(core, volume);
}

char *claim_get_wait_reason(const struct core *core, const struct claim *claim)
{
    if (!claim->record->granted)
        return claim_find_blocker(core, claim).text;
    char *text = nullptr;
    if (claim->record->revoked)
        return node_is_responsive(claim->node, &text) ? describe_drain_wait(claim) : text;
    const struct attachment *pending = claim_find_pending_attachment(claim);
    return pending ? attachment_get_wait_reason(core, pending) : nullptr;
}

char *snapshot_get_wait_reason(const struct core *core, const struct snapshot *snapshot)
{
    Step step = snapshot_get_next_step(snapshot);
    char *text = nullptr;
    if (snapshot->record->state == SNAPSHOT__STATE__FAILED)
        return xstrdup(snapshot->record->error);
    if (!step || (!snapshot->attempt.call && !operation_can_start(core, snapshot, step, &text)))
        return text;
    bool pending = snapshot->record->state == SNAPSHOT__STATE__PENDING;
    return attempt_append_failure(xstrdup(pending ? "waiting for the driver to finish it"
                                                  : operation_get_type(step)->progress_text),
                                  &snapshot->attempt, step);
}

static char *describe_tasks(const Allocation *record)
{
    char *text = xstrdup(record->state == ALLOCATION__STATE__RUNNING
                             ? "running, and not yet for min_healthy_time"
                             : ENUM_NAME(allocation__state, record->state));
    repeated_each (TaskStatus, task, record, tasks)
        if (!task->running && !string_is_empty(task->message))
            string_append(&text, ": ", "%s", task->message);
    return text;
}

static char *describe_teardown(const struct core *core, const struct attachment *attachment)
{
    cleanup_free char *text = attachment_get_wait_reason(core, attachment);
    return text ? xasprintf("%s: %s", attachment->volume->record->spec->name, text) : nullptr;
}

char *allocation_get_wait_reason(const struct core *core, const struct allocation *allocation)
{
    const Allocation *record = allocation->record;
    const struct claim *claim = allocation_get_claim(allocation);
    char *text = nullptr;
    if (allocation->placement_failure && allocation_get_group(allocation))
        return xstrdup(allocation->placement_failure);
    const struct attachment *unused_attachment =
        allocation_find_unused_attachment(core, allocation);
    if (!claim && unused_attachment && !allocation_get_group(allocation))
        return describe_teardown(core, unused_attachment);
    if (!claim)
        return record->state == ALLOCATION__STATE__COMPLETE ? nullptr : describe_tasks(record);
    if (allocation->claims.count > 1)
        return claim_get_wait_reason(core, allocation->claims.items[1]);
    if ((text = claim_get_wait_reason(core, claim)) || !node_is_responsive(claim->node, &text))
        return text;
    if (record->state != ALLOCATION__STATE__HEALTHY && record->state != ALLOCATION__STATE__COMPLETE)
        return describe_tasks(record);
    if (claim->is_outdated)
        return xstrdup("queued for the update (max_parallel)");
    return nullptr;
}

char *job_get_wait_reason(const struct core *core, const struct job *job)
{
    if (!string_is_empty(job->record->halted) && !job->record->stopped)
        return xasprintf("the update is halted, since %s; apply the job again to continue",
                         job->record->halted);
    /* Allocations in transition are reported before those that wait for max_parallel. */
    for (int healthy = 0; healthy <= 1; healthy++) {
        vector_each (struct allocation, allocation, &job->allocations) {
            const Allocation *record = allocation->record;
            bool is_idle = record->state == ALLOCATION__STATE__HEALTHY &&
                           allocation->claims.count == 1 && !allocation->placement_failure;
            cleanup_free char *text =
                is_idle == healthy ? allocation_get_wait_reason(core, allocation) : nullptr;
            if (text)
                return xasprintf("%s[%u]: %s", record->group, record->index, text);
        }
    }
    return job->has_new_spec && job->pass.is_active ? xstrdup("scheduling its tasks") : nullptr;
}

static char *describe_unresponsive_node(const struct core *core, const struct node *node)
{
    char *text = nullptr;
    node_is_responsive(node, &text);
    const char *inhibit_reason = node->is_lost ? fence_get_inhibit_reason(core, node) : nullptr;
    if (node->fence.error)
        string_append(&text, " ", "(%s)", node->fence.error);
    else if (inhibit_reason && core->config.can_fence)
        string_append(&text, " ", "(berth does not fence it: %s)", inhibit_reason);
    return text;
}

static char *describe_node_drain(const struct core *core, const struct node *node)
{
    char *reasons = nullptr;
    list_each (struct attachment, attachment, &node->attachments, node_link) {
        char *text = attachment->holder_count ? nullptr : describe_teardown(core, attachment);
        if (text)
            return text;
    }
    size_t listed_count = 0;
    list_each (struct claim, claim, &node->claims, node_link) {
        if (!claim->record->granted)
            continue;
        cleanup_free char *text = describe_drain_wait(claim);
        if (claim->record->revoked) {
            free(reasons);
            return TAKE(text);
        }
        if (listed_count++ < 5)
            string_append(&reasons, "; ", "%s", text);
    }
    if (listed_count > 5)
        string_append(&reasons, "; ", "and %zu more", listed_count - 5);
    const struct claim *receiver =
        list_first(&node->outgoing_disks, struct claim, disk_source_link);
    if (!reasons && receiver)
        return xasprintf(
            "%s has not yet received its ephemeral disk on %s: see berth job status %s",
            receiver->record->holder, receiver->record->node, receiver->record->work->job);
    return reasons;
}

char *node_get_wait_reason(const struct core *core, const struct node *node)
{
    const Node *record = node->record;
    if (record->fencing || node->is_declared_off)
        return xstrdup(record->fencing ? "the fence command is running"
                                       : "checking that it no longer responds");
    if (!node_is_online(node) && !record->fenced && (node_is_in_use(node) || record->unreported))
        return describe_unresponsive_node(core, node);
    return record->draining || record->fenced ? describe_node_drain(core, node) : nullptr;
}
