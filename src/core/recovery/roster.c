/* A few witness nodes keep a copy of the node list, with fence generations. After a rollback they
 * report it, so that the leader learns of lost joins, fences and removals. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

/* Bounds the roster of a cluster with high node turnover. */
static constexpr uint64_t REMOVAL_RETENTION_MS = 90ULL * 24 * 60 * 60 * 1000;

static void add_roster_member(Roster *roster, const Node *record)
{
    Member *member = repeated_add(roster, members, MESSAGE_NEW(member));
    field_set(&member->name, record->host->name);
    member->joined_ms = record->joined_ms;
    member->generation = record->generation;
    member->fenced = record->fenced;
    member->removed = record->removed || record->removed_before_rollback;
}

void roster_publish(struct core *core)
{
    if (!core->is_roster_stale || !core->witnesses.count)
        return;
    core->is_roster_stale = false;
    cleanup_message Roster *roster = MESSAGE_NEW(roster);
    map_each (const struct node, node, &core->nodes)
        add_roster_member(roster, node->record);
    map_each (const Node, record, &core->removed_nodes)
        if (record->removed_ms + REMOVAL_RETENTION_MS > core->wall_ms)
            add_roster_member(roster, record);
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_ROSTER;
    message.roster = roster;
    list_each (const struct node, node, &core->witnesses, witness_link)
        emit_agent_message(core, node, &message);
}

static struct node *add_lost_node(struct core *core, const struct node *reporter,
                                  const Member *member)
{
    const Node *removed = map_get(&core->removed_nodes, member->name);
    if (removed && removed->joined_ms >= member->joined_ms)
        return nullptr;
    struct node *node = node_create(core, member->name);
    node->record->joined_ms = member->joined_ms;
    if (member->removed) {
        node->record->generation = member->generation;
        node_mark_reported(core, node);
        node_erase(core, node);
        return nullptr;
    }
    emit_warning_event(core, &node->object, node, "joined before the rollback, as node %s reports",
                       node_get_name(reporter));
    return node;
}

/* The reporter may have missed a later undrain, so the node still has to report or be fenced. */
static void merge_member(struct core *core, const struct node *reporter, const Member *member)
{
    struct node *node = node_find(core, member->name) ?: add_lost_node(core, reporter, member);
    if (!node || node == reporter)
        return;
    Node *record = node->record;
    bool is_removed = member->removed && member->joined_ms == record->joined_ms &&
                      !record->removed_before_rollback;
    if (member->generation <= record->generation && !is_removed)
        return;
    if (member->generation > record->generation)
        record->generation = member->generation;
    record->fenced |= member->fenced;
    record->removed_before_rollback |= is_removed;
    core->is_roster_stale = true;
    emit_warning_event(core, &node->object, node, "was %s before the rollback, as node %s reports",
                       is_removed ? "removed" : "fenced", node_get_name(reporter));
    node_mark_unreported(core, node);
    node_disconnect(core, node);
}

void roster_merge(struct core *core, const struct node *reporter, const Roster *roster)
{
    if (!roster || !core_is_recovering(core))
        return;
    struct error err;
    repeated_each (const Member, member, roster, members) {
        if (name_check("node", member->name, &err) == 0)
            merge_member(core, reporter, member);
        transaction_split_if_full(core);
    }
}
