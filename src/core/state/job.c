/* Predicates on allocations and claims. */
#include "core/state/state.h"

const struct attachment *claim_find_pending_attachment(const struct claim *claim)
{
    const struct attachment *pending = nullptr;
    vector_each (struct volume, volume, &claim->volumes) {
        const struct attachment *attachment = attachment_find(volume, claim->node);
        if (!attachment_is_ready(attachment) && (!pending || attachment->attempt.is_final))
            pending = attachment;
    }
    return pending;
}

char *volume_request_format_name(const VolumeRequest *request, uint32_t index)
{
    return request->per_alloc ? xasprintf("%s[%u]", request->source, index)
                              : xstrdup(request->source);
}

const GroupSpec *allocation_get_group(const struct allocation *allocation)
{
    bool is_required = allocation->group && !allocation->job->record->stopped;
    return is_required ? allocation->group->spec : nullptr;
}

struct claim *allocation_get_claim(const struct allocation *allocation)
{
    return allocation->claims.count ? allocation->claims.items[0] : nullptr;
}

const struct attachment *allocation_find_unused_attachment(const struct core *core,
                                                           const struct allocation *allocation)
{
    const struct node *node = node_find(core, allocation->record->node);
    repeated_each (VolumeUse, use, allocation->record, uses) {
        const struct volume *volume = map_get(&core->volumes, use->volume_id);
        const struct attachment *attachment = volume ? attachment_find(volume, node) : nullptr;
        if (attachment && !attachment->holder_count)
            return attachment;
    }
    return nullptr;
}
