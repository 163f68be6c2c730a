/* Node records and connection state. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"

static constexpr size_t WITNESSES_MAX = 8;

/* Replaces a witness that has disconnected. */
static void remove_roster_witness(struct core *core, struct node *node)
{
    if (!node->witness_link.list)
        return;
    list_remove(&node->witness_link);
    map_each (struct node, other, &core->nodes) {
        if (other->is_connected && !other->witness_link.list) {
            roster_add_witness(core, other);
            return;
        }
    }
}

void core_disconnect(struct core *core, const char *host)
{
    struct node *node = node_find(core, host);
    if (!node || !node->is_connected)
        return;
    transaction_split_if_full(core);
    node->is_connected = false;
    remove_roster_witness(core, node);
    if (!node->is_lost)
        node->disconnected_ms = core->now_ms;
    replace_string(&node->fence.error, nullptr); /* it predates this disconnect */
    (node->record->stopped ? emit_info_event : emit_warning_event)(core, &node->object, node,
                                                                   "disconnected");
    node_mark_status_changed(core, node);
}

void node_disconnect(struct core *core, struct node *node)
{
    if (node->is_connected)
        emit_effect(core, EFFECT_DISCONNECT, node_get_name(node), nullptr);
    core_disconnect(core, node_get_name(node));
}

struct node *node_add(struct core *core, Node *record)
{
    struct node *node = xcalloc(1, sizeof *node);
    node->object = (struct object){ .kind = KIND_NODE, .index = core->index };
    node->record = record;
    node->last_message_ms = core->now_ms;
    core->unreported_node_count += record->unreported;
    map_put(&core->nodes, record->host->name, node);
    return node;
}

struct node *node_create(struct core *core, const char *name)
{
    Node *record = MESSAGE_NEW(node);
    record->host = MESSAGE_NEW(host);
    field_set(&record->host->name, name);
    record->joined_ms = core->wall_ms;
    cleanup_message Node *removed = map_remove(&core->removed_nodes, name);
    record->generation = removed ? removed->generation : 0;
    struct node *node = node_add(core, record);
    core->is_roster_stale = true;
    node_mark_unreported(core, node); /* after a rollback, it may hold any volume */
    return node;
}

void node_free(void *object)
{
    struct node *node = object;
    map_each (struct plugin_usage, usage, &node->plugin_usages)
        free(usage);
    map_done(&node->plugin_usages);
    message_free(node->record);
    free(node->fence.error);
    free(node);
}

static void enqueue_waiting_claims(struct core *core)
{
    map_each (struct claim, claim, &core->claims)
        if (!claim->record->granted)
            object_enqueue(core, &claim->object);
}

void node_mark_reported(struct core *core, struct node *node)
{
    if (!node->record->unreported)
        return;
    node->record->unreported = false;
    core->unreported_node_count--;
    node_mark_changed(core, node);
    list_each (struct volume, volume, &core->pending_volumes, pending_link)
        object_enqueue(core, &volume->object);
    enqueue_waiting_claims(core);
    map_each (struct job, job, &core->jobs)
        object_enqueue(core, &job->object);
}

void node_mark_unreported(struct core *core, struct node *node)
{
    core->unreported_node_count += !node->record->unreported;
    node->record->unreported = true;
    node_mark_changed(core, node);
    enqueue_waiting_claims(core);
}

/* The tombstone invalidates the node's old holders if it was not off and joins again. */
void node_erase(struct core *core, struct node *node)
{
    Node *tombstone = MESSAGE_NEW(node);
    tombstone->host = MESSAGE_NEW(host);
    field_set(&tombstone->host->name, node_get_name(node));
    tombstone->generation = node->record->generation;
    tombstone->joined_ms = node->record->joined_ms;
    tombstone->removed = true;
    tombstone->removed_ms = core->wall_ms;
    map_put(&core->removed_nodes, node_get_name(node), tombstone);
    field_set_message(&node->record, tombstone);
    object_mark_dirty(core, &node->object);
    list_remove(&node->object.run_queue_link);
    transaction_end(core);
    map_remove(&core->nodes, node_get_name(node));
    core->nodes_version++;
    core->is_roster_stale = true;
    node_free(node);
}

void roster_add_witness(struct core *core, struct node *node)
{
    if (core->witnesses.count < WITNESSES_MAX)
        list_append(&core->witnesses, &node->witness_link);
    core->is_roster_stale |= node->witness_link.list != nullptr;
}
