/* API messages for volumes, attachments, holders and snapshots. */
#include "base/string_util.h"
#include "core/query.h"
#include "server/api/call.h"
#include "server/api/views.h"

const char *view_get_volume_phase(const struct volume *volume)
{
    static const char *const states[] = {
        [VOLUME__STATE__CREATING] = "creating",
        [VOLUME__STATE__VALIDATING] = "validating",
        [VOLUME__STATE__FAILED] = "failed",
        [VOLUME__STATE__DELETING] = "deleting",
    };
    const Volume *record = volume->record;
    if (record->state != VOLUME__STATE__READY)
        return states[record->state];
    if (record->draining && volume->attachments.count)
        return "draining";
    if (record->paused || record->draining)
        return "paused";
    if (volume->attachments.count)
        return "in-use";
    return volume->condition ? "unhealthy" : "available";
}

const Health *view_get_volume_health(const struct volume *volume)
{
    const Health *fullest = nullptr;
    vector_each (const struct attachment, attachment, &volume->attachments) {
        const Health *health = attachment->health;
        if (health && health->total_bytes && (!fullest || health->used_bytes > fullest->used_bytes))
            fullest = health;
    }
    return fullest;
}

const char *view_get_volume_condition(const struct volume *volume)
{
    vector_each (const struct attachment, attachment, &volume->attachments)
        if (attachment->health && *attachment->health->condition)
            return attachment->health->condition;
    return volume->condition;
}

static Usage *describe_usage(const Health *health)
{
    if (!health || !health->total_bytes)
        return nullptr;
    Usage *usage = MESSAGE_NEW(usage);
    usage->total_bytes = health->total_bytes;
    usage->used_bytes = health->used_bytes;
    usage->total_inodes = health->total_inodes;
    usage->used_inodes = health->used_inodes;
    return usage;
}

AttachmentStatus *view_describe_attachment(const struct core *core,
                                           const struct attachment *attachment)
{
    const VolumeSpec *spec = attachment->volume->record->spec;
    AttachmentStatus *status = MESSAGE_NEW(attachment_status);
    field_set(&status->namespace_, spec->namespace_);
    field_set(&status->volume, spec->name);
    field_set(&status->node, attachment->record->node);
    field_set(&status->phase, attachment_get_phase(attachment));
    field_take(&status->waiting, attachment_get_wait_reason(core, attachment));
    status->capability = message_copy(attachment->record->capability);
    status->usage = describe_usage(attachment->health);
    if (attachment->health)
        field_set(&status->condition, attachment->health->condition);
    return status;
}

HolderStatus *view_describe_holder(const struct core *core, const struct claim *claim,
                                   const struct volume *volume)
{
    const Claim *record = claim->record;
    HolderStatus *status = MESSAGE_NEW(holder_status);
    field_set(&status->id, record->id);
    field_set(&status->holder, record->holder);
    field_set(&status->node, record->node);
    field_take(&status->waiting, claim_get_wait_reason(core, claim));
    status->kind = record->kind;
    status->granted = record->granted;
    status->created_ms = record->created_ms;
    repeated_each (const VolumeUse, use, record, uses) {
        if (volume && string_equal(use->volume_id, volume->record->id)) {
            status->read_only = use->read_only;
            field_set(&status->path, use->path);
        }
    }
    return status;
}

void *view_describe_snapshot(const struct api_call *call, const void *object)
{
    const struct snapshot *snapshot = object;
    const Snapshot *record = snapshot->record;
    SnapshotStatus *status = MESSAGE_NEW(snapshot_status);
    field_set(&status->namespace_, record->namespace_);
    field_set(&status->name, record->name);
    field_set(&status->plugin, record->plugin);
    field_set(&status->error, record->error);
    field_take(&status->waiting, snapshot_get_wait_reason(call->core, snapshot));
    status->state = record->state;
    status->created_ms = record->created_ms;
    status->scheduled = record->scheduled;
    status->index = snapshot->object.index;
    repeated_each (const SnapshotMember, member, record, members) {
        SnapshotPart *part = repeated_add(status, members, MESSAGE_NEW(snapshot_part));
        field_set(&part->volume, member->volume);
        field_set(&part->handle, member->handle);
        part->size_bytes = member->size_bytes;
    }
    return status;
}

void *view_summarize_volume(const struct api_call *call, const void *object)
{
    const struct volume *volume = object;
    const Volume *record = volume->record;
    VolumeSummary *summary = MESSAGE_NEW(volume_summary);
    field_set(&summary->namespace_, record->spec->namespace_);
    field_set(&summary->name, record->spec->name);
    field_set(&summary->plugin, record->spec->plugin);
    field_set(&summary->phase, view_get_volume_phase(volume));
    field_set(&summary->condition, view_get_volume_condition(volume));
    field_take(&summary->waiting, volume_get_wait_reason(call->core, volume));
    summary->state = record->state;
    summary->capacity_bytes = record->capacity_bytes;
    summary->usage = describe_usage(view_get_volume_health(volume));
    repeated_each (const Attachment, attachment, record, attachments)
        repeated_add(summary, nodes, xstrdup(attachment->node));
    return summary;
}

/* VolumeStatus starts with the fields of VolumeSummary, so it can be unpacked from a summary. */
static VolumeStatus *create_status_from_summary(const struct api_call *call,
                                                const struct volume *volume)
{
    cleanup_message VolumeSummary *summary = view_summarize_volume(call, volume);
    ProtobufCBinaryData packed = message_pack(summary);
    cleanup_free uint8_t *data = packed.data;
    return message_unpack(&volume_status__descriptor, data, packed.len);
}

static void add_rejection_reasons(const struct core *core, const struct volume *volume,
                                  VolumeStatus *status)
{
    map_each (const struct node, node, core_get_objects(core, KIND_NODE)) {
        char *reason = volume_get_rejection_reason(core, volume, node);
        if (!reason)
            continue;
        Objection *objection = repeated_add(status, ruled_out, MESSAGE_NEW(objection));
        field_set(&objection->node, node_get_name(node));
        field_take(&objection->reason, reason);
    }
}

void *view_describe_volume(const struct api_call *call, const void *object)
{
    const struct volume *volume = object;
    const Volume *record = volume->record;
    VolumeStatus *status = create_status_from_summary(call, volume);
    field_set(&status->id, record->id);
    field_set(&status->driver, record->driver);
    field_set(&status->handle, record->handle);
    field_set(&status->error, record->error);
    field_set(&status->finding, volume->drift_text);
    status->created_ms = record->created_ms;
    status->index = volume->object.index;
    status->spec = message_copy(record->spec);
    repeated_set(status, topology, record, topology);
    repeated_set(status, mutable_parameters, record, mutable_parameters);
    vector_each (const struct attachment, attachment, &volume->attachments)
        repeated_add(status, attachments, view_describe_attachment(call->core, attachment));
    vector_each (const struct claim, claim, &volume->claims)
        repeated_add(status, holders, view_describe_holder(call->core, claim, volume));
    vector_each (const struct snapshot, snapshot, &volume->snapshots)
        repeated_add(status, snapshots, view_describe_snapshot(call, snapshot));
    add_rejection_reasons(call->core, volume, status);
    timeline_get_history(call->api, "volume", status->namespace_, status->name, &status->n_history,
                         &status->history);
    return status;
}
