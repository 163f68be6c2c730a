/* Predicates on snapshots. */
#include "core/state/state.h"

bool snapshot_has_driver_handle(const Snapshot *record)
{
    return !string_is_empty(record->members[0]->handle);
}

bool step_is_snapshot_create(Step step)
{
    return step == STEP__SNAPSHOT || step == STEP__GROUP_SNAPSHOT;
}

Step snapshot_get_next_step(const struct snapshot *snapshot)
{
    const Snapshot *record = snapshot->record;
    bool group = record->n_members > 1;
    Step create_step = group ? STEP__GROUP_SNAPSHOT : STEP__SNAPSHOT;
    switch (record->state) {
    case SNAPSHOT__STATE__CREATING:
    case SNAPSHOT__STATE__PENDING:
        return create_step;
    case SNAPSHOT__STATE__DELETING:
        /* A create that may still be running would recreate the snapshot. */
        if (step_is_snapshot_create(record->pending_step) ||
            (record->in_doubt && !snapshot_has_driver_handle(record)))
            return create_step;
        if (snapshot_has_driver_handle(record))
            return group ? STEP__DELETE_GROUP_SNAPSHOT : STEP__DELETE_SNAPSHOT;
        return STEP__NO_STEP;
    default:
        return STEP__NO_STEP;
    }
}

bool snapshot_needs_sources(const struct snapshot *snapshot)
{
    return step_is_snapshot_create(snapshot_get_next_step(snapshot)) ||
           (snapshot->attempt.call && step_is_snapshot_create(snapshot->attempt.step));
}

bool snapshot_needs_call_slots(const struct snapshot *snapshot)
{
    return step_is_snapshot_create(snapshot_get_next_step(snapshot)) &&
           !snapshot_has_driver_handle(snapshot->record);
}
