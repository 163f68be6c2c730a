#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/holder.h"
#include "cli/client/progress.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

#include <inttypes.h>

static constexpr uint64_t LEADER_TIMEOUT_MS = 4000;

static int run_mount(const struct invocation *invocation, struct error *err)
{
    cleanup_message HolderRequest *request = MESSAGE_NEW(holder_request);
    VolumeUse *use = repeated_add(request, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume, invocation->arguments[0]);
    field_set(&use->sub_path, invocation_get_flag(invocation, "sub-path"));
    use->read_only = invocation_has_flag(invocation, "read-only");
    if (invocation->arguments[1])
        field_take(&use->path, holder_resolve_path(invocation->arguments[1]));
    if (invocation_has_flag(invocation, "block") && invocation_has_flag(invocation, "file-system"))
        return error_set(err, ERROR_INVALID, "choose one of --block and --file-system");
    if (invocation_has_flag(invocation, "block") ||
        invocation_has_flag(invocation, "file-system")) {
        use->capability = MESSAGE_NEW(capability);
        use->capability->attachment_mode = invocation_has_flag(invocation, "block")
                                               ? ATTACHMENT_MODE__BLOCK_DEVICE
                                               : ATTACHMENT_MODE__FILE_SYSTEM;
    }

    cleanup_message Holder *holder = nullptr;
    if (holder_acquire(invocation, request, &holder, err) < 0)
        return -1;
    if (invocation->json)
        show_json(holder);
    else
        output_print_line("%s", holder->claim->uses[0]->path);
    if (holder->state != HOLDER__STATE__RUNNING)
        output_print_note("It is not mounted yet, and the claim is pending%s%s",
                          *holder->waiting ? ": " : ".", holder->waiting);
    return 0;
}

static const HolderStatus *find_granted_holder(const VolumeStatus *volume, const char *node)
{
    repeated_each (const HolderStatus, holder, volume, holders)
        if (string_equal(holder->node, node) && holder->granted)
            return holder;
    return nullptr;
}

static const AttachmentStatus *find_attachment(const VolumeStatus *volume, const char *node)
{
    repeated_each (const AttachmentStatus, attachment, volume, attachments)
        if (string_equal(attachment->node, node))
            return attachment;
    return nullptr;
}

/* Waits until the volume is detached from `node`. If it stays attached, sets `*ret_note` to the
 * reason, which the caller frees. */
static int wait_for_detach(const struct invocation *invocation, struct progress *progress,
                           const char *node, char **ret_note, struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, "volumes", nullptr);
    cleanup_response struct client_response response = {};
    /* Unmounting needs no leader, so the wait for one is short. */
    struct client_request request = { .path = path,
                                      .response_type = &volume_status__descriptor,
                                      .deadline_ms = clock_get_uptime_ms() + LEADER_TIMEOUT_MS };
    int status = client_call(&request, &response, err);
    if (status < 0 && (err->code == ERROR_UNAVAILABLE || err->code == ERROR_TIMEOUT)) {
        *ret_note = xstrdup("no leader responds, so the disk stays attached until one does");
        return 0;
    }

    while (status == 0) {
        const VolumeStatus *volume = response.message;
        const HolderStatus *other = find_granted_holder(volume, node);
        const AttachmentStatus *attachment = find_attachment(volume, node);
        if (other)
            *ret_note = xasprintf("this node still holds it for %s", other->holder);
        if (other || !attachment)
            return 0;
        if (progress_report(progress, string_or_default(attachment->waiting, attachment->phase),
                            err) < 0)
            return error_wrap(err, "the volume is unmounted, and not yet detached");
        cleanup_free char *poll_path = xasprintf("%s&index=%" PRIu64, path, volume->index);
        request.path = poll_path;
        client_response_done(&response);
        status = progress_long_poll(progress, request, &response, err);
        if (status < 0 && err->code == ERROR_NOT_FOUND)
            return 0;
    }
    return -1;
}

static int run_unmount(const struct invocation *invocation, struct error *err)
{
    struct progress progress;
    if (progress_start(&progress, invocation, err) < 0)
        return -1;
    const char *name = invocation->arguments[0];
    cleanup_free char *directory =
        invocation->arguments[1] ? holder_resolve_path(invocation->arguments[1]) : nullptr;
    cleanup_free char *path =
        client_format_path("/v1/holders?namespace=%s&volume=%s", invocation->namespace, name);
    client_add_query(&path, "path", directory);
    struct client_request request = { .method = "DELETE",
                                      .path = path,
                                      .response_type = &holder__descriptor,
                                      .deadline_ms = progress.deadline_ms,
                                      .is_idempotent = true };
    cleanup_response struct client_response response = {};
    if (client_call(&request, &response, err) < 0)
        return -1;

    const Holder *holder = response.message;
    cleanup_free char *note = nullptr;
    bool was_mounted = *holder->claim->id;
    /* Waits even if nothing was mounted, because an earlier teardown may be in progress. After a
     * restore, the leader may not know a mounted volume. */
    if (*holder->waiting)
        note = xasprintf("the disk stays attached while %s", holder->waiting);
    else if (!progress.detach &&
             wait_for_detach(invocation, &progress, holder->claim->node, &note, err) < 0 &&
             !(was_mounted && (err->code == ERROR_NOT_FOUND || err->code == ERROR_CONFLICT)))
        return -1;
    if (invocation->json)
        show_json(holder);
    else
        output_print_line("volume %s %s%s%s", name,
                          was_mounted ? "unmounted"
                          : directory ? "was not mounted there"
                                      : "was not mounted",
                          note ? "; " : "", string_or_default(note, ""));
    return 0;
}

static const struct flag mount_flags[] = {
    { .name = "read-only", .help = "this mount cannot write" },
    { .name = "sub-path",
      .value = "SUBDIR",
      .help = "mount only this directory of the volume, creating it if necessary" },
    { .name = "block", .help = "as a raw device, for a volume that offers both" },
    { .name = "file-system",
      .help = "as a file system, even if it was first used as a raw device" },
    {},
};

const struct verb volume_mount_verbs[] = {
    {
        .name = "volume mount",
        .arguments = "VOLUME [DIR]",
        .summary = "Mount a volume on this host until it is unmounted, and print the path",
        .details = "DIR is created, or chosen by berth if it is omitted. Mounting at the same DIR "
                   "again changes nothing.\n"
                   "If another node holds the volume, this waits for it to unmount and detach. A "
                   "timeout or "
                   "Ctrl-C withdraws the claim; with --detach, it stays pending.",
        .examples = "berth volume mount data /mnt/data\n"
                    "berth volume mount data --read-only --timeout 30s",
        .flags = mount_flags,
        .waits = true,
        .run = run_mount,
    },
    {
        .name = "volume unmount",
        .arguments = "VOLUME [DIR]",
        .summary = "Unmount a volume, and wait until it is detached from this node",
        .details = "DIR may be omitted if berth chose it, or if the volume has only one mount "
                   "here. A mount that is in use is refused. The disk stays attached while "
                   "anything else on this host holds it.",
        .examples = "berth volume unmount data /mnt/data",
        .waits = true,
        .run = run_unmount,
    },
    {},
};
