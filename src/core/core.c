/* The table of object kinds, loading the records, and the run loop. */
#include "core/audit/audit.h"
#include "core/claim/claim.h"
#include "core/job/job.h"
#include "core/node/node.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

static struct object_identity get_node_identity(const void *object)
{
    const Node *record = ((const struct node *)object)->record;
    return (struct object_identity){ record, .name = record->host->name };
}

static void load_node(struct core *core, void *record)
{
    Node *node = record;
    if (node->removed)
        map_put(&core->removed_nodes, node->host->name, node);
    else
        node_add(core, node);
}

static struct object_identity get_job_identity(const void *object)
{
    const Job *record = ((const struct job *)object)->record;
    return (struct object_identity){ record, .id = record->id,
                                     .namespace = record->spec->namespace_,
                                     .name = record->spec->name };
}

static void load_job(struct core *core, void *record)
{
    job_add(core, record);
}

static struct object_identity get_claim_identity(const void *object)
{
    const Claim *record = ((const struct claim *)object)->record;
    return (struct object_identity){ record, .id = record->id };
}

static void load_claim(struct core *core, void *record)
{
    claim_add(core, record);
}

static struct object_identity get_snapshot_identity(const void *object)
{
    const Snapshot *record = ((const struct snapshot *)object)->record;
    return (struct object_identity){ record, .id = record->id, .namespace = record->namespace_,
                                     .name = record->name, .plugin = record->plugin };
}

static void load_snapshot(struct core *core, void *record)
{
    snapshot_add(core, record);
}

static struct object_identity get_volume_identity(const void *object)
{
    const Volume *record = ((const struct volume *)object)->record;
    return (struct object_identity){ record, .id = record->id,
                                     .namespace = record->spec->namespace_,
                                     .name = record->spec->name, .plugin = record->spec->plugin };
}

static void load_volume(struct core *core, void *record)
{
    volume_add(core, record);
}

static struct object_identity get_allocation_identity(const void *object)
{
    const Allocation *record = ((const struct allocation *)object)->record;
    return (struct object_identity){ record, .id = record->id };
}

static void load_allocation(struct core *core, void *record)
{
    allocation_add(core, record);
}

static struct object_identity get_class_identity(const void *object)
{
    const VolumeSpec *record = ((const struct class *)object)->record;
    return (struct object_identity){ record, .namespace = record->namespace_,
                                     .name = record->name };
}

static void load_class(struct core *core, void *record)
{
    class_add(core, record);
}

static struct object_identity get_recovery_identity(const void *object)
{
    const Recovery *record = ((const struct recovery *)object)->record;
    return (struct object_identity){ record, .id = "state" };
}

static void load_recovery(struct core *core, void *record)
{
    core->recovery.record = record;
}

static struct object_identity get_controller_identity(const void *object)
{
    char *id = ((const struct controller *)object)->config->id;
    return (struct object_identity){ .name = id, .plugin = id };
}

static const struct object_type object_types[KIND_COUNT] = {
    [KIND_NODE] = { "node", get_node_identity, &node__descriptor, load_node, node_reconcile,
                    node_free, offsetof(struct core, nodes) },
    [KIND_JOB] = { "job", get_job_identity, &job__descriptor, load_job, job_reconcile, job_free,
                   offsetof(struct core, jobs) },
    [KIND_CLAIM] = { "claim", get_claim_identity, &claim__descriptor, load_claim, claim_reconcile,
                     claim_free, offsetof(struct core, claims) },
    [KIND_SNAPSHOT] = { "snapshot", get_snapshot_identity, &snapshot__descriptor, load_snapshot,
                        snapshot_reconcile, snapshot_free, offsetof(struct core, snapshots) },
    [KIND_VOLUME] = { "volume", get_volume_identity, &volume__descriptor, load_volume,
                      volume_reconcile, volume_free, offsetof(struct core, volumes) },
    [KIND_CONTROLLER] = { "plugin", get_controller_identity, nullptr, nullptr, audit_reconcile,
                          controller_free, offsetof(struct core, controllers) },
    [KIND_FAILURE_DETECTOR] = { "clock", .reconcile = failure_detector_reconcile },
    [KIND_ALLOCATION] = { "allocation", get_allocation_identity, &allocation__descriptor,
                          load_allocation, nullptr, allocation_free,
                          offsetof(struct core, allocations) },
    [KIND_CLASS] = { "class", get_class_identity, &volume_spec__descriptor, load_class, nullptr,
                     class_free, offsetof(struct core, classes) },
    [KIND_RECOVERY] = { "recovery", get_recovery_identity, &recovery__descriptor,
                        .load = load_recovery },
};

struct core *core_new(const struct core_config *config)
{
    struct core *core = xcalloc(1, sizeof *core);
    core->config = *config;
    core->object_types = object_types;
    core->failure_detector.kind = KIND_FAILURE_DETECTOR;
    core->recovery.object.kind = KIND_RECOVERY;
    /* A random start keeps a result for a previous leader's call from matching one of ours. */
    core->next_call_id = random_get_u64(&core->config.random) >> 12;
    return core;
}

static void free_values(struct map *map, void (*release)(void *))
{
    map_each (void, value, map)
        release(value);
    map_done(map);
}

static void free_group(void *group)
{
    map_done(group);
    free(group);
}

static void free_effects(struct list *effects)
{
    list_each (struct effect, effect, effects, link)
        arena_free(effect);
}

void core_free(struct core *core)
{
    if (!core)
        return;
    for (const struct object_type *type = object_types; type < object_types + KIND_COUNT; type++)
        if (type->free)
            free_values((struct map *)((char *)core + type->map_offset), type->free);
    free_values(&core->removed_nodes, message_free);
    free_values(&core->calls, arena_free);
    free_values(&core->groups, free_group);
    struct map *indexes[] = { &core->disks, &core->volume_names, &core->job_names,
                              &core->snapshot_names };
    for (size_t i = 0; i < ARRAY_SIZE(indexes); i++)
        map_done(indexes[i]);
    message_free(core->recovery.record);
    vector_done(&core->timer_heap);
    free_effects(&core->pending_erases);
    free_effects(&core->pending_effects);
    free_effects(&core->effects);
    free(core);
}

void core_set_time(struct core *core, uint64_t now_ms, uint64_t wall_ms)
{
    if (!core->index)
        core->index = wall_ms * 1000; /* above any index that a previous leader can have reached */
    core->now_ms = now_ms;
    core->wall_ms = wall_ms;
}

int core_load(struct core *core, const char *key, const void *data, size_t size, struct error *err)
{
    for (enum object_kind kind = 0; kind < KIND_COUNT; kind++) {
        const struct object_type *type = &object_types[kind];
        const char *rest = string_skip_prefix(key, type->name);
        if (!type->descriptor || !rest || *rest != '/')
            continue;
        void *record = message_unpack(type->descriptor, data, size);
        if (!record)
            return error_set(err, ERROR_SYSTEM, "the stored record %s is damaged", key);
        type->load(core, record);
    }
    return 0;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_claims(const void *a, const void *b)
{
    return compare_numbers((*(struct claim *const *)a)->record->sequence,
                           (*(struct claim *const *)b)->record->sequence);
}

static int compare_snapshots(const void *a, const void *b)
{
    return compare_numbers((*(struct snapshot *const *)a)->record->created_ms,
                           (*(struct snapshot *const *)b)->record->created_ms);
}

static int compare_allocations(const void *a, const void *b)
{
    return compare_numbers((*(struct allocation *const *)a)->record->index,
                           (*(struct allocation *const *)b)->record->index);
}

static struct vector sort_values(const struct map *map, int (*compare)(const void *, const void *))
{
    struct vector values = {};
    map_each (void, value, map)
        vector_append(&values, value);
    vector_sort(&values, compare);
    return values;
}

static void link_records(struct core *core)
{
    map_each (struct volume, volume, &core->volumes)
        volume_link(core, volume);
    cleanup_vector struct vector snapshots = sort_values(&core->snapshots, compare_snapshots);
    vector_each (struct snapshot, snapshot, &snapshots)
        snapshot_link(core, snapshot);
    cleanup_vector struct vector allocations = sort_values(&core->allocations, compare_allocations);
    vector_each (struct allocation, allocation, &allocations)
        allocation_link(core, allocation);
    cleanup_vector struct vector claims = sort_values(&core->claims, compare_claims);
    vector_each (struct claim, claim, &claims)
        claim_link(core, claim);
}

void core_start(struct core *core, bool is_rolled_back)
{
    core->started_ms = core->now_ms;
    link_records(core);
    recovery_start_term(core, is_rolled_back);
    map_each (struct node, node, &core->nodes) {
        fence_resume(core, node);
        transaction_split_if_full(core);
    }
    failure_detector_start(core);
}

void core_run(struct core *core)
{
    scheduler_fire_timers(core);
    for (struct object *object; (object = scheduler_dequeue_object(core));) {
        transaction_split_if_full(core);
        object_types[object->kind].reconcile(core, object);
    }
    transaction_end(core);
}
