/* The commands of the control socket. The Python harness documents each one. */
#include "mock_driver.h"

#include "model/json.h"
#include "model/pairs.h"

struct mock_command {
    struct mock_driver *driver;
    json_t *request;
    struct mock_volume *volume; /* the volume and node that the request names, or nullptr */
    struct mock_node *node;
    struct error *err;
};

static const char *get_string_argument(const struct mock_command *command, const char *key)
{
    return json_string_value(json_object_get(command->request, key));
}

static json_int_t get_integer_argument(const struct mock_command *command, const char *key)
{
    return json_integer_value(json_object_get(command->request, key));
}

static json_t *describe_call(const struct mock_call *call)
{
    cleanup_free char *request = message_to_json(call->request, JSON_PLAIN);
    return json_pack("{ss ss ss si sf sf so}", "rpc", csi_get_rpc_name(call->rpc), "volume",
                     call->target_id, "node", call->host, "code", call->code, "start",
                     (double)call->start_us / 1000, "end", (double)call->end_us / 1000, "request",
                     json_loads(request, 0, nullptr));
}

static json_t *list_events(struct mock_command *command)
{
    json_t *list = json_array();
    vector_each (const struct mock_call, call, &command->driver->history)
        json_array_append_new(list, describe_call(call));
    return list;
}

static json_t *list_pending(struct mock_command *command)
{
    json_t *list = json_array();
    list_each (struct mock_call, call, &command->driver->calls, link)
        json_array_append_new(list, describe_call(call));
    return list;
}

static json_t *describe_volume(const struct mock_volume *volume)
{
    json_t *nodes = json_array(), *staged = json_object(), *published = json_object();
    vector_each (const struct mock_attachment, attachment, &volume->attachments) {
        const char *name = attachment->node->name;
        if (attachment->attached)
            json_array_append_new(nodes, json_string(name));
        if (attachment->staging)
            json_object_set_new(staged, name, json_string(attachment->staging));
        if (attachment->targets.count)
            json_object_set_new(published, name, json_string(attachment->targets.items[0]));
    }
    return json_pack("{ss sI sI so so so}", "zone", volume->zone, "bytes",
                     (json_int_t)volume->record->capacity_bytes, "file_system_bytes",
                     (json_int_t)volume->file_system_bytes, "nodes", nodes, "staged", staged,
                     "published", published);
}

static json_t *describe_volumes(struct mock_command *command)
{
    json_t *all = json_object();
    list_each (struct mock_volume, volume, &command->driver->volume_list, link)
        json_object_set_new(all, volume->record->volume_id, describe_volume(volume));
    return all;
}

static json_t *list_snapshots(struct mock_command *command)
{
    json_t *all = json_object();
    map_each (const struct mock_snapshot, snapshot, &command->driver->snapshots) {
        const Csi__Snapshot *record = snapshot->record;
        json_object_set_new(all, record->snapshot_id,
                            json_pack("{ss ss sb}", "volume", record->source_volume_id, "group",
                                      record->group_snapshot_id, "ready", record->ready_to_use));
    }
    return all;
}

static json_t *get_report(struct mock_command *command)
{
    struct mock_driver *driver = command->driver;
    int attached = 0, staged = 0, published = 0;
    list_each (struct mock_volume, volume, &driver->volume_list, link) {
        vector_each (const struct mock_attachment, attachment, &volume->attachments) {
            attached += attachment->attached;
            staged += attachment->staging != nullptr;
            published += (int)attachment->targets.count;
        }
    }
    json_t *calls = json_object();
    for (size_t rpc = 0; rpc < CSI_RPC_COUNT; rpc++)
        json_object_set_new(calls, csi_get_rpc_name(rpc),
                            json_integer((json_int_t)driver->counts[rpc]));
    return json_pack("{si si si si so sO}", "volumes", (int)driver->volume_list.count, "attached",
                     attached, "staged", staged, "published", published, "calls", calls,
                     "violations", driver->violations);
}

static json_t *add_fault(struct mock_command *command)
{
    struct mock_fault requested = { .source = command->request, .times = -1 };
    const char *name;
    json_error_t json_error;
    if (json_unpack_ex(command->request, &json_error, JSON_STRICT,
                       "{ss s?s s?s s?s s?s s?s s?I s?I s?I s?b s?b s?b s?b s?s}", "command", &name,
                       "rpc", &requested.rpc, "volume", &requested.volume, "node", &requested.node,
                       "match", &requested.match, "message", &requested.message, "times",
                       &requested.times, "ms", &requested.ms, "code", &requested.code, "hang",
                       &requested.hang, "applied", &requested.applied, "nonsense",
                       &requested.empty_response, "endless", &requested.endless, "reply_file",
                       &requested.reply_file) != 0) {
        error_fill(command->err, ERROR_INVALID, "%s", json_error.text);
        return nullptr;
    }
    size_t rpc = 0;
    while (requested.rpc && rpc < CSI_RPC_COUNT &&
           !string_equal(csi_get_rpc_name(rpc), requested.rpc))
        rpc++;
    if (rpc == CSI_RPC_COUNT) {
        error_fill(command->err, ERROR_INVALID, "CSI has no call %s", requested.rpc);
        return nullptr;
    }
    struct mock_fault *added = memcpy(xmalloc(sizeof requested), &requested, sizeof requested);
    json_incref(added->source);
    list_append(&command->driver->faults, &added->link);
    return json_null();
}

void mock_clear_faults(struct mock_driver *driver)
{
    list_each (struct mock_fault, fault, &driver->faults, link) {
        list_remove(&fault->link);
        json_decref(fault->source);
        free(fault);
    }
}

static json_t *clear_faults(struct mock_command *command)
{
    mock_clear_faults(command->driver);
    mock_resume_hung_calls(command->driver);
    return json_null();
}

static json_t *clear_events(struct mock_command *command)
{
    mock_clear_history(command->driver);
    memset(command->driver->counts, 0, sizeof command->driver->counts);
    return json_null();
}

static json_t *take_violations(struct mock_command *command)
{
    json_t *taken = command->driver->violations;
    command->driver->violations = json_array();
    return taken;
}

static json_t *power_on(struct mock_command *command)
{
    const char *namespace = get_string_argument(command, "namespace");
    free(command->node->namespace);
    command->node->namespace = namespace ? xstrdup(namespace) : nullptr;
    return json_null();
}

static json_t *add_node(struct mock_command *command)
{
    if (mock_add_node(command->driver, string_or_default(get_string_argument(command, "node"), ""),
                      string_or_default(get_string_argument(command, "zone"), "a"), &command->node,
                      command->err) != 0)
        return nullptr;
    return power_on(command);
}

static json_t *power_off(struct mock_command *command)
{
    list_each (struct mock_volume, volume, &command->driver->volume_list, link)
        mock_clear_mounts(mock_ensure_attachment(volume, command->node));
    return json_null();
}

static json_t *add_volume(struct mock_command *command)
{
    const char *id = get_string_argument(command, "volume"), *key;
    if (string_is_empty(id) || command->volume) {
        error_fill(command->err, ERROR_INVALID, "the volume needs a new id");
        return nullptr;
    }
    struct mock_volume *volume = mock_add_volume(
        command->driver, id, string_or_default(get_string_argument(command, "zone"), "a"),
        get_integer_argument(command, "bytes"));
    json_t *value;
    json_object_foreach (json_object_get(command->request, "context"), key, value)
        pairs_set(volume->record, volume_context, key, json_string_value(value));
    return json_null();
}

static json_t *remove_volume(struct mock_command *command)
{
    mock_remove_volume(command->driver, command->volume);
    return json_null();
}

static json_t *change_attachment_externally(struct mock_command *command)
{
    struct mock_attachment *attachment = mock_ensure_attachment(command->volume, command->node);
    mock_set_attached(attachment, string_equal(get_string_argument(command, "command"), "attach"));
    attachment->changed_externally = true;
    return json_null();
}

static json_t *set_condition(struct mock_command *command)
{
    free(command->volume->condition);
    command->volume->condition =
        xstrdup(string_or_default(get_string_argument(command, "message"), ""));
    return json_null();
}

static json_t *set_usage(struct mock_command *command)
{
    command->volume->used_bytes = get_integer_argument(command, "bytes");
    return json_null();
}

json_t *mock_run_command(struct mock_driver *driver, json_t *request, struct error *err)
{
    static const struct {
        const char *name;
        json_t *(*run)(struct mock_command *command);
        bool needs_volume, needs_node;
    } commands[] = {
        { "report", get_report, false, false },
        { "events", list_events, false, false },
        { "pending", list_pending, false, false },
        { "volumes", describe_volumes, false, false },
        { "snapshots", list_snapshots, false, false },
        { "fault", add_fault, false, false },
        { "heal", clear_faults, false, false },
        { "forget-events", clear_events, false, false },
        { "take-violations", take_violations, false, false },
        { "add-node", add_node, false, false },
        { "power-on", power_on, false, true },
        { "power-off", power_off, false, true },
        { "add-volume", add_volume, false, false },
        { "remove-volume", remove_volume, true, false },
        { "attach", change_attachment_externally, true, true },
        { "detach", change_attachment_externally, true, true },
        { "condition", set_condition, true, false },
        { "usage", set_usage, true, false },
    };
    struct mock_command command = { .driver = driver, .request = request, .err = err };
    const char *name = string_or_default(get_string_argument(&command, "command"), "");
    command.volume =
        map_get(&driver->volumes, string_or_default(get_string_argument(&command, "volume"), ""));
    command.node =
        mock_find_node(driver, string_or_default(get_string_argument(&command, "node"), ""));
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (!string_equal(commands[i].name, name))
            continue;
        if ((command.volume || !commands[i].needs_volume) &&
            (command.node || !commands[i].needs_node))
            return commands[i].run(&command);
        error_fill(err, ERROR_NOT_FOUND, "%s: no such volume or node", name);
        return nullptr;
    }
    error_fill(err, ERROR_INVALID, "unknown command \"%s\"", name);
    return nullptr;
}
