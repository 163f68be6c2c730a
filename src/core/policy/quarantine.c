/* What is withheld after a rollback of the store, and why. */
#include "base/units.h"
#include "core/policy/policy.h"
#include "model/access.h"
#include "model/local_driver.h"
#include "model/pairs.h"

uint64_t attachment_get_lost_call_deadline_ms(const struct core *core,
                                              const struct attachment *attachment)
{
    if (!attachment->record->has_lost_call || !attachment->has_unknown_call)
        return 0;
    return node_get_call_deadline_ms(core, attachment->node, attachment_get_plugin_id(attachment));
}

const struct node *volume_find_unreported_node(const struct core *core, const struct volume *volume)
{
    const Volume *record = volume->record;
    if (!core->unreported_node_count ||
        (!volume->is_loaded_from_store && string_is_empty(record->spec->external_id)))
        return nullptr;
    map_each (const struct node, node, &core->nodes) {
        /* The node may have gained the plugin in the lost history. */
        const Plugin *plugin = node_find_plugin(node, record->spec->plugin);
        if (node->record->unreported &&
            (!plugin || string_is_empty(plugin->node_id) ||
             topology_is_accessible(REPEATED(record, topology), plugin->topology)))
            return node;
    }
    return nullptr;
}

int volume_check_name_not_lost(const struct core *core, const char *namespace, const char *name,
                               struct error *err)
{
    if (alias_check_name(core, namespace, name, err) < 0)
        return -1;
    if (!core_is_recovering(core))
        return 0;
    return error_set(err, ERROR_CONFLICT,
                     "a volume %.128s may have been created before " RECOVERY_ADVICE, name);
}

uint64_t volume_get_lost_calls_deadline_ms(const struct core *core, const struct volume *volume)
{
    const char *plugin = volume->record->spec->plugin;
    const Features *features = controller_get_features(core, plugin);
    /* A lost create of an adopted disk would recreate it after a delete. The built-in driver
     * serializes the two. */
    bool may_have_lost_create =
        string_is_empty(volume->record->handle) ||
        (!string_is_empty(volume->record->spec->external_id) &&
         !string_equal(string_or_default(plugin_get_driver(core, plugin), ""), DRIVER_NAME));
    bool is_exposed = !features || features->attach || may_have_lost_create;
    return core->has_lost_calls && is_exposed
               ? core->started_ms + plugin_get_call_timeout_ms(core, plugin)
               : 0;
}

bool volume_is_free_of_lost_calls(const struct core *core, const struct volume *volume,
                                  char **ret_reason)
{
    if (!volume->record->unverified_after_restore ||
        core->now_ms >= volume_get_lost_calls_deadline_ms(core, volume))
        return true;
    return FAIL_WITH_REASON(
        ret_reason,
        "a call for %s from before the store's rollback may run until %s after the server's start; "
        "if none does, run: berth volume release %s",
        volume_get_name(volume),
        duration_format(plugin_get_call_timeout_ms(core, volume->record->spec->plugin)).text,
        volume_format_argument(volume).text);
}

/* A private pool of the built-in driver is reachable from one node, which has to report anyway. */
static bool is_node_local(const struct volume *volume)
{
    const Volume *record = volume->record;
    return record->n_topology == 1 &&
           pairs_get(REPEATED(record->topology[0], segments), "local.berth/node");
}

/* Returns why a node that the records lack may hold the volume, or nullptr if none can. */
static char *describe_verification_wait(const struct core *core, const struct volume *volume)
{
    const struct controller *controller = controller_find(core, volume->record->spec->plugin);
    if (!controller || !controller_can_list_attachments(core, controller))
        return core_is_recovering(core)
                   ? xstrdup("check that berth node list has every node, and run: berth recover")
                   : nullptr;
    if (core->verification_start_ms)
        return xasprintf("the driver is queried %s after the server's start",
                         duration_format(core->verification_start_ms - core->started_ms).text);
    if (!volume->drift_unconfirmed && !volume->required_listing_count)
        return nullptr;
    char *text = xstrdup("waiting for the driver to list its attachments");
    if (controller->audit_error)
        string_append(&text, " ", "(%s)", controller->audit_error);
    return text;
}

static bool has_sole_holder(const struct volume *volume)
{
    vector_each (const struct attachment, attachment, &volume->attachments)
        if (attachment->holder_count && attachment->node->is_connected &&
            attachment->is_reported_ready &&
            !access_mode_is_multi_node(attachment->record->capability->access_mode))
            return true;
    return false;
}

bool volume_is_verified(const struct core *core, const struct volume *volume, char **ret_reason)
{
    if (!volume->record->unverified_after_restore || is_node_local(volume) ||
        has_sole_holder(volume))
        return true;
    const VolumeSpec *spec = volume->record->spec;
    if (volume->unexpected_node_id)
        return FAIL_WITH_REASON(ret_reason, "%s is attached elsewhere: %s", spec->name,
                                volume->drift_text);
    cleanup_free char *wait = describe_verification_wait(core, volume);
    if (!wait)
        return volume_is_free_of_lost_calls(core, volume, ret_reason);
    return FAIL_WITH_REASON(ret_reason,
                            "a node that the store's rollback lost may hold %s: %s; for this "
                            "volume alone: berth volume release %s",
                            spec->name, wait, volume_format_argument(volume).text);
}

bool volume_has_unreported_node(const struct core *core, const struct volume *volume,
                                char **ret_reason)
{
    const struct node *node = volume_find_unreported_node(core, volume);
    if (node)
        SET_REASON(ret_reason,
                   "%s may hold %s, and has not reported since the store's rollback; if it is off, "
                   "run: berth node fence %s --is-off",
                   node_get_name(node), volume_get_name(volume), node_get_name(node));
    return node;
}

bool volume_is_quarantined(const struct core *core, const struct volume *volume, char **ret_reason)
{
    return volume_has_unreported_node(core, volume, ret_reason) ||
           !volume_is_verified(core, volume, ret_reason);
}

static bool is_step_safe_after_rollback(const struct core *core,
                                        const struct attachment *attachment, Step step,
                                        char **ret_reason)
{
    if (attachment->node->record->unreported)
        return FAIL_WITH_REASON(ret_reason, "waiting for %s to report after the store's rollback",
                                node_get_name(attachment->node));
    if (attachment->record->has_lost_call && !node_is_responsive(attachment->node, ret_reason))
        return false;
    if (core->now_ms < attachment_get_lost_call_deadline_ms(core, attachment))
        return FAIL_WITH_REASON(
            ret_reason, "waiting for a call on %s from before the store's rollback to time out",
            node_get_name(attachment->node));
    if (!volume_is_free_of_lost_calls(core, attachment->volume, ret_reason))
        return false;
    if (string_is_empty(attachment->volume->record->handle) && step != STEP__UNMOUNT)
        return FAIL_WITH_REASON(ret_reason,
                                "waiting for the disk's id, which the store's rollback lost");
    const struct claim *holder =
        step == STEP__UNMOUNT ? alias_find_holding_claim(core, attachment->volume, attachment->node)
                              : nullptr;
    if (holder)
        return node_is_responsive(holder->node, ret_reason) &&
               FAIL_WITH_REASON(ret_reason,
                                "%s on %s has used it since before the store's rollback; to stop "
                                "that: berth volume release %s --node %s",
                                holder->record->holder, node_get_name(holder->node),
                                volume_format_argument(attachment->volume).text,
                                node_get_name(holder->node));
    return true;
}

bool attachment_is_quarantined(const struct core *core, const struct attachment *attachment,
                               Step step, char **ret_reason)
{
    return !is_step_safe_after_rollback(core, attachment, step, ret_reason);
}
