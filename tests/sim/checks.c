/* Invariants that disks.c cannot observe, and convergence checks after the fault phase. */
#include "sim.h"

#include "core/claim/claim.h"
#include "core/object/object.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "model/json.h"

static Volume *load_stored_volume(const struct map *store, const char *id)
{
    cleanup_free char *key = xasprintf("volume/%s", id);
    const ProtobufCBinaryData *record = map_get(store, key);
    return record ? message_unpack(&volume__descriptor, record->data, record->len) : nullptr;
}

void check_call_is_durable(struct sim *sim, const Operation *operation)
{
    cleanup_message Volume *volume = load_stored_volume(&sim->store, operation->volume_id);
    bool durable = true;
    if (operation->step == STEP__CREATE)
        durable = volume && volume->pending_step == STEP__CREATE &&
                  string_equal(volume->create_name, operation->name);
    /* A name that was planned in the records that remain finds its own disk. */
    if (operation->step == STEP__CREATE && sim->is_history_lost && volume) {
        cleanup_message Volume *restored =
            load_stored_volume(&sim->restored_store, operation->volume_id);
        REQUIRE(sim, restored && !string_is_empty(restored->create_name), 9,
                "%s is created empty before the recovery has ended", operation->volume);
    }
    REQUIRE(sim, operation->step != STEP__DELETE || !sim->is_history_lost, 9,
            "%s is deleted before the recovery has ended", operation->volume);
    if (operation->step == STEP__DELETE)
        durable = volume && volume->state == VOLUME__STATE__DELETING;
    if (operation->step == STEP__ATTACH || operation->step == STEP__DETACH) {
        durable = false;
        for (size_t i = 0; volume && i < volume->n_attachments; i++)
            durable |= string_equal(volume->attachments[i]->node_id, operation->node_id) &&
                       volume->attachments[i]->pending_step == operation->step;
    }
    REQUIRE(sim, durable, 2, "%s of %s leaves before its intent is stored",
            ENUM_NAME(step, operation->step), operation->volume);
}

void check_acknowledged_volumes(struct sim *sim)
{
    list_each (struct map_entry, entry, &sim->acknowledged_volume_ids.entries, link)
        REQUIRE(sim, sim->restored || map_get(&sim->core->volumes, entry->key), 2,
                "the volume %s was acknowledged and is lost", entry->key);
}

void check_no_secret(struct sim *sim, const void *data, size_t size)
{
    REQUIRE(sim, !memmem(data, size, SECRET, strlen(SECRET)), 10, "a secret was leaked");
}

/* Written from the modes' definitions, apart from the product's own table. */
static bool can_coexist(const VolumeUse *a, const VolumeUse *b, bool same_host)
{
    switch (a->capability->access_mode) {
    case ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER:
        return false;
    case ACCESS_MODE__MULTI_NODE_MULTI_WRITER:
    case ACCESS_MODE__MULTI_NODE_READER_ONLY:
        return true;
    case ACCESS_MODE__MULTI_NODE_SINGLE_WRITER:
        return same_host || a->read_only || b->read_only;
    default:
        return same_host;
    }
}

static void check_no_conflict(struct sim *sim, const Claim *claim, const Claim *other_claim,
                              bool same_host)
{
    REQUIRE(sim,
            !claim->work || !other_claim->work ||
                !string_equal(claim->work->allocation_id, other_claim->work->allocation_id),
            3, "%s runs twice", claim->holder);
    repeated_each (VolumeUse, ours, claim, uses)
        repeated_each (VolumeUse, theirs, other_claim, uses)
            REQUIRE(sim,
                    map_get(&sim->used_disks, ours->volume_id) !=
                            map_get(&sim->used_disks, theirs->volume_id) ||
                        can_coexist(ours, theirs, same_host),
                    3, "%s and %s both hold %s", claim->holder, other_claim->holder, ours->volume);
}

void check_holder_start(struct sim *sim, const struct sim_host *host, const Claim *claim)
{
    repeated_each (VolumeUse, use, claim, uses) {
        const MountRecord *mount = agent_core_get_mount(host->agent_core, use->volume_id);
        struct sim_disk *disk = mount ? map_get(&sim->disks, mount->handle) : nullptr;
        REQUIRE(sim, disk && disk->published[host->index], 9, "%s gets a path that is not %s",
                claim->holder, use->volume);
        map_put(&sim->used_disks, use->volume_id, disk);
    }
    for (const struct sim_host *other = sim->hosts; other < sim->hosts + sim->scenario.host_count;
         other++)
        list_each (struct sim_process, process, &other->processes, link)
            check_no_conflict(sim, claim, process->claim, other == host);
}

/* A spurious wake-up may update a wait reason, but must not cause any other effect. */
static void check_effect_is_status_only(struct sim *sim, const struct effect *effect)
{
    cleanup_message ToAgent *message =
        effect->kind == EFFECT_SEND
            ? message_unpack(&to_agent__descriptor, effect->data, effect->size)
            : nullptr;
    bool wait_reason =
        message && message->body_case == TO_AGENT__BODY_WAITING && !message->waiting->failed;
    const struct volume *volume =
        map_get(&sim->core->volumes, string_skip_prefix(effect->target, "volume/") ?: "");
    REQUIRE(sim, wait_reason || effect->kind == EFFECT_CHANGED, 11,
            "%s waited for a wake-up: %s %s", volume ? volume->record->spec->name : "this",
            effect->target, message ? message_to_json(message, JSON_SPARSE) : "");
}

/* An object that acts on a spurious wake-up has missed an earlier one. */
static void check_no_lost_wake(struct sim *sim)
{
    struct core *core = sim->core;
    /* A fence and a standby's takeover depend on this, though it changes only a wait reason. */
    map_each (const struct claim, claim, &core->claims) {
        if (claim->record->granted)
            continue;
        struct claim_blocker blocker = claim_find_blocker(core, claim);
        REQUIRE(sim, blocker.kind != BLOCKER_IN_USE || claim->blocking_volume == blocker.volume, 11,
                "%s waited for a wake-up to learn that %s", claim->record->holder, blocker.text);
        free(blocker.text);
    }
    map_each (struct volume, volume, &core->volumes)
        object_enqueue(core, &volume->object);
    map_each (struct snapshot, snapshot, &core->snapshots)
        object_enqueue(core, &snapshot->object);
    map_each (struct job, job, &core->jobs)
        object_enqueue(core, &job->object);
    jobs_retry_placement(core);
    object_enqueue(core, &core->failure_detector);
    core_run(core);
    for (struct effect *effect; (effect = core_take_effect(core)); arena_free(effect))
        check_effect_is_status_only(sim, effect);
}

void check_idle_core(struct sim *sim)
{
    if (sim->event_count % 4 || core_get_next_timer_ms(sim->core) <= sim->now_ms)
        return; /* sampled, since this check dominates the run time */
    map_each (const struct claim, claim, &sim->core->claims) {
        cleanup_free char *wait_reason = claim_get_wait_reason(sim->core, claim);
        REQUIRE(sim, claim->record->granted || wait_reason, 4, "%s waits for nothing",
                claim->record->holder);
    }
    check_no_lost_wake(sim);
}

/* Returns true if the claim can never be granted, so that its user would cancel it. */
static bool is_permanently_blocked(const struct sim *sim, const char *id)
{
    const struct claim *claim = map_get(&sim->core->claims, id);
    if (!claim || claim->is_node_ineligible || claim->slot_wait_link.list || sim->restored)
        return claim || sim->restored;
    vector_each (struct volume, volume, &claim->volumes)
        if (volume->bound_allocations.count)
            return true;
    return false;
}

static char *close_holders(struct sim *sim)
{
    char *pending = nullptr;
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count; host++) {
        if (!agent_begin_input(sim, host))
            continue;
        cleanup_vector struct vector holders = agent_core_list_holders(host->agent_core);
        vector_each (const Holder, holder, &holders) {
            if (holder->claim->work || holder->settled)
                continue;
            string_append(&pending, "; ", "%s on %s is %s: %s", holder->claim->holder, host->name,
                          ENUM_NAME(holder__state, holder->state), holder->waiting);
            if (holder->state == HOLDER__STATE__RUNNING ||
                is_permanently_blocked(sim, holder->claim->id))
                agent_core_close_holder(host->agent_core, holder->claim->id);
        }
        agent_run(sim, host);
    }
    return pending;
}

static bool is_expected_to_stall(const struct sim *sim, const struct job *job)
{
    return sim->restored || sim->scenario.slot_count ||
           string_equal(job->record->spec->groups[0]->tasks[0]->command, "crash");
}

static char *find_missing_attachment(struct sim *sim)
{
    map_each (const struct volume, volume, &sim->core->volumes) {
        const struct sim_disk *disk = map_get(&sim->disks, volume->record->handle);
        vector_each (struct attachment, attachment, &volume->attachments)
            if (disk && sim->scenario.attach && !sim->restored &&
                !disk->attached[host_find_by_name(sim, attachment->record->node)->index])
                return xasprintf("%s is not attached to %s", volume->record->spec->name,
                                 attachment->record->node);
    }
    return nullptr;
}

char *converge_workloads(struct sim *sim)
{
    if (!leader_begin_input(sim))
        return xstrdup("the leader is paused");
    char *pending = close_holders(sim);
    map_each (const struct job, job, &sim->core->jobs) {
        cleanup_free char *wait_reason = job_get_wait_reason(sim->core, job);
        if (wait_reason && !is_expected_to_stall(sim, job))
            string_append(&pending, "; ", "%s: %s", job->record->spec->name, wait_reason);
    }
    return pending ? pending : find_missing_attachment(sim);
}

static char *find_leaked_state(struct sim *sim)
{
    char *pending = nullptr;
    map_each (const struct volume, volume, &sim->core->volumes) {
        cleanup_free char *wait_reason = volume_get_wait_reason(sim->core, volume);
        string_append(&pending, "; ", "%s: %s", volume->record->spec->name,
                      string_or_default(wait_reason, "idle"));
    }
    list_each (struct map_entry, entry, &sim->store.entries, link)
        if (!string_skip_prefix(entry->key, "node/") && !string_skip_prefix(entry->key, "server/"))
            string_append(&pending, "; ", "%s is stored", entry->key);
    if (sim->restored)
        return pending; /* what was made after the backup is unknown to berth */
    if (map_get_count(&sim->disks) || map_get_count(&sim->snapshots))
        string_append(&pending, "; ", "the cloud has %zu disks and %zu snapshots",
                      map_get_count(&sim->disks), map_get_count(&sim->snapshots));
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count; host++)
        if (host->processes.count || map_get_count(&host->journal) > 1)
            string_append(&pending, "; ", "%s still holds something", host->name);
    return pending;
}

char *converge_to_empty(struct sim *sim)
{
    struct error err;
    if (!leader_begin_input(sim))
        return xstrdup("the leader is paused");
    map_each (struct job, job, &sim->core->jobs)
        if (!job->record->stopped)
            job_stop(sim->core, job);
    map_each (struct claim, claim, &sim->core->claims)
        if (claim->record->work && !claim->allocation)
            claim_revoke(sim->core, claim, "its job is unknown");
    map_each (struct snapshot, snapshot, &sim->core->snapshots)
        if (snapshot->record->state != SNAPSHOT__STATE__DELETING || snapshot->attempt.is_final)
            snapshot_delete(sim->core, snapshot, &err);
    map_each (struct volume, volume, &sim->core->volumes) {
        vector_each (const struct attachment, attachment, &volume->attachments)
            if (!string_is_empty(attachment->record->pre_restore_id))
                volume_release(sim->core, volume, attachment->node, false, &err);
        if (volume->unexpected_node_id && sim->restored)
            volume_release(sim->core, volume,
                           map_get(&sim->core->nodes,
                                   host_find_by_name(sim, volume->unexpected_node_id + 1)->name),
                           false, &err);
        if (volume->record->state != VOLUME__STATE__DELETING || volume->attempt.is_final)
            users_delete_volume(sim, volume, &err);
    }
    leader_run(sim);
    return find_leaked_state(sim);
}
