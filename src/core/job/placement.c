/* Selects a node for an allocation, and the group members or new volumes that it uses. */
#include "core/job/job.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/access.h"
#include "model/pairs.h"

static constexpr size_t LISTED_NODES_MAX = 12;

/* One of the group's volume blocks. Exactly one of volume, new_record and members is set. */
struct volume_requirement {
    const VolumeRequest *request;
    struct volume *volume;
    Volume *new_record; /* owned */
    const struct map *members;
    struct volume *selected; /* `volume`, or the member for the node that was evaluated last */
};

struct placement_context {
    struct core *core;
    struct allocation *allocation;
    const JobSpec *job;
    const GroupSpec *group; /* from the job's current spec */
    const AllocationSpec *work;
    struct volume_requirement requirements[CLAIM_USES_MAX];
    size_t requirement_count;
};

/* Compared lexicographically; lower is better. */
struct placement_costs {
    size_t waits, moves, capacity_shortages, siblings, tasks;
};

static bool has_label(const GroupSpec *group, const char *label)
{
    repeated_each (VolumeRequest, request, group, volumes)
        if (string_equal(request->label, label))
            return true;
    return false;
}

static bool is_bound_to_earlier_block(const struct placement_context *placement,
                                      const struct volume_requirement *requirement,
                                      const struct volume *volume)
{
    for (const struct volume_requirement *earlier = placement->requirements; earlier < requirement;
         earlier++)
        if (earlier->volume == volume)
            return true;
    return false;
}

/* A group member holds the allocation's data, so it stays bound to the allocation even if the job's
 * volume block has been relabeled. */
static struct volume *find_bound_member(const struct placement_context *placement,
                                        const struct volume_requirement *requirement)
{
    repeated_each (VolumeUse, use, placement->allocation->record, uses)
        if (string_equal(use->label, requirement->request->label))
            return map_get(requirement->members, use->volume_id);
    repeated_each (VolumeUse, use, placement->allocation->record, uses) {
        struct volume *member = map_get(requirement->members, use->volume_id);
        if (member && !has_label(placement->work->group, use->label) &&
            !is_bound_to_earlier_block(placement, requirement, member))
            return member;
    }
    return nullptr;
}

static bool resolve_volume_group(struct placement_context *placement,
                                 struct volume_requirement *requirement, const char *group,
                                 char **ret_reason)
{
    requirement->members =
        map_get(&placement->core->groups, name_make_key(placement->job->namespace_, group).text);
    if (!requirement->members)
        return FAIL_WITH_REASON(ret_reason, "no volume is in the group %s", group);
    requirement->volume = find_bound_member(placement, requirement);
    if (requirement->volume && requirement->volume->record->state == VOLUME__STATE__DELETING)
        requirement->volume = nullptr;
    return true;
}

static bool prepare_new_volume(struct placement_context *placement,
                               struct volume_requirement *requirement, char *name,
                               char **ret_reason)
{
    const VolumeSpec *create = nullptr;
    repeated_each (VolumeRequest, request, placement->group, volumes)
        if (string_equal(request->label, requirement->request->label))
            create = request->create;
    if (!create)
        return FAIL_WITH_REASON(
            ret_reason,
            "there is no volume %s: create it, or give the job's volume block a create block",
            name);
    VolumeSpec spec = *create;
    spec.namespace_ = placement->job->namespace_;
    spec.name = name;
    Capability *requested = requirement->request->capability;
    if (!spec.n_capabilities && requested && access_mode_is_writable(requested->access_mode)) {
        spec.n_capabilities = 1;
        spec.capabilities = &requested;
    }
    struct error err;
    if (volume_prepare_record(placement->core, &spec, &requirement->new_record, &err) == 0)
        return true;
    placement->allocation->job->waits_for_release = true;
    return FAIL_WITH_REASON(ret_reason, "the volume %s cannot be created: %s", name, err.text);
}

static bool add_requirement(struct placement_context *placement, const VolumeRequest *request,
                            char **ret_reason)
{
    struct volume_requirement *requirement =
        &placement->requirements[placement->requirement_count++];
    requirement->request = request;
    const char *group = string_skip_prefix(request->source, "group:");
    if (group)
        return resolve_volume_group(placement, requirement, group, ret_reason);
    cleanup_free char *name = volume_request_format_name(request, placement->work->index);
    requirement->volume = volume_find(placement->core, placement->job->namespace_, name);
    if (requirement->volume && requirement->volume->record->state == VOLUME__STATE__DELETING)
        return FAIL_WITH_REASON(ret_reason, "the volume %s is being deleted", name);
    return requirement->volume || prepare_new_volume(placement, requirement, name, ret_reason);
}

static bool is_member_available(const struct placement_context *placement,
                                const struct volume_requirement *requirement,
                                const struct volume *volume)
{
    for (const struct volume_requirement *earlier = placement->requirements; earlier < requirement;
         earlier++)
        if (earlier->selected == volume)
            return false;
    return !volume->claims.count && !volume->bound_allocations.count && !volume->record->paused &&
           volume->record->state == VOLUME__STATE__READY;
}

static bool select_volume(const struct placement_context *placement,
                          struct volume_requirement *requirement, const struct node *node,
                          char **ret_reason)
{
    cleanup_free char *reason = nullptr;
    requirement->selected = requirement->volume;
    if (requirement->new_record || requirement->volume) {
        const VolumeSpec *spec = requirement->new_record ? requirement->new_record->spec
                                                         : requirement->volume->record->spec;
        if (requirement->new_record
                ? node_is_eligible_for_spec(placement->core, spec, node,
                                            ret_reason ? &reason : nullptr)
                : node_is_eligible_for_volume(placement->core, requirement->volume, node,
                                              ret_reason ? &reason : nullptr))
            return true;
        return FAIL_WITH_REASON(ret_reason, "it cannot use %s: %s", spec->name, reason);
    }
    map_each (struct volume, member, requirement->members) {
        if (is_member_available(placement, requirement, member) &&
            node_is_eligible_for_volume(placement->core, member, node, nullptr)) {
            requirement->selected = member;
            return true;
        }
    }
    return FAIL_WITH_REASON(ret_reason, "no volume of %s is free and accessible from it",
                            requirement->request->source);
}

static const VolumeSpec *get_requirement_spec(const struct volume_requirement *requirement)
{
    return requirement->new_record ? requirement->new_record->spec
                                   : requirement->selected->record->spec;
}

static bool has_slots(const struct placement_context *placement, const struct node *node,
                      const char *id, char **ret_reason)
{
    const Plugin *plugin = node_find_plugin(node, id);
    const struct plugin_usage *usage = map_get(&node->plugin_usages, id);
    size_t required_count = 0;
    for (const struct volume_requirement *requirement = placement->requirements;
         requirement < placement->requirements + placement->requirement_count; requirement++)
        required_count +=
            string_equal(get_requirement_spec(requirement)->plugin, id) &&
            (requirement->new_record || !attachment_find(requirement->selected, node));
    if (!required_count ||
        node_has_free_slots(node, plugin, required_count + (usage ? usage->reserved_count : 0)))
        return true;
    placement->allocation->job->waits_for_release = true;
    return FAIL_WITH_REASON(ret_reason, "it lacks attach slots: the plugin %s allows %zu", id,
                            (size_t)plugin->max_volumes);
}

static bool select_volumes(struct placement_context *placement, const struct node *node,
                           char **ret_reason)
{
    for (size_t i = 0; i < placement->requirement_count; i++)
        if (!select_volume(placement, &placement->requirements[i], node, ret_reason))
            return false;
    for (size_t i = 0; i < placement->requirement_count; i++)
        if (!has_slots(placement, node, get_requirement_spec(&placement->requirements[i])->plugin,
                       ret_reason))
            return false;
    return true;
}

static bool has_container_engines(const struct placement_context *placement,
                                  const struct node *node, char **ret_reason)
{
    repeated_each (TaskSpec, task, placement->work->group, tasks) {
        const char *attribute = task->driver == TASK_SPEC__DRIVER__DOCKER   ? "driver.docker"
                                : task->driver == TASK_SPEC__DRIVER__PODMAN ? "driver.podman"
                                                                            : nullptr;
        if (attribute && !pairs_get(REPEATED(node->record->host, attributes), attribute))
            return FAIL_WITH_REASON(ret_reason, "it does not have %s",
                                    attribute + strlen("driver."));
    }
    return true;
}

static uint32_t find_conflicting_port(const GroupSpec *a, const GroupSpec *b)
{
    repeated_each (Port, own_value, a, ports)
        repeated_each (Port, other_value, b, ports)
            if (own_value->static_ && own_value->static_ == other_value->static_)
                return own_value->static_;
    return 0;
}

static bool has_distinct_hosts_constraint(const GroupSpec *group)
{
    repeated_each (Constraint, constraint, group, constraints)
        if (string_equal(constraint->operator_, "distinct_hosts"))
            return !string_equal(constraint->value, "false");
    return false;
}

static bool is_sibling(const struct placement_context *placement, const struct claim *task)
{
    return task->allocation && task->allocation != placement->allocation &&
           task->allocation->job == placement->allocation->job &&
           string_equal(task->allocation->record->group, placement->group->name);
}

static bool is_compatible_with_tasks(const struct placement_context *placement,
                                     const struct node *node, char **ret_reason)
{
    bool distinct = has_distinct_hosts_constraint(placement->group);
    if (!distinct && !placement->work->group->n_ports)
        return true;
    list_each (struct claim, task, &node->tasks, task_link) {
        uint32_t port = find_conflicting_port(placement->work->group, task->record->work->group);
        if (port && task->allocation != placement->allocation)
            return FAIL_WITH_REASON(ret_reason, "its port %u is used by %s", port,
                                    task->record->holder);
        if (distinct && is_sibling(placement, task))
            return FAIL_WITH_REASON(ret_reason, "it runs %s, and the group sets distinct_hosts",
                                    task->record->holder);
    }
    return true;
}

static bool is_candidate(struct placement_context *placement, const struct node *node,
                         char **ret_reason)
{
    return node_is_schedulable(node, ret_reason) &&
           node_is_eligible_for_group(placement->job, placement->group, node, ret_reason) &&
           has_container_engines(placement, node, ret_reason) &&
           is_compatible_with_tasks(placement, node, ret_reason) &&
           select_volumes(placement, node, ret_reason);
}

/* Whether other claims hold or await `volume` only on other nodes, which would block the task. */
static bool is_held_elsewhere(const struct placement_context *placement,
                              const struct volume *volume, const struct node *node)
{
    bool local = false, elsewhere = false;
    if (access_mode_is_multi_node(
            (*volume_get_default_capability(volume, ATTACHMENT_MODE__ANY))->access_mode))
        return false;
    vector_each (struct claim, claim, &volume->claims)
        if (claim->allocation != placement->allocation && !claim->record->revoked)
            *(claim->node == node ? &local : &elsewhere) = true;
    return elsewhere && !local;
}

static struct placement_costs compute_costs(const struct placement_context *placement,
                                            const struct node *node)
{
    struct placement_costs costs = { .tasks = node->tasks.count };
    costs.moves = !string_equal(placement->allocation->record->node, node_get_name(node));
    for (const struct volume_requirement *requirement = placement->requirements;
         requirement < placement->requirements + placement->requirement_count; requirement++) {
        const VolumeSpec *spec = get_requirement_spec(requirement);
        if (requirement->new_record)
            costs.capacity_shortages += !plugin_has_zone_capacity(
                placement->core, spec->plugin, node_find_plugin(node, spec->plugin)->topology,
                spec->capacity_min);
        else
            costs.waits += is_held_elsewhere(placement, requirement->selected, node);
    }
    list_each (struct claim, task, &node->tasks, task_link)
        costs.siblings += task->allocation && task->allocation->job == placement->allocation->job;
    return costs;
}

static bool is_cheaper(const struct placement_costs *a, const struct placement_costs *b)
{
    const size_t own_value[] = { a->waits, a->moves, a->capacity_shortages, a->siblings, a->tasks };
    const size_t other_value[] = { b->waits, b->moves, b->capacity_shortages, b->siblings,
                                   b->tasks };
    for (size_t i = 0; i < ARRAY_SIZE(own_value); i++)
        if (own_value[i] != other_value[i])
            return own_value[i] < other_value[i];
    return false;
}

static struct node *find_best_node(struct placement_context *placement)
{
    struct node *best = nullptr;
    struct placement_costs best_costs = {};
    map_each (struct node, node, &placement->core->nodes) {
        if (!is_candidate(placement, node, nullptr))
            continue;
        struct placement_costs costs = compute_costs(placement, node);
        if (!best || is_cheaper(&costs, &best_costs)) {
            best = node;
            best_costs = costs;
        }
    }
    return best;
}

static char *describe_ineligible_nodes(struct placement_context *placement)
{
    size_t count = map_get_count(&placement->core->nodes), listed_count = 0;
    char *text = xstrdup(count ? "no node can run it" : "no node has joined yet");
    map_each (const struct node, node, &placement->core->nodes) {
        cleanup_free char *reason = nullptr;
        if (listed_count == LISTED_NODES_MAX) {
            string_append(&text, "; ", "and %zu more", count - listed_count);
            break;
        }
        is_candidate(placement, node, &reason);
        string_append(&text, listed_count++ ? "; " : ": ", "%s: %s", node_get_name(node), reason);
    }
    return text;
}

static VolumeUse *create_volume_use(struct placement_context *placement,
                                    struct volume_requirement *requirement, const struct node *node)
{
    struct volume *volume = requirement->selected;
    if (requirement->new_record) /* two blocks may name one volume */
        volume = volume_find(placement->core, placement->job->namespace_,
                             requirement->new_record->spec->name);
    if (!volume)
        volume = volume_create(placement->core, TAKE(requirement->new_record), node_get_name(node));
    VolumeUse *use = MESSAGE_NEW(volume_use);
    field_set(&use->volume, volume_get_name(volume));
    field_set(&use->volume_id, volume->record->id);
    field_set(&use->label, requirement->request->label);
    use->read_only = requirement->request->read_only;
    use->capability = message_copy(requirement->request->capability);
    return use;
}

static struct claim *create_claim(struct placement_context *placement, struct node *node,
                                  const struct claim *before)
{
    struct core *core = placement->core;
    Allocation *allocation = placement->allocation->record;
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    Claim *record = MESSAGE_NEW(claim);
    field_set(&record->id, id);
    field_set(&record->namespace_, placement->job->namespace_);
    field_set(&record->after, before ? before->record->id : nullptr);
    field_take(&record->holder, xasprintf("task %s/%s[%u]", placement->job->name, allocation->group,
                                          allocation->index));
    record->kind = CLAIM__KIND__TASK;
    record->work = message_copy(placement->work);
    field_set(&record->work->previous_node, disk_migration_get_source(placement->allocation));
    select_volumes(placement, node, nullptr);
    for (size_t i = 0; i < placement->requirement_count; i++) {
        repeated_add(record, uses, create_volume_use(placement, &placement->requirements[i], node));
        transaction_split_if_full(core); /* the next placement finds a new volume by its name */
    }

    allocation_set_volumes_bound(core, placement->allocation, false);
    repeated_set(allocation, uses, record, uses);
    allocation_set_volumes_bound(core, placement->allocation, true);
    object_mark_dirty(core, &placement->allocation->object);
    emit_info_event(core, &placement->allocation->job->object, node, "%s[%u] is placed",
                    allocation->group, allocation->index);
    return claim_create(core, node, record);
}

static struct node *select_node(struct placement_context *placement, char **ret_reason)
{
    if (core_is_recovering(placement->core)) {
        *ret_reason = xstrdup("the job may have been changed or stopped before " RECOVERY_ADVICE);
        return nullptr;
    }
    repeated_each (VolumeRequest, request, placement->work->group, volumes)
        if (!add_requirement(placement, request, ret_reason))
            return nullptr;
    struct node *node = find_best_node(placement);
    if (!node)
        *ret_reason = describe_ineligible_nodes(placement);
    return node;
}

struct claim *allocation_place(struct core *core, struct allocation *allocation,
                               const AllocationSpec *work, const struct claim *before)
{
    struct placement_context placement = { .core = core,
                                           .allocation = allocation,
                                           .job = allocation->job->record->spec,
                                           .group = allocation_get_group(allocation),
                                           .work = work };
    char *reason = nullptr;
    struct node *node = select_node(&placement, &reason);
    struct claim *claim = node ? create_claim(&placement, node, before) : nullptr;
    if (replace_string(&allocation->placement_failure, reason))
        object_mark_status_changed(core, &allocation->job->object);
    for (size_t i = 0; i < placement.requirement_count; i++)
        message_free(placement.requirements[i].new_record);
    return claim;
}
