/* Recovery from a rollback of the store, caused by a restore or by damage. Holders keep running.
 * Until an operator ends the recovery, no disk is created or deleted and no task is placed, since
 * the stored names, protections and jobs may be outdated. */
#pragma once
#include "core/state/state.h"

/* ---- recovery.c ---- */
/* With `is_rolled_back`, discards every intent that is now unsafe, and requires a report from each
 * node. */
void recovery_start_term(struct core *core, bool is_rolled_back);
/* Allows a new leader to call controllers: a node has connected, and knows of no lost revision. */
void recovery_confirm_store(struct core *core);
/* Called by the failure detector. */
void recovery_check_deadlines(struct core *core);

/* ---- verification.c ---- */
/* Delays the listings until lost calls have timed out. Each leader restarts the delay. */
void verification_start_delay(struct core *core);
void verification_require_listings(struct core *core, struct volume *volume);
/* Quarantines `volume` until a listing shows where its disk is attached. */
void volume_mark_unverified(struct core *core, struct volume *volume);
/* A disk that is adopted during a recovery is unverified, like the stored volumes. */
void verification_handle_adoption(struct core *core, struct volume *volume);
/* A read returned the volume's disk. `compared` is false if a step overlapped the read. */
void verification_handle_listed_volume(struct core *core, struct volume *volume, bool was_compared);
/* Call after a complete listing (`listed`), or after the controller's status changed. */
void verification_handle_controller(struct core *core, struct controller *controller, bool listed);
void verification_reconcile_volume(struct core *core, struct volume *volume);

/* ---- alias.c ---- */
/* Replaces the node's unknown mounts with those in `hello`. */
void alias_update_unknown_mounts(struct core *core, struct node *node, const Hello *hello);
/* Moves a running holder's uses of unknown mounts to its unknown_uses. */
void alias_move_unknown_uses(const struct node *node, Claim *record);
/* Call once the node has unmounted the attachment's alias, if it has one. */
void alias_remove(struct core *core, struct attachment *attachment);

/* ---- roster.c ---- */
/* Sends the roster to each witness, if it has changed. */
void roster_publish(struct core *core);
/* Applies what `roster`, which `reporter` sent and which may be nullptr, adds to the records. */
void roster_merge(struct core *core, const struct node *reporter, const Roster *roster);
