/* Selects the capability that a holder gets. */
#include "core/policy/policy.h"
#include "model/access.h"

static Capability **find_widest_capability(const VolumeSpec *spec, AttachmentMode mode,
                                           AccessMode requested)
{
    Capability **best = nullptr;
    for (Capability **at = spec->capabilities; at < spec->capabilities + spec->n_capabilities; at++)
        if ((!mode || (*at)->attachment_mode == mode) &&
            (!requested || access_mode_includes((*at)->access_mode, requested)) &&
            (!best ||
             access_mode_get_rank((*at)->access_mode) > access_mode_get_rank((*best)->access_mode)))
            best = at;
    return best;
}

Capability **volume_get_default_capability(const struct volume *volume, AttachmentMode mode)
{
    const VolumeSpec *spec = volume->record->spec;
    Capability **best = mode ? find_widest_capability(spec, mode, ACCESS_MODE__NO_MODE) : nullptr;
    if (best)
        return best;
    best = find_widest_capability(spec, ATTACHMENT_MODE__ANY, ACCESS_MODE__NO_MODE);
    Capability **file_system =
        find_widest_capability(spec, ATTACHMENT_MODE__FILE_SYSTEM, ACCESS_MODE__NO_MODE);
    return file_system && access_mode_is_writable((*file_system)->access_mode) >=
                              access_mode_is_writable((*best)->access_mode)
               ? file_system
               : best;
}

/* Returns the capability of a held mount, on any node, that satisfies `use`; or nullptr. */
static Capability *find_shared_capability(const struct volume *volume, const VolumeUse *use,
                                          AttachmentMode mode, AccessMode requested)
{
    vector_each (struct attachment, attachment, &volume->attachments) {
        Capability *capability = attachment->record->capability;
        bool reads = use->read_only || (requested && !access_mode_is_writable(requested));
        if (attachment->holder_count && capability->attachment_mode == mode &&
            (requested ? access_mode_includes(capability->access_mode, requested) : true) &&
            (reads || access_mode_is_writable(capability->access_mode)))
            return capability;
    }
    return nullptr;
}

bool capability_resolve(const struct claim *claim, size_t index, VolumeUse *ret, char **ret_reason)
{
    const struct volume *volume = claim->volumes.items[index];
    const VolumeUse *use = claim->record->uses[index];
    const VolumeSpec *spec = volume->record->spec;
    AccessMode requested = use->capability ? use->capability->access_mode : ACCESS_MODE__NO_MODE;
    AttachmentMode mode = use->capability ? use->capability->attachment_mode : ATTACHMENT_MODE__ANY;
    if (!mode)
        mode = (*volume_get_default_capability(volume, volume->record->used_as))->attachment_mode;

    Capability **offered = find_widest_capability(spec, mode, requested);
    if (!offered)
        return FAIL_WITH_REASON(ret_reason, "the volume %s has no capability for %s%s%s",
                                spec->name, requested ? ENUM_NAME(access_mode, requested) : "",
                                requested ? " " : "", ENUM_NAME(attachment_mode, mode));
    /* A container engine always requests a file system, so the user has not agreed to
     * formatting. */
    if (claim->record->kind == CLAIM__KIND__CONTAINER && mode == ATTACHMENT_MODE__FILE_SYSTEM &&
        volume->record->used_as == ATTACHMENT_MODE__BLOCK_DEVICE)
        return FAIL_WITH_REASON(ret_reason, "the volume %s holds raw block data, not a file system",
                                spec->name);

    Capability *joined = find_shared_capability(volume, use, mode, requested);
    *ret = *use;
    ret->capability = joined ? joined : *offered;
    ret->limit = requested;
    ret->read_only |= !access_mode_is_writable(ret->capability->access_mode) ||
                      !access_mode_is_writable(requested);
    return true;
}
