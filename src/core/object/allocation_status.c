/* Updates an allocation from its claim and its agent's reports. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"

static constexpr uint64_t RETRY_FAILED_MS = 30000;

static void mark_allocation_changed(struct core *core, struct allocation *allocation)
{
    object_mark_dirty(core, &allocation->object);
    job_mark_changed(core, allocation->job);
}

void allocation_handle_grant(struct core *core, struct claim *claim)
{
    Allocation *record = claim->allocation->record;
    disk_migration_handle_grant(claim);
    field_set(&record->node, claim->record->node);
    record->state = ALLOCATION__STATE__STARTING;
    repeated_clear(record, tasks);
    mark_allocation_changed(core, claim->allocation);
}

static const char *get_exit_message(const Report *report)
{
    repeated_each (TaskStatus, task, report, tasks)
        if (!task->running && !string_is_empty(task->message))
            return task->message;
    return "its task ended";
}

static void record_task_failure(struct core *core, const struct claim *claim, const Report *report)
{
    struct allocation *allocation = claim->allocation;
    const AllocationSpec *work = claim->record->work;
    Job *job = allocation->job->record;
    cleanup_free char *text = xasprintf("%s[%u] failed on %s: %s", work->group->name, work->index,
                                        claim->record->node, get_exit_message(report));
    emit_warning_event(core, &allocation->job->object, claim->node, "%s", text);
    allocation->retry_ms = core->now_ms + RETRY_FAILED_MS;
    if (!work->update || work->version != job->version ||
        allocation->record->version == work->version || !string_is_empty(job->halted))
        return;
    field_set(&job->halted, text);
    object_mark_dirty(core, &allocation->job->object);
}

void allocation_handle_report(struct core *core, struct claim *claim, const Report *report)
{
    if (!claim->allocation || !claim->record->granted)
        return;
    Allocation *record = claim->allocation->record;
    const AllocationSpec *work = claim->record->work;
    Allocation__State state = report->state ? report->state : ALLOCATION__STATE__STARTING;
    if (state == ALLOCATION__STATE__RUNNING && !work->min_healthy_ms)
        state = ALLOCATION__STATE__HEALTHY;
    if (claim->record->revoked && state >= ALLOCATION__STATE__RESTARTING)
        state = ALLOCATION__STATE__STOPPED;
    disk_migration_handle_report(core, claim, report);

    Allocation next = *record;
    next.state = state;
    repeated_borrow(&next, tasks, report, tasks);
    if (message_equal(&next, record))
        return;
    if (state != record->state &&
        (state == ALLOCATION__STATE__RESTARTING || state == ALLOCATION__STATE__FAILED))
        record_task_failure(core, claim, report);
    else if (state != record->state)
        emit_info_event(core, &claim->allocation->job->object, claim->node, "%s[%u] is %s",
                        record->group, record->index, ENUM_NAME(allocation__state, state));
    if (state == ALLOCATION__STATE__HEALTHY || state == ALLOCATION__STATE__COMPLETE)
        record->version = work->version;
    record->state = state;
    repeated_set(record, tasks, report, tasks);
    mark_allocation_changed(core, claim->allocation);
}

void allocation_unlink_claim(struct core *core, struct allocation *allocation, struct claim *claim)
{
    Allocation *record = allocation->record;
    vector_remove(&allocation->claims, claim);
    bool replaced = false;
    vector_each (struct claim, other, &allocation->claims) {
        object_enqueue(core, &other->object);
        disk_migration_update_source(core, other);
        replaced |= other->record->granted;
    }
    if (!claim->record->granted || replaced || record->state == ALLOCATION__STATE__FAILED ||
        record->state == ALLOCATION__STATE__COMPLETE)
        return;
    record->state = ALLOCATION__STATE__PENDING;
    repeated_each (TaskStatus, task, record, tasks)
        task->running = false;
    mark_allocation_changed(core, allocation);
}
