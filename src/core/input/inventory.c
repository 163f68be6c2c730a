/* Corrects the records to an agent's full report. This one comparison repairs what a broken
 * connection, a crash or a rollback lost. */
#include "core/input/input.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

static void apply_mount_reports(struct core *core, struct node *node, const Hello *hello)
{
    list_each (struct attachment, attachment, &node->attachments, node_link) {
        attachment->is_reported_ready = attachment->has_unknown_call = false;
        attachment_reconcile(core, attachment);
        object_enqueue(core, &attachment->volume->object);
        transaction_split_if_full(core);
    }
    alias_update_unknown_mounts(core, node, hello);
    struct map ready = {};
    repeated_each (MountReport, mount, hello, mounts) {
        struct volume *volume =
            map_get(&core->volumes, mount->volume_id)
                ?: alias_find_adopted_volume(core, alias_find_mount(node, mount->volume_id));
        mount_report_apply(core, node, volume, mount, hello->generation < node->record->generation);
        if (mount->ready && string_equal(mount->boot_id, node->record->host->boot_id))
            map_put(&ready, mount->volume_id, mount);
        transaction_split_if_full(core);
    }
    list_each (struct attachment, attachment, &node->attachments, node_link) {
        Attachment *record = attachment->record;
        if (record->mounted != STEP_STATE__PRESENT ||
            map_get(&ready, attachment->volume->record->id))
            continue;
        record->mounted = STEP_STATE__UNCERTAIN;
        if (record->attached == STEP_STATE__PRESENT)
            record->attached = STEP_STATE__UNCERTAIN;
        volume_mark_changed(core, attachment->volume);
        transaction_split_if_full(core);
    }
    map_done(&ready);
}

static void apply_holder_report(struct core *core, struct node *node,
                                const HolderReport *holder_report)
{
    Report report = REPORT__INIT;
    if (holder_report->report)
        report = *holder_report->report;
    report.claim_id = holder_report->claim->id;
    if (holder_report->ended) {
        claim_handle_release(core, node, &report);
        return;
    }
    /* After a rollback, a stored grant may have ended, so the claim is queued again. */
    struct claim *claim = map_get(&core->claims, holder_report->claim->id);
    /* A journal that was rolled back lists holders that have ended. */
    if (holder_report->unverified && !claim && !node->record->unreported) {
        claim_send_update(core, node, TO_AGENT__BODY_REVOKE, holder_report->claim->id,
                          "the holder had ended before the agent restarted", ERROR_NONE);
        return;
    }
    /* The agent needs the spec of a task that its journal lacks, even to stop it. */
    if (claim && claim->node == node && claim->record->work && claim->record->revoked &&
        holder_report->claim->granted && !holder_report->claim->work)
        claim_send_grant(core, claim);
    if (claim && claim->node == node && node->record->unreported && claim->record->granted &&
        !holder_report->claim->granted)
        claim_remove(core, claim);
    claim_handle_request(core, node, holder_report->claim);
    claim = map_get(&core->claims, holder_report->claim->id);
    if (claim && claim->node == node && holder_report->report)
        allocation_handle_report(core, claim, &report);
}

/* The agent owns holders, so an unreported one has ended. The leader owns tasks, so an unreported
 * one is sent again, unless its record predates a rollback. */
static void handle_unreported_claim(struct core *core, struct claim *claim)
{
    if (!claim->record->work || claim->node->record->unreported || claim->record->n_unknown_uses) {
        claim_remove(core, claim);
        return;
    }
    Report report = REPORT__INIT;
    if (!claim->agent_notified && claim->record->granted)
        allocation_handle_report(core, claim, &report);
    claim->agent_notified = false;
    object_enqueue(core, &claim->object);
}

void inventory_apply(struct core *core, struct node *node, const Hello *hello)
{
    list_each (struct claim, claim, &node->claims, node_link)
        if (claim->record->generation < node->record->generation)
            claim_remove(core, claim);
    apply_mount_reports(core, node, hello);

    struct map listed = {};
    repeated_each (HolderReport, holder_report, hello, holder_reports) {
        if (!holder_report->claim)
            continue;
        apply_holder_report(core, node, holder_report);
        map_put(&listed, holder_report->claim->id, holder_report);
        transaction_split_if_full(core);
    }
    list_each (struct claim, claim, &node->claims, node_link) {
        if (!map_get(&listed, claim->record->id))
            handle_unreported_claim(core, claim);
        transaction_split_if_full(core);
    }
    map_done(&listed);
    node_mark_reported(core, node);
}
