#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

#include <stdckdint.h>

static int run_create(const struct invocation *invocation, struct error *err)
{
    cleanup_message SnapshotRequest *request = MESSAGE_NEW(snapshot_request);
    field_set(&request->name, invocation->arguments[invocation->argument_count - 1]);
    pointers_each (const char, volume, invocation->arguments, invocation->argument_count - 1)
        repeated_add(request, volumes, xstrdup(volume));
    if (invocation_parse_pairs(invocation, "parameter", PAIRS_OF(request, parameters), err) < 0)
        return -1;
    cleanup_free char *path =
        client_format_path("/v1/snapshots?namespace=%s", invocation->namespace);
    return change_submit(invocation,
                         (struct client_request){ .method = "POST", .path = path, .body = request },
                         err);
}

static void add_snapshot_row(struct table *table, const void *item)
{
    const SnapshotStatus *snapshot = item;
    cleanup_free char *volumes = nullptr;
    int64_t bytes = 0;
    repeated_each (const SnapshotPart, member, snapshot, members) {
        string_append(&volumes, ",", "%s", member->volume);
        if (ckd_add(&bytes, bytes, member->size_bytes))
            bytes = INT64_MAX;
    }
    struct enum_name state = enum_get_name(&snapshot__state__descriptor, (int)snapshot->state);
    table_add_cell(table, STYLE_PLAIN, snapshot->name);
    table_add_cell(table, STYLE_PLAIN, volumes);
    table_add_cell(table, format_get_phase_style(state.text), state.text);
    table_add_cell(table, STYLE_PLAIN, format_known_size(bytes).text);
    table_add_cell(table, STYLE_PLAIN, format_age(snapshot->created_ms).text);
    table_add_cell(table, *snapshot->error ? STYLE_ERROR : STYLE_PLAIN,
                   string_or_default(snapshot->error,
                                     string_or_default(snapshot->waiting,
                                                       snapshot->scheduled ? "scheduled" : "")));
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/snapshots",
        .type = &snapshot_list__descriptor,
        .headings = "NAME,VOLUMES,STATE,>SIZE,>AGE,NOTE?",
        .add_row = add_snapshot_row,
        .empty_hint = "Take one with: berth snapshot create VOLUME NAME",
        .namespaced = true,
    };
    return show_list(invocation, &view, err);
}

static int run_delete(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "snapshots", nullptr, nullptr, err);
}

const struct verb snapshot_verbs[] = {
    {
        .name = "snapshot create",
        .arguments = "VOLUME... NAME",
        .summary = "Take a snapshot of a volume, or of several at one instant",
        .details = "Returns when the snapshot is ready to use. berth volume create --from-snapshot "
                   "restores it to a new volume.",
        .examples = "berth snapshot create data before-upgrade\n"
                    "berth snapshot create db db-wal nightly",
        .flags =
            (const struct flag[]){
                { .name = "parameter",
                  .value = "KEY=VALUE",
                  .help = "a driver parameter",
                  .is_repeatable = true },
                {},
            },
        .waits = true,
        .run = run_create,
    },
    {
        .name = "snapshot list",
        .summary = "List snapshots",
        .examples = "berth snapshot list",
        .flags = list_flags,
        .run = run_list,
    },
    {
        .name = "snapshot delete",
        .arguments = "SNAPSHOT",
        .summary = "Destroy a snapshot",
        .examples = "berth snapshot delete before-upgrade",
        .waits = true,
        .run = run_delete,
    },
    {},
};
