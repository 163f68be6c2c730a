#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

static void add_node_row(struct table *table, const void *item)
{
    const NodeStatus *node = item;
    cleanup_free char *plugins = nullptr;
    repeated_each (const NodePlugin, entry, node, plugins)
        if (entry->plugin)
            string_append(&plugins, ",", "%s%s", entry->plugin->id,
                          entry->plugin->ready ? "" : "(down)");
    table_add_cell(table, STYLE_PLAIN, node->name);
    table_add_cell(table, format_get_phase_style(node->phase), node->phase);
    table_add_cell(table, STYLE_PLAIN, node->datacenter);
    table_add_formatted(table, "%u", node->volume_count);
    table_add_formatted(table, "%u", node->task_count);
    table_add_cell(table, STYLE_PLAIN, plugins);
    table_add_cell(table, STYLE_PLAIN, node->version);
    table_add_cell(table, STYLE_PLAIN, node->waiting);
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/nodes",
        .type = &node_list__descriptor,
        .headings = "NAME,STATE,DATACENTER,>VOLUMES,>TASKS,PLUGINS,VERSION,NOTE?",
        .add_row = add_node_row,
        .empty_hint = "A node joins with: berth agent --join ADDR --token TOKEN",
    };
    return show_list(invocation, &view, err);
}

static void print_node(const void *object)
{
    const NodeStatus *node = object;
    page_print_field("Name", STYLE_BOLD, node->name);
    page_print_field("State", format_get_phase_style(node->phase), node->phase);
    page_print_field("Waiting", STYLE_WARNING, node->waiting);
    page_print_field("Datacenter", STYLE_PLAIN, node->datacenter);
    page_print_owned_field("Labels", format_pairs(REPEATED(node, labels)));
    page_print_field("Version", STYLE_PLAIN, node->version);
    page_print_field("Boot id", STYLE_PLAIN, node->boot_id);
    page_print_field("Age", STYLE_PLAIN, format_age(node->joined_ms).text);
    show_node_plugins(REPEATED(node, plugins), false);
    show_attachments(REPEATED(node, attachments), true);
    show_holders(REPEATED(node, holders));
}

static int run_status(const struct invocation *invocation, struct error *err)
{
    return show_object(invocation, "nodes", &node_status__descriptor, print_node, err);
}

/* For verbs whose second word is the name of the API action. */
static int run_action(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *path =
        show_make_object_path(invocation, "nodes", strchr(invocation->verb->name, ' ') + 1);
    client_add_query(&path, "force", invocation_get_flag(invocation, "force"));
    client_add_query(&path, "is_off", invocation_get_flag(invocation, "is-off"));
    return change_submit(invocation, (struct client_request){ .method = "POST", .path = path },
                         err);
}

static int run_leave(const struct invocation *invocation, struct error *err)
{
    return change_submit(invocation,
                         (struct client_request){ .method = "POST", .path = "/v1/leave" }, err);
}

static int run_remove(const struct invocation *invocation, struct error *err)
{
    return change_submit_teardown(invocation, "nodes", nullptr, nullptr, err);
}

const struct verb node_verbs[] = {
    {
        .name = "node list",
        .summary = "List nodes",
        .examples = "berth node list",
        .flags = GLOBAL_LIST_FLAGS,
        .run = run_list,
    },
    {
        .name = "node status",
        .arguments = "NODE",
        .summary = "Show a node's plugins, topology, attach slots and volumes",
        .examples = "berth node status host-a",
        .run = run_status,
    },
    {
        .name = "node drain",
        .arguments = "NODE",
        .summary = "Move a node's tasks and volumes to other nodes",
        .details = "Returns when the node's disks are detached, and names any holder that it "
                   "cannot move. The node accepts no new claims until berth node undrain.",
        .examples = "berth node drain host-a --timeout 10m",
        .flags =
            (const struct flag[]){
                { .name = "force",
                  .help = "also stop tasks that no other node can run, and holders that are not "
                          "tasks" },
                {},
            },
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "node leave",
        .summary = "Release all of this node's volumes, before a shutdown",
        .details =
            "A forced drain of this node that ends at its next boot. berth-leave.service runs it.",
        .examples = "berth node leave --timeout 2m",
        .waits = true,
        .run = run_leave,
    },
    {
        .name = "node undrain",
        .arguments = "NODE",
        .summary = "Let a drained or fenced node accept claims again",
        .examples = "berth node undrain host-a",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "node fence",
        .arguments = "NODE",
        .summary = "Power off a lost node, so that its volumes can move",
        .details = "Runs the server's --fence-command. --is-off is an operator override that skips "
                   "the command: if the node is still writing, its volumes will be corrupted.",
        .examples = "berth node fence host-a\n"
                    "berth node fence host-a --is-off",
        .flags =
            (const struct flag[]){
                { .name = "is-off", .help = "confirm that the node is powered off" },
                {},
            },
        .waits = true,
        .run = run_action,
    },
    {
        .name = "node remove",
        .arguments = "NODE",
        .summary = "Remove a node and invalidate its certificate",
        .details = "It fails while the node may have a disk attached: drain or fence it first.",
        .examples = "berth node remove host-a",
        .waits = true,
        .run = run_remove,
    },
    {},
};
