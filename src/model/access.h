/* What each access mode allows. berth enforces this itself, because drivers often do not. */
#pragma once
#include "proto/record.pb-c.h"

bool access_mode_is_writable(AccessMode mode);
bool access_mode_is_multi_node(AccessMode mode);
/* Returns true if `offered` allows everything that `requested` allows. */
bool access_mode_includes(AccessMode offered, AccessMode requested);
/* Ranks writable modes above read-only ones, and then by the number of holders allowed. */
int access_mode_get_rank(AccessMode mode);

/* Returns true if two holders can use one volume concurrently. Each use must have its mount's
 * capability. */
bool volume_uses_can_coexist(const VolumeUse *a, const VolumeUse *b, bool is_same_node);

/* The generation of a claim that an agent rebuilt from the kernel's state. */
constexpr uint64_t GENERATION_UNKNOWN = INT64_MAX;
