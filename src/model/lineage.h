/* Determines which revisions belong to a store's history. Each term numbers its commits from a base
 * derived from its epoch, which leaves a gap after the revision that it loaded. A node or revision
 * file that reports a revision in a gap, or above the latest, proves that the store was rolled
 * back. */
#pragma once
#include "proto/cluster.pb-c.h"

/* Returns true if `revision` was committed in a history that the store of `cluster` has lost. */
bool lineage_is_revision_lost(const Cluster *cluster, uint64_t latest_revision, uint64_t revision);

/* Records the gap of a term in `cluster->epoch` that loaded `loaded_revision`, and returns the
 * term's first revision, which is above `witnessed_revision`. Sets `cluster->restored` if
 * `witnessed_revision` is lost. */
uint64_t lineage_begin_term(Cluster *cluster, uint64_t loaded_revision,
                            uint64_t witnessed_revision);

/* Makes the next term start a recovery, and number its commits from above `lost_revision`. */
void lineage_record_rollback(Cluster *cluster, uint64_t lost_revision);
