#include "model/access.h"

#include "base/memory.h"

struct access_mode_traits {
    int rank;
    bool is_writable, is_multi_node, is_multi_node_writable, is_single_holder;
};

static const struct access_mode_traits modes[] = {
    [ACCESS_MODE__NO_MODE] = { 0, true, true, true, false }, /* as a limit: unrestricted */
    [ACCESS_MODE__SINGLE_NODE_READER_ONLY] = { 1, false, false, false, false },
    [ACCESS_MODE__MULTI_NODE_READER_ONLY] = { 2, false, true, false, false },
    [ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER] = { 3, true, false, false, true },
    [ACCESS_MODE__SINGLE_NODE_WRITER] = { 4, true, false, false, false },
    [ACCESS_MODE__SINGLE_NODE_MULTI_WRITER] = { 5, true, false, false, false },
    [ACCESS_MODE__MULTI_NODE_SINGLE_WRITER] = { 6, true, true, false, false },
    [ACCESS_MODE__MULTI_NODE_MULTI_WRITER] = { 7, true, true, true, false },
};

/* An unknown value from a newer peer is treated as the most restrictive mode. */
static const struct access_mode_traits *get_traits(AccessMode mode)
{
    return &modes[(size_t)mode < ARRAY_SIZE(modes) ? mode : ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER];
}

bool access_mode_is_writable(AccessMode mode)
{
    return get_traits(mode)->is_writable;
}

bool access_mode_is_multi_node(AccessMode mode)
{
    return get_traits(mode)->is_multi_node;
}

int access_mode_get_rank(AccessMode mode)
{
    return get_traits(mode)->rank;
}

bool access_mode_includes(AccessMode offered, AccessMode requested)
{
    const struct access_mode_traits *available = get_traits(offered),
                                    *required = get_traits(requested);
    return available->is_writable >= required->is_writable &&
           available->is_multi_node >= required->is_multi_node &&
           available->is_multi_node_writable >= required->is_multi_node_writable;
}

static bool can_share_in_mode(AccessMode mode, bool is_same_node, bool both_write)
{
    const struct access_mode_traits *traits = get_traits(mode);
    if (is_same_node)
        return !traits->is_single_holder;
    return traits->is_multi_node && (!both_write || traits->is_multi_node_writable);
}

bool volume_uses_can_coexist(const VolumeUse *a, const VolumeUse *b, bool is_same_node)
{
    bool both_write = !a->read_only && !b->read_only;
    return can_share_in_mode(a->capability->access_mode, is_same_node, both_write) &&
           can_share_in_mode(b->capability->access_mode, is_same_node, both_write) &&
           can_share_in_mode(a->limit, is_same_node, both_write) &&
           can_share_in_mode(b->limit, is_same_node, both_write);
}
