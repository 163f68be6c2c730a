#include "cli/commands/volume/recover_pool.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/commands/volume/discover.h"
#include "model/local_driver.h"
#include "model/name.h"

constexpr uint64_t PLUGIN_START_TIMEOUT_MS = 5000;

struct pool_recovery {
    const struct invocation *invocation;
    struct progress *progress;
    Changes *changes;
    const char *plugin;
    struct map vacated_names; /* NAMESPACE/NAME of the volumes that a dry run would rename */
};

struct qualified_name {
    char namespace[NAME_MAX_BYTES + 1];
    const char *name; /* borrowed; empty if the text is not NAMESPACE/NAME */
};

static struct qualified_name split_name(const char *text)
{
    struct qualified_name parts = { .name = "" };
    size_t length = strcspn(text, "/");
    if (text[length] && length <= NAME_MAX_BYTES) {
        memcpy(parts.namespace, text, length);
        parts.name = text + length + 1;
    }
    return parts;
}

static Change *add_change(const struct pool_recovery *recovery, const char *qualified_name,
                          const char *action)
{
    struct qualified_name parts = split_name(qualified_name);
    Change *change = repeated_add(recovery->changes, changes, MESSAGE_NEW(change));
    field_set(&change->kind, "volume");
    field_set(&change->namespace_, parts.namespace);
    field_set(&change->name, parts.name);
    field_set(&change->action, action);
    change->state = CHANGE__STATE__DONE;
    return change;
}

/* Takes ownership of `message`. */
static void fail_change(Change *change, char *message)
{
    change->state = CHANGE__STATE__FAILED;
    message_free(change->error);
    change->error = MESSAGE_NEW(failure);
    change->error->code = FAILURE__CODE__CONFLICT;
    field_take(&change->error->message, message);
}

static char *describe_unregistered(const struct pool_recovery *recovery, const UnknownDisk *disk,
                                   const char *reason)
{
    struct qualified_name parts = split_name(disk->name);
    return xasprintf("%s; to register the disk, run: berth volume discover --plugin %s "
                     "--namespace %s NAME=%s",
                     reason, recovery->plugin,
                     string_or_default(parts.namespace, DEFAULT_NAMESPACE), disk->handle);
}

/* The spec of a known disk has `delete_protection` only if the volume's record lacks it. */
static void protect_volumes(const struct pool_recovery *recovery, const UnknownDiskList *disks)
{
    repeated_each (const UnknownDisk, disk, disks, items) {
        if (!*disk->volume || !disk->spec || !disk->spec->delete_protection)
            continue;
        struct qualified_name parts = split_name(disk->volume);
        cleanup_free char *path =
            client_format_path("/v1/volumes/%s/protect?namespace=%s", parts.name, parts.namespace);
        struct client_request request = { .method = "POST", .path = path };
        Change *change = add_change(recovery, disk->volume, "protected");
        struct error err;
        if (!invocation_has_flag(recovery->invocation, "dry-run") &&
            client_call(&request, nullptr, &err) < 0)
            fail_change(change, xstrdup(err.text));
    }
}

static int rename_volume(struct pool_recovery *recovery, const UnknownDisk *disk, struct error *err)
{
    struct qualified_name from = split_name(disk->volume), to = split_name(disk->name);
    if (!string_equal(from.namespace, to.namespace))
        return error_set(err, ERROR_INVALID,
                         "that is in another namespace; deregister it, and run: berth volume "
                         "discover --plugin %s --namespace %s '%s=%s'",
                         recovery->plugin, to.namespace, to.name, disk->handle);
    if (invocation_has_flag(recovery->invocation, "dry-run")) {
        map_put(&recovery->vacated_names, disk->volume, recovery);
    } else {
        RenameRequest body = RENAME_REQUEST__INIT;
        body.name = (char *)to.name;
        cleanup_free char *path =
            client_format_path("/v1/volumes/%s/rename?namespace=%s", from.name, from.namespace);
        struct client_request request = { .method = "POST", .path = path, .body = &body };
        if (client_call(&request, nullptr, err) < 0)
            return -1;
    }
    field_take(&add_change(recovery, disk->name, "renamed")->detail,
               xasprintf("it was %s in berth's older records", from.name));
    return 0;
}

/* One rename can free the name that another needs, so they are repeated while any succeeds. */
static void rename_volumes(struct pool_recovery *recovery, const UnknownDiskList *disks)
{
    cleanup_vector struct vector remaining = {};
    repeated_each (UnknownDisk, disk, disks, items)
        if (*disk->volume && !string_equal(disk->volume, disk->name))
            vector_append(&remaining, disk);
    for (bool is_last_round = false; remaining.count;) {
        size_t count_before = remaining.count;
        for (size_t i = remaining.count; i-- > 0;) {
            const UnknownDisk *disk = remaining.items[i];
            struct error err;
            bool is_renamed = rename_volume(recovery, disk, &err) == 0;
            if (!is_renamed && is_last_round)
                fail_change(add_change(recovery, disk->volume, "renamed"),
                            xasprintf("its newer name is %s, but %s", disk->name, err.text));
            if (is_renamed || is_last_round)
                vector_remove_last(&remaining, disk);
        }
        is_last_round = remaining.count == count_before;
    }
}

/* Returns the disks that can be registered, and reports the others. */
static struct vector select_disks(struct pool_recovery *recovery, const UnknownDiskList *disks)
{
    cleanup_map struct map seen_names = {}, ambiguous_names = {};
    repeated_each (UnknownDisk, disk, disks, items)
        map_put(map_get(&seen_names, disk->name) ? &ambiguous_names : &seen_names, disk->name,
                disk);

    struct vector selected = {};
    repeated_each (UnknownDisk, disk, disks, items) {
        if (*disk->volume)
            continue;
        if (!*split_name(disk->name).name) {
            Change *change = add_change(recovery, "", "unchanged");
            field_set(&change->kind, "disk");
            field_set(&change->name, disk->handle);
            field_take(&change->detail, describe_unregistered(recovery, disk, "it has no name"));
        } else if (map_get(&ambiguous_names, disk->name)) {
            fail_change(add_change(recovery, disk->name, "adopted"),
                        describe_unregistered(recovery, disk, "several disks have this name"));
        } else if (map_get(&recovery->vacated_names, disk->name)) {
            add_change(recovery, disk->name, "adopted");
        } else {
            vector_append(&selected, disk);
        }
    }
    return selected;
}

static int register_disks(struct pool_recovery *recovery, const UnknownDiskList *disks,
                          struct error *err)
{
    cleanup_vector struct vector selected = select_disks(recovery, disks);
    cleanup_message Manifest *manifest = MESSAGE_NEW(manifest);
    vector_each (const UnknownDisk, disk, &selected) {
        struct qualified_name parts = split_name(disk->name);
        VolumeSpec *spec =
            repeated_add(manifest, volumes, discover_make_spec(disk, recovery->plugin, parts.name));
        field_set(&spec->namespace_, parts.namespace);
    }
    size_t first_index = recovery->changes->n_changes;
    if (changes_apply(recovery->invocation, recovery->progress, manifest, false, recovery->changes,
                      err) < 0)
        return -1;
    for (size_t i = 0; i < selected.count; i++) {
        Change *change = recovery->changes->changes[first_index + i];
        if (change->error && change->error->code == FAILURE__CODE__CONFLICT)
            fail_change(change,
                        describe_unregistered(
                            recovery, selected.items[i],
                            "the records have another disk under this name (if that one was "
                            "deleted, deregister its volume and repeat berth recover)"));
    }
    return 0;
}

static bool is_plugin_starting(const PluginStatus *plugin)
{
    return plugin->controller && !plugin->controller->ready &&
           string_equal(string_or_default(plugin->driver, DRIVER_NAME), DRIVER_NAME);
}

/* A daemon that has just started does not know its plugins' drivers yet. */
static PluginList *wait_for_plugins(struct error *err)
{
    uint64_t deadline_ms = clock_get_uptime_ms() + PLUGIN_START_TIMEOUT_MS;
    PluginList *plugins = client_list("/v1/plugins", &plugin_list__descriptor, err);
    for (uint64_t now_ms; plugins && (now_ms = clock_get_uptime_ms()) < deadline_ms;) {
        bool must_wait = false;
        repeated_each (const PluginStatus, plugin, plugins, items)
            must_wait |= is_plugin_starting(plugin);
        if (!must_wait)
            break;
        cleanup_free char *path = xasprintf("/v1/plugins?index=%ju", (uintmax_t)plugins->index);
        struct client_request request = { .path = path,
                                          .response_type = &plugin_list__descriptor,
                                          .wait_ms = deadline_ms - now_ms };
        cleanup_response struct client_response response = {};
        message_free(plugins);
        plugins = client_call(&request, &response, err) < 0 ? nullptr : TAKE(response.message);
    }
    return plugins;
}

static int recover_plugin(struct pool_recovery *recovery, struct error *err)
{
    cleanup_free char *path =
        client_format_path("/v1/plugins/%s/disks?renamed=true", recovery->plugin);
    cleanup_message UnknownDiskList *disks = client_list(path, &unknown_disk_list__descriptor, err);
    if (!disks)
        return -1;
    protect_volumes(recovery, disks);
    rename_volumes(recovery, disks);
    int status = register_disks(recovery, disks, err);
    map_done(&recovery->vacated_names);
    return status;
}

int recover_pool_volumes(const struct invocation *invocation, struct progress *progress,
                         Changes *changes, struct error *err)
{
    cleanup_message PluginList *plugins = wait_for_plugins(err);
    if (!plugins)
        return -1;
    repeated_each (const PluginStatus, plugin, plugins, items) {
        bool is_pool = plugin->controller && string_equal(plugin->driver, DRIVER_NAME);
        struct pool_recovery recovery = { invocation, progress, changes, plugin->id, {} };
        struct error failure;
        if ((!is_pool && !is_plugin_starting(plugin)) || recover_plugin(&recovery, &failure) == 0)
            continue;
        Change *change = add_change(&recovery, "", "unchanged");
        field_set(&change->kind, "plugin");
        field_set(&change->name, plugin->id);
        fail_change(change, xstrdup(failure.text));
    }
    return 0;
}
