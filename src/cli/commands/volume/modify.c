#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

/* For verbs whose second word is the name of an API action that has no request body. */
static int run_action(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "volumes", strchr(invocation->verb->name, ' ') + 1,
                                nullptr, err);
}

static int run_expand(const struct invocation *invocation, struct error *err)
{
    ExpandRequest request = EXPAND_REQUEST__INIT;
    if (size_parse(invocation->arguments[1], &request.bytes, err) < 0)
        return -1;
    return change_submit_action(invocation, "volumes", "expand", &request, err);
}

static int run_modify(const struct invocation *invocation, struct error *err)
{
    cleanup_message ModifyRequest *request = MESSAGE_NEW(modify_request);
    struct vector items = { .items = (void **)invocation->arguments + 1,
                            .count = invocation->argument_count - 1 };
    if (pairs_parse(&items, "a parameter", PAIRS_OF(request, parameters), err) < 0)
        return -1;
    return change_submit_action(invocation, "volumes", "modify", request, err);
}

static int run_rename(const struct invocation *invocation, struct error *err)
{
    RenameRequest request = RENAME_REQUEST__INIT;
    request.name = invocation->arguments[1];
    return change_submit_action(invocation, "volumes", "rename", &request, err);
}

static int run_release(const struct invocation *invocation, struct error *err)
{
    cleanup_message ReleaseRequest *request = MESSAGE_NEW(release_request);
    field_set(&request->node, invocation_get_flag(invocation, "node"));
    request->detached = invocation_has_flag(invocation, "detached");
    if (request->detached && !*request->node)
        return error_set(err, ERROR_INVALID,
                         "--detached needs the --node that the disk is detached from");
    if (request->detached && !invocation_has_flag(invocation, "detach"))
        return change_submit_teardown(invocation, "volumes", "release", request, err);
    return change_submit_action(invocation, "volumes", "release", request, err);
}

static int run_deregister(const struct invocation *invocation, struct error *err)
{
    return change_submit_teardown(invocation, "volumes", "deregister", nullptr, err);
}

static int run_delete(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, "volumes", nullptr);
    client_add_query(&path, "handle", invocation_get_flag(invocation, "handle"));
    return change_submit(invocation, (struct client_request){ .method = "DELETE", .path = path },
                         err);
}

const struct verb volume_modify_verbs[] = {
    {
        .name = "volume expand",
        .arguments = "VOLUME SIZE",
        .summary = "Expand a volume, online if the driver supports it",
        .details = "SIZE is the new size, not the amount to add. A volume never shrinks. A driver "
                   "that expands only detached disks does so after the last holder releases the "
                   "volume. Passing the current size cancels a pending expansion.",
        .examples = "berth volume expand data 20GiB",
        .idempotent = true,
        .waits = true,
        .run = run_expand,
    },
    {
        .name = "volume modify",
        .arguments = "VOLUME KEY=VALUE...",
        .summary = "Change a disk's mutable parameters",
        .details = "Parameters that are not named stay as they are.",
        .examples = "berth volume modify data iops=6000",
        .idempotent = true,
        .waits = true,
        .run = run_modify,
    },
    {
        .name = "volume rename",
        .arguments = "VOLUME NAME",
        .summary = "Rename a volume",
        .examples = "berth volume rename data-db-0 'data[0]'",
        .waits = true,
        .run = run_rename,
    },
    {
        .name = "volume protect",
        .arguments = "VOLUME",
        .summary = "Protect a volume from deletion",
        .examples = "berth volume protect data",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "volume unprotect",
        .arguments = "VOLUME",
        .summary = "Allow a protected volume to be deleted again",
        .examples = "berth volume unprotect data",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "volume pause",
        .arguments = "VOLUME",
        .summary = "Block new claims, without affecting current holders",
        .examples = "berth volume pause data",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "volume drain",
        .arguments = "VOLUME",
        .summary = "Pause a volume, stop its tasks, and wait until it is detached",
        .examples = "berth volume drain data --timeout 5m",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "volume resume",
        .arguments = "VOLUME",
        .summary = "End a pause or a drain",
        .examples = "berth volume resume data",
        .idempotent = true,
        .waits = true,
        .run = run_action,
    },
    {
        .name = "volume release",
        .arguments = "VOLUME",
        .summary = "Release a volume from a node, or from another orchestrator",
        .details =
            "With --node, berth stops the volume's holders there and detaches the disk, even "
            "an attachment that berth did not create.\n"
            "Without it, you confirm that the orchestrator from which the volume was "
            "imported no longer has it attached, or, after a restore, that no node that joined "
            "after the backup holds it.",
        .examples = "berth volume release data\n"
                    "berth volume release data --node host-a",
        .flags =
            (const struct flag[]){
                { .name = "node", .value = "NODE", .help = "the node to release it from" },
                { .name = "detached",
                  .help =
                      "confirm that the disk is detached from NODE, if a teardown keeps failing" },
                {},
            },
        .waits = true,
        .run = run_release,
    },
    {
        .name = "volume deregister",
        .arguments = "VOLUME",
        .summary = "Remove a volume's record, and keep its disk",
        .details = "berth volume discover finds the disk again.",
        .examples = "berth volume deregister data",
        .waits = true,
        .run = run_deregister,
    },
    {
        .name = "volume delete",
        .arguments = "VOLUME",
        .summary = "Destroy a volume and its data",
        .details = "It fails while anything holds the volume or waits for it, and for a "
                   "protected one.",
        .examples = "berth volume delete data\n"
                    "berth volume delete imported --handle vol-0a1b2c3d",
        .flags =
            (const struct flag[]){
                { .name = "handle",
                  .value = "HANDLE",
                  .help = "the disk's id, needed for one that berth did not create" },
                {},
            },
        .waits = true,
        .run = run_delete,
    },
    {},
};
