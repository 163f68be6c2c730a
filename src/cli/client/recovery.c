#include "cli/client/recovery.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "cli/client/show.h"
#include "cli/framework/output.h"

/* Agents that are running connect to a new leader within this time. */
static constexpr uint64_t REPORT_TIMEOUT_MS = 10'000;

void recovery_print_warning(void)
{
    struct error err;
    cleanup_message ClusterStatus *status =
        client_get("/v1/status", &cluster_status__descriptor, &err);
    if (status && !string_is_empty(status->recovery))
        output_print_warning("%s", status->recovery);
}

static int check_disks_are_known(const char *plugin, struct error *err)
{
    cleanup_free char *path = client_format_path("/v1/plugins/%s/disks", plugin);
    cleanup_message UnknownDiskList *disks = client_list(path, &unknown_disk_list__descriptor, err);
    if (disks && !disks->n_items)
        return 0;
    cleanup_free char *description =
        disks
            ? xasprintf("has %zu disks that berth does not know, such as %s\n"
                        "Register those that were volumes with: berth volume discover --plugin %s",
                        disks->n_items, disks->items[0]->handle, plugin)
            : xasprintf("did not list its disks (%s)\nApply a file with external_id for each "
                        "volume that berth volume list lacks",
                        err->text);
    return error_set(err, ERROR_CONFLICT,
                     "plugin %s %s\nIf no volume is missing, run: berth recover --force", plugin,
                     description);
}

static int check_no_volume_is_missing(struct error *err)
{
    cleanup_message PluginList *plugins = client_list("/v1/plugins", &plugin_list__descriptor, err);
    if (!plugins)
        return -1;
    repeated_each (const PluginStatus, plugin, plugins, items)
        if (plugin->controller && check_disks_are_known(plugin->id, err) < 0)
            return -1;
    return 0;
}

static int print_suspended_tokens(struct error *err)
{
    cleanup_message TokenList *tokens = client_list("/v1/tokens", &token_list__descriptor, err);
    if (!tokens)
        return -1;
    repeated_each (const Token, token, tokens, items)
        if (token->suspended)
            output_print_note(
                "The %s token %s is suspended. Unless you revoked it, run: berth token "
                "resume %s",
                ENUM_NAME(token__role, (int)token->role), string_or_default(token->name, token->id),
                token->id);
    return 0;
}

int recovery_end(const struct invocation *invocation, struct error *err)
{
    cleanup_message ClusterStatus *status =
        client_get("/v1/status", &cluster_status__descriptor, err);
    if (!status)
        return -1;
    if (string_is_empty(status->recovery))
        return 0;
    struct client_request request = {
        .method = "POST",
        .path = "/v1/recovery/finish",
        .wait_ms = REPORT_TIMEOUT_MS,
        .is_idempotent = true,
    };
    if ((!invocation_has_flag(invocation, "force") && check_no_volume_is_missing(err) < 0) ||
        client_call(&request, nullptr, err) < 0)
        return -1;
    output_print_note(
        "The recovery has ended: berth creates and deletes volumes and places tasks again.");
    return print_suspended_tokens(err);
}
