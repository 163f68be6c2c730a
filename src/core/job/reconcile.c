/* A task moves in this order: its successor's claim is placed, which reserves a node; the task is
 * stopped; and the successor is granted once the old claim has ended. */
#include "core/job/job.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "model/access.h"

enum move_reason { MOVE_NONE, MOVE_NODE_LOST, MOVE_NODE_DRAINED, MOVE_OUTDATED };

/* Work is counted in units of one visit to an allocation. A slice is about 1 ms of it. */
static constexpr size_t SLICE_COST = 16384;
static constexpr size_t RECORD_COST = 64; /* to save or erase one */
static constexpr size_t LOOKUP_COST =
    24;                                /* to prepare a placement, or resolve one of its volumes */
static constexpr size_t NODE_COST = 2; /* to test one node for a placement */
static constexpr uint64_t SLICE_PAUSE_MS = 1;
static constexpr uint64_t BUSY_SLICE_PAUSE_MS = 4; /* while records are being saved */

/* Counts a group's allocations that are being updated or moved. */
struct group_rollout {
    const GroupSpec *group;
    struct job_group *index;
    size_t updating, moving;
    size_t *slice_cost;
};

/* Returns the part of the group's spec that agents run, borrowed. Only its change restarts
 * tasks. */
static GroupSpec *get_agent_group_spec(struct job_group *group)
{
    if (group->agent_spec)
        return group->agent_spec;
    GroupSpec *copy = group->agent_spec = message_copy(group->spec);
    copy->count = 0;
    message_free(TAKE(copy->update));
    message_free(TAKE(copy->migrate));
    repeated_clear(copy, constraints);
    repeated_each (VolumeRequest, request, copy, volumes)
        message_free(TAKE(request->create));
    return copy;
}

static bool is_task_outdated(const struct group_rollout *rollout, struct claim *claim)
{
    const Job *job = claim->allocation->job->record;
    if (claim->checked_version != job->version) {
        const AllocationSpec *work = claim->record->work;
        claim->checked_version = job->version;
        claim->is_outdated =
            !message_equal(work->group, get_agent_group_spec(rollout->index)) ||
            work->batch != job->spec->batch ||
            (work->version != job->version &&
             !node_is_eligible_for_group(job->spec, rollout->group, claim->node, nullptr));
    }
    return claim->is_outdated;
}

static enum move_reason get_move_reason(const struct group_rollout *rollout, struct claim *claim)
{
    const struct node *node = claim->node;
    if (node->is_lost && !node->record->stopped)
        return MOVE_NODE_LOST;
    if (!node_is_online(node))
        return MOVE_NONE;
    if (node->record->draining)
        return MOVE_NODE_DRAINED;
    bool halted = !string_is_empty(claim->allocation->job->record->halted);
    return is_task_outdated(rollout, claim) && !halted ? MOVE_OUTDATED : MOVE_NONE;
}

/* Old and new tasks must not share a single-node volume, so tasks that share one move together. */
static bool has_shared_single_node_volume(const struct claim *claim)
{
    for (size_t i = 0; i < claim->volumes.count; i++) {
        const struct volume *volume = claim->volumes.items[i];
        if (access_mode_is_multi_node(claim->record->uses[i]->capability->access_mode))
            continue;
        vector_each (struct claim, other, &volume->claims)
            if (other->allocation && other->allocation != claim->allocation &&
                other->allocation->job == claim->allocation->job)
                return true;
    }
    return false;
}

static bool can_move_now(const struct group_rollout *rollout, const struct claim *claim,
                         enum move_reason reason)
{
    const Rollout *rule =
        reason == MOVE_NODE_DRAINED ? rollout->group->migrate : rollout->group->update;
    size_t busy = reason == MOVE_NODE_DRAINED ? rollout->moving : rollout->updating;
    return reason == MOVE_NODE_LOST || !rule || !rule->max_parallel || busy < rule->max_parallel ||
           claim->allocation->record->state != ALLOCATION__STATE__HEALTHY ||
           has_shared_single_node_volume(claim);
}

static void count_in_rollout(struct group_rollout *rollout, struct allocation *allocation)
{
    struct claim *claim = allocation_get_claim(allocation);
    Allocation__State state = allocation->record->state;
    if (!claim)
        return;
    bool is_replacing = claim->record->revoked || !claim->record->granted;
    if (!is_replacing && (state == ALLOCATION__STATE__HEALTHY || !node_is_online(claim->node)))
        return;
    rollout->updating += is_replacing || !is_task_outdated(rollout, claim);
    rollout->moving += claim->record->revoked ||
                       (claim->record->work->moves && state < ALLOCATION__STATE__HEALTHY);
}

static struct claim *place_allocation(struct core *core, const struct group_rollout *rollout,
                                      struct allocation *allocation, struct claim *before,
                                      enum move_reason reason)
{
    const Job *job = allocation->job->record;
    if (allocation->failed_round == allocation->job->placement_round)
        return nullptr;
    AllocationSpec work = ALLOCATION_SPEC__INIT;
    if (before && !string_is_empty(job->halted)) {
        work = *before->record->work; /* a move must not bypass a halted update */
    } else {
        work.version = job->version;
        work.batch = job->spec->batch;
        work.group = get_agent_group_spec(rollout->index);
    }
    work.allocation_id = allocation->record->id;
    work.job = job->spec->name;
    work.index = allocation->record->index;
    work.update = before && string_is_empty(job->halted) && is_task_outdated(rollout, before);
    work.moves = reason == MOVE_NODE_DRAINED;
    const Rollout *rule = work.update  ? rollout->group->update
                          : work.moves ? rollout->group->migrate
                                       : nullptr;
    work.min_healthy_ms = rule ? rule->min_healthy_ms : 0;

    *rollout->slice_cost +=
        LOOKUP_COST * (1 + 4 * work.group->n_volumes) + NODE_COST * map_get_count(&core->nodes);
    struct claim *claim = allocation_place(core, allocation, &work, before);
    if (claim) {
        /* Ranking the nodes visits their tasks. */
        *rollout->slice_cost += RECORD_COST + map_get_count(&core->claims) / 4;
        return claim;
    }
    allocation->failed_round = allocation->job->placement_round;
    list_append(&core->unplaced_jobs, &allocation->job->unplaced_link);
    return nullptr;
}

static void start_allocation(struct core *core, const struct group_rollout *rollout,
                             struct allocation *allocation)
{
    Allocation__State state = allocation->record->state;
    if (state == ALLOCATION__STATE__COMPLETE)
        return;
    if (state == ALLOCATION__STATE__FAILED) {
        const Job *job = allocation->job->record;
        if (!string_is_empty(job->halted) || job->spec->batch)
            return;
        if (core->now_ms < allocation->retry_ms) {
            struct job_pass *pass = &allocation->job->pass;
            if (!pass->retry_ms || allocation->retry_ms < pass->retry_ms)
                pass->retry_ms = allocation->retry_ms;
            return;
        }
    }
    place_allocation(core, rollout, allocation, nullptr, MOVE_NONE);
}

static void replace_task(struct core *core, struct group_rollout *rollout, struct claim *claim)
{
    struct allocation *allocation = claim->allocation;
    enum move_reason reason = get_move_reason(rollout, claim);
    bool stopping = claim->record->revoked;
    if (!stopping && (reason == MOVE_NONE || !can_move_now(rollout, claim, reason))) {
        replace_string(&allocation->placement_failure, nullptr);
        return;
    }
    /* A lost node's task is not revoked: if the node reconnects, the task continues. */
    if (!place_allocation(core, rollout, allocation, claim, reason) || reason == MOVE_NODE_LOST ||
        stopping)
        return;
    claim_revoke(core, claim,
                 reason == MOVE_NODE_DRAINED ? "the node is being drained" : "the job changed");
    rollout->updating++;
    rollout->moving++;
}

/* A claim that is not granted has started nothing, so it can be withdrawn and placed again. */
static bool is_placement_invalid(const struct group_rollout *rollout, struct claim *claim)
{
    const struct node *node = claim->node;
    const struct claim *first = allocation_get_claim(claim->allocation);
    if (first != claim && !first->record->revoked && !first->node->is_lost)
        return true;
    return claim->is_node_ineligible || node->is_unresponsive || node->record->draining ||
           node->record->fenced ||
           (is_task_outdated(rollout, claim) &&
            string_is_empty(claim->allocation->job->record->halted));
}

static void reconcile_allocation(struct core *core, struct group_rollout *rollout,
                                 struct allocation *allocation)
{
    struct vector *claims = &allocation->claims;
    for (size_t i = claims->count; i-- > 0;) {
        struct claim *claim = claims->items[i];
        if (!claim->record->granted && is_placement_invalid(rollout, claim))
            claim_withdraw(core, claim, "it is placed elsewhere");
        else if (i > 0 && claim->record->granted &&
                 !((struct claim *)claims->items[0])->node->record->unreported)
            claim_revoke(core, claims->items[0],
                         "a rollback of the store left a duplicate of this task");
    }
    struct claim *claim = allocation_get_claim(allocation);
    if (!claim)
        start_allocation(core, rollout, allocation);
    else if (claims->count == 1 && claim->record->granted)
        replace_task(core, rollout, claim);
}

static void retire_allocation(struct core *core, struct allocation *allocation)
{
    vector_each (struct claim, claim, &allocation->claims)
        claim_revoke(core, claim, "the job no longer has this task");
    if (allocation->claims.count)
        return;
    /* The user may power off the nodes once the job is gone, so it lasts until its disks are
     * detached. */
    if (allocation_find_unused_attachment(core, allocation))
        list_append(&core->unplaced_jobs, &allocation->job->unplaced_link);
    else
        allocation_remove(core, allocation);
}

static void create_allocation(struct core *core, struct job *job, const GroupSpec *group,
                              size_t index)
{
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    Allocation *record = MESSAGE_NEW(allocation);
    field_set(&record->id, id);
    field_set(&record->job_id, job->record->id);
    field_set(&record->group, group->name);
    record->index = (uint32_t)index;
    struct allocation *allocation = allocation_add(core, record);
    allocation_link(core, allocation);
    object_mark_dirty(core, &allocation->object);
}

/* Continues from job->pass. Returns false if the slice ended before the group did. */
static bool reconcile_group(struct core *core, struct job *job, struct job_group *group,
                            size_t *slice_cost)
{
    struct group_rollout rollout = { .group = group->spec,
                                     .index = group,
                                     .slice_cost = slice_cost };
    for (size_t i = 0; i < group->spec->count; i++)
        if (group->allocations[i])
            count_in_rollout(&rollout, group->allocations[i]);
    for (size_t *index = &job->pass.allocation_index; *index < group->spec->count; ++*index) {
        if (++*slice_cost > SLICE_COST)
            return false;
        if (!group->allocations[*index]) {
            create_allocation(core, job, group->spec, *index);
            *slice_cost += RECORD_COST;
        }
        reconcile_allocation(core, &rollout, group->allocations[*index]);
        transaction_split_if_full(core);
    }
    job->pass.allocation_index = 0;
    return true;
}

/* Returns whether the pass is complete. */
static bool run_slice(struct core *core, struct job *job)
{
    struct job_pass *pass = &job->pass;
    size_t slice_cost = 0;
    while (pass->retire_count) {
        if (++slice_cost > SLICE_COST)
            return false;
        size_t count_before = job->allocations.count;
        struct allocation *allocation = job->allocations.items[--pass->retire_count];
        if (allocation_get_group(allocation))
            continue;
        retire_allocation(core, allocation);
        slice_cost += RECORD_COST * (count_before - job->allocations.count);
        transaction_split_if_full(core);
    }
    for (; !job->record->stopped && pass->group_index < job->record->spec->n_groups;
         pass->group_index++)
        if (!reconcile_group(core, job, &job->groups[pass->group_index], &slice_cost))
            return false;
    return true;
}

static void finish_pass(struct core *core, struct job *job)
{
    struct job_pass *pass = &job->pass;
    if (job->record->stopped && !job->allocations.count) {
        job_remove(core, job);
        return;
    }
    if (job->has_new_spec && pass->resume_ms)
        object_mark_status_changed(core, &job->object); /* its wait reason changes */
    job->has_new_spec = pass->is_active = false;
    if (pass->must_repeat)
        object_enqueue(core, &job->object);
    if (pass->retry_ms)
        object_arm_timer(core, &job->object, pass->retry_ms);
}

void job_reconcile(struct core *core, void *object)
{
    struct job *job = object;
    struct job_pass *pass = &job->pass;
    if (!pass->is_active)
        *pass = (struct job_pass){ .is_active = true, .retire_count = job->allocations.count };
    if (core->now_ms >= pass->resume_ms) {
        if (run_slice(core, job)) {
            finish_pass(core, job);
            return;
        }
        pass->resume_ms =
            core->now_ms + (core_is_busy(core) ? BUSY_SLICE_PAUSE_MS : SLICE_PAUSE_MS);
    }
    object_arm_timer(core, &job->object, pass->resume_ms);
}
