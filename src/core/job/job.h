/* Jobs: one allocation for each of a group's count, and for each allocation a claim that carries
 * its tasks to a node. */
#pragma once
#include "core/state/state.h"

/* ---- reconcile.c ---- */
void job_reconcile(struct core *core, void *object);

/* ---- placement.c ---- */
/* Creates a claim for a copy of `work` on the best node, to be granted after `before` (may be
 * nullptr). Returns nullptr, with allocation->placement_failure set, if no node is eligible. */
struct claim *allocation_place(struct core *core, struct allocation *allocation,
                               const AllocationSpec *work, const struct claim *before);
