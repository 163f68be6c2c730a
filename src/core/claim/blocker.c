/* A claim gets all its volumes and slots at once or none, so two claims cannot deadlock. */
#include "base/units.h"
#include "core/claim/claim.h"
#include "core/policy/policy.h"
#include "core/volume/volume.h"
#include "model/access.h"

#define BLOCKER(blocker_kind, subject, ...)                                                        \
    ((struct claim_blocker){ BLOCKER_##blocker_kind, subject, xasprintf(__VA_ARGS__) })

static const struct claim_blocker no_blocker = { BLOCKER_NONE, nullptr, nullptr };

static struct claim_blocker check_volume_state(const struct core *core, const struct volume *volume)
{
    const Volume *record = volume->record;
    if (record->state == VOLUME__STATE__FAILED)
        return BLOCKER(PERMANENT, volume, "the volume %s failed: %s", volume_get_name(volume),
                       record->error);
    if (record->state != VOLUME__STATE__READY) {
        cleanup_free char *reason = disk_get_wait_reason(core, volume);
        return BLOCKER(TRANSIENT, volume, "the volume %s is not ready: %s", volume_get_name(volume),
                       reason);
    }
    if (record->paused)
        return BLOCKER(TRANSIENT, volume, "the volume %s is paused until: berth volume resume %s",
                       volume_get_name(volume), volume_format_argument(volume).text);
    if (!string_is_empty(record->spec->held_elsewhere))
        return (struct claim_blocker){ BLOCKER_TRANSIENT, volume,
                                       disk_get_wait_reason(core, volume) };
    char *reason = nullptr;
    if (!volume_is_quarantined(core, volume, &reason))
        return no_blocker;
    /* Only BLOCKER_IN_USE leads to a fence of the unreported node. */
    return (struct claim_blocker){ volume_find_unreported_node(core, volume) ? BLOCKER_IN_USE
                                                                             : BLOCKER_TRANSIENT,
                                   volume, reason };
}

static struct claim_blocker describe_holder(const struct volume *volume, const struct claim *holder)
{
    cleanup_free char *node_reason = nullptr;
    if (!node_is_responsive(holder->node, &node_reason))
        return BLOCKER(IN_USE, volume, "%s is held by %s on %s, but %s", volume_get_name(volume),
                       holder->record->holder, node_get_name(holder->node), node_reason);
    return BLOCKER(IN_USE, volume, "waiting for %s on %s to %s %s", holder->record->holder,
                   node_get_name(holder->node), holder->record->revoked ? "stop using" : "release",
                   volume_get_name(volume));
}

/* A job never runs two versions of its tasks on a single-node volume. */
static bool has_version_conflict(const struct claim *claim, const struct claim *other,
                                 const VolumeUse *use)
{
    const AllocationSpec *a = claim->record->work, *b = other->record->work;
    return a && b && string_equal(a->job, b->job) &&
           !access_mode_is_multi_node(use->capability->access_mode) &&
           (other->record->revoked ||
            (string_equal(a->group->name, b->group->name) && !message_equal(a->group, b->group)));
}

static bool can_share_volume(const struct claim *claim, const VolumeUse *use,
                             const struct claim *other)
{
    repeated_each (VolumeUse, other_use, other->record, uses)
        if (string_equal(other_use->volume_id, use->volume_id) &&
            !volume_uses_can_coexist(use, other_use, other->node == claim->node))
            return false;
    return !has_version_conflict(claim, other, use);
}

static struct claim_blocker check_holders(const struct claim *claim, const struct volume *volume,
                                          const VolumeUse *use)
{
    vector_each (struct claim, other, &volume->claims)
        if (other->record->granted && !can_share_volume(claim, use, other))
            return describe_holder(volume, other);
    return no_blocker;
}

static bool can_coexist_with_attachment(const struct claim *claim, const VolumeUse *use,
                                        const struct attachment *attachment)
{
    const Capability *capability = attachment->record->capability;
    bool same = capability->access_mode == use->capability->access_mode &&
                capability->attachment_mode == use->capability->attachment_mode;
    if (attachment->node == claim->node)
        return same && string_is_empty(attachment->record->pre_restore_id);
    if (!attachment_is_active(attachment))
        return true;
    /* A node that is detaching may have been the only writer, and may still be flushing. */
    return same && (attachment->holder_count || volume_uses_can_coexist(use, use, false));
}

static struct claim_blocker check_attachments(const struct core *core, const struct claim *claim,
                                              const struct volume *volume, const VolumeUse *use)
{
    vector_each (struct attachment, attachment, &volume->attachments) {
        if (can_coexist_with_attachment(claim, use, attachment))
            continue;
        cleanup_free char *reason = attachment_get_wait_reason(core, attachment);
        return BLOCKER(IN_USE, volume, "waiting for %s to unmount and detach %s: %s",
                       node_get_name(attachment->node), volume_get_name(volume),
                       string_or_default(reason, "it is in use there in another mode"));
    }
    const Plugin *plugin = node_find_plugin(claim->node, volume->record->spec->plugin);
    if (volume->unexpected_node_id && !volume_uses_can_coexist(use, use, false) &&
        (volume->record->has_several_unexpected_nodes ||
         !string_equal(volume->unexpected_node_id, plugin->node_id)) &&
        !attachment_find(volume, claim->node))
        return BLOCKER(TRANSIENT, volume, "%s is attached elsewhere: %s", volume_get_name(volume),
                       volume->drift_text);
    return no_blocker;
}

/* A node may add holders while it has one. Once it has none, older claims have priority, and so
 * does an offline expansion, which a series of holders would otherwise starve. */
static struct claim_blocker check_queue(const struct core *core, const struct claim *claim,
                                        const struct volume *volume)
{
    const struct attachment *local = attachment_find(volume, claim->node);
    if (!local || local->holder_count)
        return no_blocker;
    if (volume->record->expand_bytes && disk_is_expanded_offline(core, volume) &&
        volume->attachments.count == 1 &&
        controller_is_ready(core, volume->record->spec->plugin, nullptr))
        return BLOCKER(
            TRANSIENT, volume,
            "%s must be detached from %s first, since its driver expands disks only offline",
            volume_get_name(volume), node_get_name(claim->node));
    vector_each (struct claim, other, &volume->claims) {
        if (other == claim)
            break;
        if (other->blocking_volume == volume && other->node != claim->node)
            return BLOCKER(IN_USE, volume, "%s on %s requested %s first", other->record->holder,
                           node_get_name(other->node), volume_get_name(volume));
    }
    return no_blocker;
}

static struct claim_blocker check_eligibility(const struct core *core, const struct claim *claim,
                                              size_t index)
{
    const struct volume *volume = claim->volumes.items[index];
    struct claim_blocker blocker = check_volume_state(core, volume);
    cleanup_free char *reason = nullptr;
    if (blocker.kind || node_is_eligible_for_volume(core, volume, claim->node, &reason))
        return blocker;
    return BLOCKER(NODE_INELIGIBLE, volume, "%s cannot use %s: %s", node_get_name(claim->node),
                   volume_get_name(volume), reason);
}

static bool is_consistent_with_earlier_uses(const struct claim *claim, size_t index,
                                            const VolumeUse *use)
{
    for (size_t i = 0; i < index; i++) {
        VolumeUse earlier;
        if (claim->volumes.items[i] == claim->volumes.items[index] &&
            capability_resolve(claim, i, &earlier, nullptr) &&
            !message_equal(earlier.capability, use->capability))
            return false;
    }
    return true;
}

static struct claim_blocker check_conflicts(const struct core *core, const struct claim *claim,
                                            size_t index)
{
    const struct volume *volume = claim->volumes.items[index];
    struct claim_blocker blocker = { BLOCKER_PERMANENT, volume, nullptr };
    VolumeUse use;
    if (!capability_resolve(claim, index, &use, &blocker.text))
        return blocker;
    if (!is_consistent_with_earlier_uses(claim, index, &use))
        return BLOCKER(PERMANENT, volume, "%s is requested in two different modes",
                       volume_get_name(volume));
    blocker = check_holders(claim, volume, &use);
    if (!blocker.kind)
        blocker = check_attachments(core, claim, volume, &use);
    return blocker.kind ? blocker : check_queue(core, claim, volume);
}

static size_t count_required_slots(const struct claim *claim, const char *plugin)
{
    cleanup_vector struct vector volumes = {};
    vector_each (struct volume, volume, &claim->volumes) {
        if (!string_equal(volume->record->spec->plugin, plugin) ||
            attachment_find(volume, claim->node))
            continue;
        vector_remove(&volumes, volume);
        vector_append(&volumes, volume);
    }
    return volumes.count;
}

static struct claim_blocker check_slots(const struct core *, const struct claim *claim,
                                        size_t index)
{
    const struct volume *volume = claim->volumes.items[index];
    const Plugin *plugin = node_find_plugin(claim->node, volume->record->spec->plugin);
    /* A leftover mount that a reconnecting node reported was never checked for a slot. */
    const struct attachment *local = attachment_find(volume, claim->node);
    if (plugin->max_volumes <= 0 ||
        (local && (local->holder_count || local->record->attached != STEP_STATE__ABSENT)))
        return no_blocker;
    size_t required_count = count_required_slots(claim, plugin->id);
    if (node_has_free_slots(claim->node, plugin, required_count))
        return no_blocker;
    if (required_count > (size_t)plugin->max_volumes)
        return BLOCKER(PERMANENT, volume,
                       "it needs more attach slots than the %zu that the plugin %s allows on %s",
                       (size_t)plugin->max_volumes, plugin->id, node_get_name(claim->node));
    return BLOCKER(NO_SLOT, volume, "waiting for an attach slot: the plugin %s allows %zu on %s",
                   plugin->id, (size_t)plugin->max_volumes, node_get_name(claim->node));
}

static struct claim_blocker check_predecessor(const struct core *core, const struct claim *claim)
{
    if (claim->record->work && core_is_recovering(core))
        return BLOCKER(TRANSIENT, nullptr, "the task may have been moved before " RECOVERY_ADVICE);
    const struct claim *before = map_get(&core->claims, claim->record->after);
    if (!before)
        return no_blocker;
    if (before->volumes.count)
        return describe_holder(before->volumes.items[0], before);
    cleanup_free char *node_reason = nullptr;
    node_is_responsive(before->node, &node_reason);
    return BLOCKER(TRANSIENT, nullptr, "waiting for its old task on %s to stop%s%s",
                   node_get_name(before->node), node_reason ? ", but " : "",
                   string_or_default(node_reason, ""));
}

/* A grant saves the claim and all its volumes in one transaction. */
static struct claim_blocker check_transaction_size(const struct claim *claim)
{
    size_t bytes = protobuf_c_message_get_packed_size(&claim->record->base);
    vector_each (const struct volume, volume, &claim->volumes)
        bytes += protobuf_c_message_get_packed_size(&volume->record->base);
    if (bytes <= TRANSACTION_MAX_BYTES)
        return no_blocker;
    return BLOCKER(PERMANENT, nullptr,
                   "its volumes' records are over the limit of %s together: hold fewer at once",
                   size_format(TRANSACTION_MAX_BYTES).text);
}

struct claim_blocker claim_find_blocker(const struct core *core, const struct claim *claim)
{
    static struct claim_blocker (*const checks[])(const struct core *, const struct claim *,
                                                  size_t) = {
        check_eligibility,
        check_conflicts,
        check_slots,
    };
    cleanup_free char *reason = nullptr;
    if (!node_is_schedulable(claim->node, &reason))
        return BLOCKER(TRANSIENT, nullptr, "waiting for %s: %s", node_get_name(claim->node),
                       reason);
    struct claim_blocker blocker = check_predecessor(core, claim);
    for (size_t check = 0; check < ARRAY_SIZE(checks); check++)
        for (size_t i = 0; i < claim->volumes.count && !blocker.kind; i++)
            blocker = checks[check](core, claim, i);
    return blocker.kind ? blocker : check_transaction_size(claim);
}
