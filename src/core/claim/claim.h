/* Granting claims. */
#pragma once
#include "core/state/state.h"

/* What prevents a claim's grant. */
struct claim_blocker {
    enum {
        BLOCKER_NONE,
        BLOCKER_TRANSIENT,
        BLOCKER_IN_USE,          /* another holder or node has the volume */
        BLOCKER_NO_SLOT,         /* the node has no attach slot for the volume's plugin */
        BLOCKER_NODE_INELIGIBLE, /* the node cannot use the volume */
        BLOCKER_PERMANENT,       /* waiting will not help */
    } kind;
    const struct volume *volume;
    char *text; /* the caller frees it */
};

/* ---- blocker.c ---- */
struct claim_blocker claim_find_blocker(const struct core *core, const struct claim *claim);

/* ---- reconcile.c ---- */
void claim_reconcile(struct core *core, void *object);
