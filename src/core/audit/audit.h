/* The periodic comparison of a driver's view with berth's records. */
#pragma once
#include "core/state/state.h"

/* ---- audit.c ---- */
void audit_reconcile(struct core *core, void *object);

/* ---- drift.c ---- */
/* Compares `disk` with `volume`, if no step of it has ended since status index `index`. The first
 * difference only sets drift_unconfirmed; a later read that confirms it starts the repair. */
void drift_compare_disk(struct core *core, struct volume *volume, const Disk *disk, uint64_t index);
