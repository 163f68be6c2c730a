/* mount.berth and umount.berth, which mount(8), fstab and berth-volume@.service call. */
#include "agent/runner/docker_plugin/name_encoding.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/system/mount_table.h"
#include "cli/client/client.h"
#include "cli/commands/verbs.h"
#include "cli/framework/dispatch.h"
#include "model/message.h"

#include <fnmatch.h>
#include <stdio.h>

/* Returns true for options that only mount(8) and systemd interpret. */
static bool is_ignored_option(const char *option)
{
    static const char *const patterns[] = { "",       "rw",      "defaults", "auto",     "noauto",
                                            "nofail", "_netdev", "x-*",      "comment=*" };
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (fnmatch(patterns[i], option, 0) == 0)
            return true;
    return false;
}

static int add_options(struct vector *arguments, const char *options, struct error *err)
{
    cleanup_free char *copy = xstrdup(string_or_default(options, ""));
    for (char *rest = copy, *option; (option = strsep(&rest, ","));) {
        if (string_equal(option, "ro"))
            string_vector_append(arguments, "--read-only");
        else if (string_skip_prefix(option, "timeout=") || string_skip_prefix(option, "sub-path="))
            string_vector_append_format(arguments, "--%s", option);
        else if (!is_ignored_option(option))
            return error_set(err, ERROR_INVALID,
                             "unknown mount option \"%s\": use ro, sub-path=PATH or "
                             "timeout=DURATION, and put others in the volume's mount_flags",
                             option);
    }
    return 0;
}

/* Adds the mount to utab, so that umount(8) calls umount.berth; removes it if `source` is nullptr.
 * For an active mount, systemd reads _netdev from utab, not from fstab. */
static int update_utab(const char *source, const char *path, bool netdev, struct error *err)
{
    struct libmnt_update *update = mnt_new_update();
    struct libmnt_fs *mount = mnt_new_fs();
    mnt_fs_set_source(mount, source);
    mnt_fs_set_target(mount, path);
    mnt_fs_set_options(mount, netdev ? "helper=berth,_netdev" : "helper=berth");
    int status = mnt_update_set_fs(update, 0, source ? nullptr : path, source ? mount : nullptr);
    if (status == 0)
        status = mnt_update_table(update, nullptr);
    mnt_unref_fs(mount);
    mnt_free_update(update);
    return status < 0 ? error_set(err, ERROR_SYSTEM, "could not update libmount's utab") : 0;
}

static int record_mount(const char *directory, bool netdev, struct error *err)
{
    cleanup_free char *path = realpath(directory, nullptr);
    cleanup_mount_table struct libmnt_table *table = path ? mount_table_read() : nullptr;
    if (!table)
        return error_errno(err, "look up the mount at %s", directory);
    struct libmnt_fs *mount = mnt_table_find_target(table, path, MNT_ITER_BACKWARD);
    if (!mount)
        return error_set(err, ERROR_SYSTEM,
                         "%s is mounted in berth's namespace, but not in this one", directory);
    return update_utab(mnt_fs_get_source(mount), path, netdev, err);
}

static int run_mount(const struct invocation *invocation, struct error *err)
{
    /* Without the prefix, mount(8) resolves the name to a path if a file of that name exists. */
    const char *source =
        string_skip_prefix(invocation->arguments[0], "berth:") ?: invocation->arguments[0];
    if (*source == '/')
        return error_set(err, ERROR_INVALID, "%s is a path; name the volume as berth:NAME", source);
    cleanup_message EngineName *name = name_encoding_decode(source, err);
    if (!name)
        return -1;
    cleanup_string_vector struct vector arguments = {};
    const char *const base_arguments[] = {
        "berth",       "volume",        "mount", name->volume, invocation->arguments[1],
        "--namespace", name->namespace_
    };
    for (size_t i = 0; i < ARRAY_SIZE(base_arguments); i++)
        string_vector_append(&arguments, base_arguments[i]);
    if (add_options(&arguments, invocation_get_flag(invocation, "options"), err) < 0)
        return -1;
    if (invocation_has_flag(invocation, "fake"))
        return 0;
    if (!invocation_has_flag(invocation, "verbose") && !freopen("/dev/null", "w", stdout))
        return error_errno(err, "open /dev/null");
    /* dispatch_command_line modifies argv, so it gets a shallow copy. */
    size_t size = (arguments.count + 1) * sizeof(char *);
    cleanup_free char **argv = memcpy(xmalloc(size), string_vector_get_argv(&arguments), size);
    int status =
        dispatch_command_line((const struct verb *const[]){ volume_mount_verbs, nullptr }, argv);
    bool netdev = mnt_match_options(
        string_or_default(invocation_get_flag(invocation, "options"), ""), "_netdev");
    return status == 0 ? record_mount(invocation->arguments[1], netdev, err) : status;
}

static int run_unmount(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *directory = mnt_resolve_path(invocation->arguments[0], nullptr);
    cleanup_free char *path = client_format_path("/v1/holders?path=%s", directory);
    if (client_call(&(struct client_request){ .method = "DELETE", .path = path }, nullptr, err) < 0)
        return -1;
    return update_utab(nullptr, directory, false, err);
}

const struct verb mount_helper_verbs[] = {
    {
        .name = "mount.berth",
        .arguments = "VOLUME DIR",
        .summary = "Mount a volume for mount(8)",
        .flags =
            (const struct flag[]){
                { "options", "LIST", "ro, sub-path=PATH, timeout=DURATION", .short_name = 'o' },
                { "fake", nullptr, "only check the arguments", .short_name = 'f' },
                { "verbose", nullptr, "print the path", .short_name = 'v' },
                { "sloppy", nullptr, "has no effect", .short_name = 's' },
                {},
            },
        .hidden = true,
        .run = run_mount,
    },
    {
        .name = "umount.berth",
        .arguments = "DIR",
        .summary = "Unmount a volume for umount(8)",
        .flags =
            (const struct flag[]){
                { "verbose", nullptr, "has no effect", .short_name = 'v' },
                { "force", nullptr, "has no effect: a busy volume stays mounted",
                  .short_name = 'f' },
                { "lazy", nullptr, "has no effect: a busy volume stays mounted",
                  .short_name = 'l' },
                {},
            },
        .hidden = true,
        .run = run_unmount,
    },
    {},
};
