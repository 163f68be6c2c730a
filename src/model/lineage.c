#include "model/lineage.h"

#include "model/message.h"

#include <sys/param.h>

/* An epoch counts milliseconds, and no store makes this many commits in one. */
static constexpr uint64_t REVISIONS_PER_EPOCH = 1 << 12;
static constexpr size_t GAPS_MAX = 256;

bool lineage_is_revision_lost(const Cluster *cluster, uint64_t latest_revision, uint64_t revision)
{
    repeated_each (const RevisionGap, gap, cluster, gaps)
        if (gap->after < revision && revision < gap->before)
            return true;
    return revision > latest_revision;
}

uint64_t lineage_begin_term(Cluster *cluster, uint64_t loaded_revision, uint64_t witnessed_revision)
{
    uint64_t first_revision =
        MAX(cluster->epoch * REVISIONS_PER_EPOCH, MAX(loaded_revision, witnessed_revision) + 1);
    cluster->restored |= lineage_is_revision_lost(cluster, loaded_revision, witnessed_revision);
    if (cluster->restored) {
        repeated_clear(cluster, gaps); /* one recovery covers all that was lost before it */
        return first_revision;
    }
    if (cluster->n_gaps == GAPS_MAX)
        repeated_remove(cluster, gaps, cluster->gaps[0]);
    RevisionGap *gap = repeated_add(cluster, gaps, MESSAGE_NEW(revision_gap));
    gap->after = loaded_revision;
    gap->before = first_revision;
    return first_revision;
}

void lineage_record_rollback(Cluster *cluster, uint64_t lost_revision)
{
    cluster->restored = true;
    cluster->epoch = MAX(cluster->epoch, lost_revision / REVISIONS_PER_EPOCH);
}
