/* Failure detection and fencing. */
#pragma once
#include "core/state/state.h"

/* ---- reconcile.c ---- */
void node_reconcile(struct core *core, void *object);

/* ---- failure_detector.c ---- */
void failure_detector_start(struct core *core);
/* Sends a heartbeat, and marks `node` unresponsive unless it responds within PROBE_MS. */
void failure_detector_probe_node(struct core *core, struct node *node);
void failure_detector_reconcile(struct core *core, void *);

/* ---- fence.c ---- */
/* Restarts or cancels a fence command that the previous leader left running. */
void fence_resume(struct core *core, struct node *node);
/* Inhibits fencing while most nodes are unresponsive, since the leader is then the likely fault. */
void fence_detect_majority_unresponsive(struct core *core);
/* Returns a static text that says why a lost node is not fenced now, or nullptr. */
const char *fence_get_inhibit_reason(const struct core *core, const struct node *node);
void fence_start_if_due(struct core *core, struct node *node);
