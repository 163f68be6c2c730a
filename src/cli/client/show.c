#include "cli/client/show.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "model/json.h"

#include <inttypes.h>

static constexpr size_t HISTORY_MAX_ROWS = 12;

const struct flag list_flags[] = {
    { .name = "all-namespaces", .short_name = 'A', .help = "list objects in all namespaces" },
    { .name = "prefix", .value = "TEXT", .help = "only names with this prefix" },
    { .name = "quiet", .short_name = 'q', .help = "print only the names, one per line" },
    {},
};

void show_json(const void *message)
{
    cleanup_free char *json = message_to_json(message, JSON_PRETTY);
    puts(json);
}

void show_json_line(const void *message)
{
    cleanup_free char *json = message_to_json(message, JSON_PLAIN);
    puts(json);
}

void show_json_array(size_t count, const void *messages)
{
    cleanup_free char *json = messages_to_json(count, messages, JSON_PRETTY);
    puts(json);
}

static void print_rows(const struct list_view *view, bool with_namespace,
                       const struct vector *items)
{
    cleanup_free char *headings =
        xasprintf("%s%s", with_namespace ? "NAMESPACE," : "", view->headings);
    struct table table = table_new(headings);
    vector_each (const ProtobufCMessage, item, items) {
        if (with_namespace)
            table_add_cell(&table, STYLE_PLAIN, client_get_string_field(item, "namespace"));
        view->add_row(&table, item);
    }
    table_finish(&table, nullptr);
}

int show_list(const struct invocation *invocation, const struct list_view *view, struct error *err)
{
    const char *namespace =
        invocation_has_flag(invocation, "all-namespaces") ? "*" : invocation->namespace;
    cleanup_free char *path = xstrdup(view->path);
    client_add_query(&path, "namespace", namespace);
    client_add_query(&path, "prefix", invocation_get_flag(invocation, "prefix"));
    cleanup_message ProtobufCMessage *list = client_list(path, view->type, err);
    if (!list)
        return -1;
    struct vector items = client_get_items(list);

    if (invocation->json)
        show_json_array(items.count, items.items);
    else if (invocation_has_flag(invocation, "quiet"))
        vector_each (const ProtobufCMessage, item, &items)
            output_print_line("%s", client_get_string_field(item, "name")
                                        ?: client_get_string_field(item, "id"));
    else if (items.count)
        print_rows(view, view->namespaced && string_equal(namespace, "*"), &items);
    else if (invocation_has_flag(invocation, "prefix"))
        output_print_note("No name starts with \"%s\".", invocation_get_flag(invocation, "prefix"));
    else if (view->namespaced && !string_equal(namespace, "*"))
        output_print_note("None in namespace %s (-A lists all). %s", namespace, view->empty_hint);
    else
        output_print_note("None. %s", view->empty_hint);
    return 0;
}

char *show_make_object_path(const struct invocation *invocation, const char *collection,
                            const char *action)
{
    char *path = client_format_path("/v1/%s/%s", collection, invocation->arguments[0]);
    if (action)
        string_append(&path, "/", "%s", action);
    client_add_query(&path, "namespace", invocation->namespace);
    return path;
}

int show_object(const struct invocation *invocation, const char *collection,
                const ProtobufCMessageDescriptor *type, void (*print)(const void *object),
                struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, collection, nullptr);
    cleanup_message void *object = client_get(path, type, err);
    if (!object)
        return -1;
    (invocation->json ? show_json : print)(object);
    return 0;
}

void show_attachments(size_t count, AttachmentStatus *const *attachments, bool by_volume)
{
    struct table table = table_new("NAMESPACE?,VOLUME?,HOST?,STATE,ACCESS,NOTE?");
    pointers_each (const AttachmentStatus, attachment, attachments, count) {
        table_add_cell(&table, STYLE_PLAIN, by_volume ? attachment->namespace_ : "");
        table_add_cell(&table, STYLE_PLAIN, by_volume ? attachment->volume : "");
        table_add_cell(&table, STYLE_PLAIN, by_volume ? "" : attachment->node);
        table_add_cell(&table, format_get_phase_style(attachment->phase), attachment->phase);
        table_add_cell(&table, STYLE_PLAIN,
                       attachment->capability
                           ? ENUM_NAME(access_mode, attachment->capability->access_mode)
                           : "");
        table_add_cell(&table, *attachment->condition ? STYLE_ERROR : STYLE_PLAIN,
                       string_or_default(attachment->condition, attachment->waiting));
    }
    table_finish(&table, "Attachments");
}

void show_holders(size_t count, HolderStatus *const *holders)
{
    struct table table = table_new("HOLDER,HOST,STATE,PATH?,>AGE,NOTE?");
    pointers_each (const HolderStatus, holder, holders, count) {
        bool is_active = holder->granted && !*holder->waiting;
        table_add_cell(&table, STYLE_PLAIN, holder->holder);
        table_add_cell(&table, STYLE_PLAIN, holder->node);
        table_add_cell(&table, is_active ? STYLE_OK : STYLE_WARNING,
                       !is_active          ? "waiting"
                       : holder->read_only ? "reading"
                                           : "writing");
        table_add_cell(&table, STYLE_PLAIN,
                       strstr(holder->holder, holder->path) ? "" : holder->path);
        table_add_cell(&table, STYLE_PLAIN, format_age(holder->created_ms).text);
        table_add_cell(&table, STYLE_PLAIN, holder->waiting);
    }
    table_finish(&table, "Holders");
}

void show_history(size_t count, Event *const *events)
{
    struct table table = table_new("TIME,HOST?,EVENT");
    for (size_t i = count > HISTORY_MAX_ROWS ? count - HISTORY_MAX_ROWS : 0; i < count; i++) {
        cleanup_free char *text = format_event(events[i]);
        table_add_cell(&table, STYLE_DIM, format_time(events[i]->time_ms).text);
        table_add_cell(&table, STYLE_PLAIN, events[i]->node);
        table_add_cell(&table, events[i]->problem ? STYLE_ERROR : STYLE_PLAIN, text);
    }
    table_finish(&table, "History");
}

void show_node_plugins(size_t count, NodePlugin *const *entries, bool by_node)
{
    struct table table = table_new(by_node ? "HOST,STATE,NODE ID,>SLOTS,TOPOLOGY?,NOTE?"
                                           : "PLUGIN,STATE,NODE ID,>SLOTS,TOPOLOGY?,NOTE?");
    pointers_each (const NodePlugin, entry, entries, count) {
        const Plugin *plugin = entry->plugin;
        if (!plugin)
            continue;
        cleanup_free char *topology =
            plugin->topology ? format_pairs(REPEATED(plugin->topology, segments)) : nullptr;
        table_add_cell(&table, STYLE_PLAIN, by_node ? entry->node : plugin->id);
        table_add_cell(&table, plugin->ready ? STYLE_OK : STYLE_ERROR,
                       plugin->ready ? "ready" : "down");
        table_add_cell(&table, STYLE_PLAIN, plugin->node_id);
        if (plugin->max_volumes)
            table_add_formatted(&table, "%u of %" PRId64, entry->slots_used, plugin->max_volumes);
        else
            table_add_formatted(&table, "%u used", entry->slots_used);
        table_add_cell(&table, STYLE_PLAIN, topology);
        table_add_cell(&table, STYLE_ERROR, plugin->error);
    }
    table_finish(&table, by_node ? "Hosts" : "Plugins");
}
