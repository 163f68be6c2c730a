/* Scheduled snapshots and their retention. */
#include "core/object/object.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

#include <stdio.h>
#include <time.h>

static constexpr uint64_t SCHEDULE_RETRY_MS = 1000;

static int create_scheduled_snapshot(struct core *core, const struct volume *volume,
                                     struct error *err)
{
    const VolumeSpec *spec = volume->record->spec;
    char stamp[sizeof "20270102-150405"], name[NAME_MAX_BYTES + 1];
    struct tm utc;
    time_t seconds = (time_t)(core->wall_ms / 1000);
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", gmtime_r(&seconds, &utc));
    snprintf(name, sizeof name, "%.*s-%s", (int)(NAME_MAX_BYTES - sizeof stamp), spec->name, stamp);

    SnapshotMember member = SNAPSHOT_MEMBER__INIT, *members[] = { &member };
    member.volume = spec->name;
    Snapshot request = SNAPSHOT__INIT;
    request.namespace_ = spec->namespace_;
    request.name = name;
    request.n_members = 1;
    request.members = members;
    return snapshot_create_record(core, &request, true, err);
}

/* Only ready snapshots count towards `keep`, so failures never displace a good one. One whose
 * delete was refused is left to the user. Returns the newest scheduled snapshot, or nullptr. */
static const struct snapshot *prune_snapshots(struct core *core, const struct volume *volume)
{
    const struct snapshot *newest = nullptr;
    size_t ready = 0;
    for (size_t i = volume->snapshots.count; i-- > 0;) {
        struct snapshot *snapshot = volume->snapshots.items[i];
        const Snapshot *record = snapshot->record;
        if (!record->scheduled)
            continue;
        bool is_expired =
            record->state == SNAPSHOT__STATE__READY
                ? ++ready > volume->record->spec->snapshots->keep && string_is_empty(record->error)
                : record->state == SNAPSHOT__STATE__FAILED && newest && !record->in_doubt;
        struct error ignored;
        if (is_expired && !core_is_recovering(core) &&
            snapshot_delete(core, snapshot, &ignored) == 0)
            transaction_split_if_full(core);
        newest = newest ? newest : snapshot;
    }
    return newest;
}

void snapshot_schedule_reconcile(struct core *core, struct volume *volume)
{
    const SnapshotSchedule *schedule = volume->record->spec->snapshots;
    if (!schedule || volume->record->state != VOLUME__STATE__READY)
        return;
    const struct snapshot *newest = prune_snapshots(core, volume);
    if (newest && snapshot_needs_sources(newest))
        return;
    uint64_t last_ms = newest ? newest->record->created_ms : volume->record->created_ms;
    uint64_t wait_ms = last_ms + schedule->every_ms - core->wall_ms;
    struct error ignored;
    if (core->wall_ms >= last_ms + schedule->every_ms)
        wait_ms = create_scheduled_snapshot(core, volume, &ignored) < 0 ? SCHEDULE_RETRY_MS
                                                                        : schedule->every_ms;
    object_arm_timer(core, &volume->object, core->now_ms + wait_ms);
}
