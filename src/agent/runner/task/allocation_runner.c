#include "agent/runner/task/allocation_runner.h"

#include "agent/runner/task/disk_transfer.h"
#include "agent/runner/task/file_job.h"
#include "agent/runner/task/ports.h"
#include "agent/runner/task/setup.h"
#include "agent/runner/task/task.h"
#include "base/clock.h"
#include "model/message.h"

#include <event2/event.h>

static constexpr uint64_t UNBIND_RETRY_MS = 1000;

static int create_setup(struct file_job *job, struct error *err)
{
    return setup_create(&job->directories, job->message, err);
}

static int remove_setup(struct file_job *job, struct error *err)
{
    return setup_remove(&job->directories, job->message, err);
}

/* Ignores the error: a full disk must not prevent a start or a stop. */
static void on_report_committed(void *context, const struct error *)
{
    file_job_submit(context);
}

static void publish_report(struct allocation_runner *allocation)
{
    if (message_equal(allocation->report, allocation->published_report))
        return;
    field_set_message(&allocation->published_report, allocation->report);
    agent_core_report_task(agent_begin_core_input(allocation->runner->agent), allocation->report);
}

/* Commits the report first, so that a restarted agent knows the ports or the final state. */
static void start_file_job(struct allocation_runner *allocation, file_job_work_fn *work,
                           file_job_done_fn *done)
{
    allocation->file_job =
        file_job_new(&allocation->runner->directories, allocation->spec->allocation_id,
                     allocation->holder, work, done, allocation);
    publish_report(allocation);
    agent_await_commit(allocation->runner->agent, on_report_committed, allocation->file_job);
}

static void set_task_messages(struct allocation_runner *allocation, const char *message)
{
    repeated_each (TaskStatus, status, allocation->report, tasks)
        field_set(&status->message, message);
}

static void on_setup_removed(void *context, const struct file_job *, const struct error *err)
{
    struct allocation_runner *allocation = context;
    allocation->file_job = nullptr;
    if (err) {
        set_task_messages(allocation, err->text);
        publish_report(allocation);
        evtimer_add(allocation->reconcile_timer, TIMEVAL_MS(UNBIND_RETRY_MS));
        return;
    }
    struct task_runner_state *runner = allocation->runner;
    agent_core_handle_holder_stopped(agent_begin_core_input(runner->agent),
                                     allocation->holder->claim->id, nullptr);
    allocation_runner_free(allocation);
    disk_sender_start_waiting(runner);
}

static bool are_all_tasks_done(const struct allocation_runner *allocation)
{
    vector_each (struct task, task, &allocation->tasks)
        if (task->phase != TASK_DONE)
            return false;
    return true;
}

/* Requires that final_state is unset. Completed tasks of a batch job count as running. */
static Allocation__State evaluate_state(struct allocation_runner *allocation)
{
    bool all_running = true, any_failed = false;
    vector_each (struct task, task, &allocation->tasks) {
        all_running &= task->status->running || task->phase == TASK_DONE;
        any_failed |= task->has_failed;
    }
    if (any_failed)
        allocation->healthy_at_ms = 0;
    if (!all_running)
        return any_failed ? ALLOCATION__STATE__RESTARTING : allocation->report->state;
    uint64_t now_ms = clock_get_uptime_ms();
    if (!allocation->healthy_at_ms)
        allocation->healthy_at_ms = now_ms + allocation->spec->min_healthy_ms;
    if (now_ms >= allocation->healthy_at_ms)
        return ALLOCATION__STATE__HEALTHY;
    evtimer_add(allocation->reconcile_timer, TIMEVAL_MS(allocation->healthy_at_ms - now_ms));
    return ALLOCATION__STATE__RUNNING;
}

static void on_reconcile_timer(evutil_socket_t, short, void *context)
{
    struct allocation_runner *allocation = context;
    if (allocation->file_job)
        return;
    if (are_all_tasks_done(allocation)) {
        allocation->phase = ALLOCATION_RUNNER_UNBINDING;
        allocation->report->state = allocation->final_state ?: ALLOCATION__STATE__COMPLETE;
        start_file_job(allocation, remove_setup, on_setup_removed);
    } else if (allocation->phase == ALLOCATION_RUNNER_ACTIVE && !allocation->final_state) {
        allocation->report->state = evaluate_state(allocation);
    }
    publish_report(allocation);
}

static void schedule_reconcile(struct allocation_runner *allocation)
{
    event_active(allocation->reconcile_timer, EV_TIMEOUT, 0);
}

void allocation_runner_stop(struct allocation_runner *allocation, Allocation__State final_state)
{
    if (allocation->final_state || allocation->phase == ALLOCATION_RUNNER_UNBINDING)
        return;
    allocation->final_state = final_state;
    if (final_state == ALLOCATION__STATE__FAILED)
        allocation->report->state = final_state;
    if (allocation->phase == ALLOCATION_RUNNER_FETCHING)
        disk_receiver_cancel(allocation->runner, allocation->spec->allocation_id);
    vector_each (struct task, task, &allocation->tasks)
        task_stop(task);
}

static void fail_allocation(struct allocation_runner *allocation, const struct error *err)
{
    set_task_messages(allocation, err->text);
    allocation_runner_stop(allocation, ALLOCATION__STATE__FAILED);
}

/* Launches one allocation per loop iteration, so that many launches do not delay volume calls. */
void allocation_runner_launch_next(evutil_socket_t, short, void *context)
{
    struct task_runner_state *runner = context;
    struct allocation_runner *allocation =
        list_first(&runner->launch_queue, struct allocation_runner, launch_link);
    if (!allocation)
        return;
    list_remove(&allocation->launch_link);
    evtimer_add(runner->launch_timer, TIMEVAL_MS(0));
    vector_each (struct task, task, &allocation->tasks)
        if (task->phase == TASK_NEW)
            task_launch(task);
}

static void on_setup_created(void *context, const struct file_job *, const struct error *err)
{
    struct allocation_runner *allocation = context;
    allocation->file_job = nullptr;
    allocation->phase = ALLOCATION_RUNNER_ACTIVE;
    schedule_reconcile(allocation);
    if (err)
        fail_allocation(allocation, err);
    list_append(&allocation->runner->launch_queue, &allocation->launch_link);
    evtimer_add(allocation->runner->launch_timer, TIMEVAL_MS(0));
}

void allocation_runner_report_disk_wait(struct allocation_runner *allocation, const char *reason)
{
    set_task_messages(allocation, reason);
    publish_report(allocation);
}

void allocation_runner_handle_disk_ready(struct allocation_runner *allocation,
                                         const char *loss_reason)
{
    if (allocation->phase != ALLOCATION_RUNNER_FETCHING || allocation->final_state)
        return;
    set_task_messages(allocation, loss_reason);
    allocation->report->has_disk = true;
    allocation->report->disk_lost = loss_reason != nullptr;
    allocation->phase = ALLOCATION_RUNNER_BINDING;
    start_file_job(allocation, create_setup, on_setup_created);
}

static Report *create_initial_report(const Claim *claim)
{
    Report *report = MESSAGE_NEW(report);
    field_set(&report->claim_id, claim->id);
    report->state = ALLOCATION__STATE__STARTING;
    repeated_each (TaskSpec, spec, claim->work->group, tasks)
        field_set(&repeated_add(report, tasks, MESSAGE_NEW(task_status))->name, spec->name);
    return report;
}

static void on_task_failed(struct allocation_runner *allocation)
{
    allocation_runner_stop(allocation, ALLOCATION__STATE__FAILED);
}

static const struct task_callbacks task_callbacks = {
    .on_task_changed = schedule_reconcile,
    .on_task_failed = on_task_failed,
};

/* Takes ownership of `report`. */
static struct allocation_runner *create_runner(struct task_runner_state *runner,
                                               const Holder *holder, Report *report)
{
    struct allocation_runner *allocation = xcalloc(1, sizeof *allocation);
    allocation->runner = runner;
    allocation->holder = message_copy(holder);
    allocation->spec = allocation->holder->claim->work;
    allocation->report = report;
    allocation->ports = xcalloc(allocation->spec->group->n_ports + 1, sizeof *allocation->ports);
    allocation->reconcile_timer =
        evtimer_new(runner->directories.loop, on_reconcile_timer, allocation);
    for (size_t i = 0; i < report->n_tasks; i++) {
        const TaskSpec *spec = allocation->spec->group->tasks[i];
        const struct task_driver *driver =
            spec->driver == TASK_SPEC__DRIVER__RAW_EXEC ? &exec_driver : &container_driver;
        vector_append(&allocation->tasks,
                      task_new(allocation, spec, report->tasks[i], driver, &task_callbacks));
    }
    map_put(&runner->allocations, holder->claim->id, allocation);
    return allocation;
}

static void prepare_allocation(struct allocation_runner *allocation)
{
    struct error err;
    if (ports_assign(allocation, &err) < 0) {
        fail_allocation(allocation, &err);
    } else if (disk_receiver_start(allocation->runner, allocation->holder->claim)) {
        cleanup_free char *message =
            xasprintf("fetching its ephemeral disk from %s", allocation->spec->previous_node);
        allocation_runner_report_disk_wait(allocation, message);
    } else {
        disk_receiver_cancel(allocation->runner, allocation->spec->allocation_id);
        allocation_runner_handle_disk_ready(allocation, nullptr);
    }
}

void allocation_runner_start(struct task_runner_state *runner, const Holder *holder)
{
    prepare_allocation(create_runner(runner, holder, create_initial_report(holder->claim)));
}

void allocation_runner_adopt(struct task_runner_state *runner, const Holder *holder)
{
    const Report *last_report = holder->report;
    bool has_report = last_report && last_report->n_tasks == holder->claim->work->group->n_tasks;
    struct allocation_runner *allocation = create_runner(
        runner, holder,
        has_report ? message_copy(last_report) : create_initial_report(holder->claim));
    Allocation__State state = allocation->report->state;
    bool was_launched = state != ALLOCATION__STATE__STARTING;
    vector_each (struct task, task, &allocation->tasks)
        was_launched |= task_adopt(task);
    if (!was_launched) {
        prepare_allocation(allocation);
        return;
    }
    allocation->phase = ALLOCATION_RUNNER_ACTIVE;
    allocation->healthy_at_ms = state == ALLOCATION__STATE__HEALTHY;
    struct error err;
    if (ports_assign(allocation, &err) < 0)
        fail_allocation(allocation, &err);
    if (state >= ALLOCATION__STATE__FAILED)
        allocation_runner_stop(allocation, state);
    else if (holder->state == HOLDER__STATE__STOPPING)
        allocation_runner_stop(allocation, ALLOCATION__STATE__STOPPED);
    vector_each (struct task, task, &allocation->tasks)
        if (task->phase == TASK_NEW)
            task_relaunch(task);
}

void allocation_runner_free(struct allocation_runner *allocation)
{
    map_remove(&allocation->runner->allocations, allocation->holder->claim->id);
    list_remove(&allocation->launch_link);
    file_job_cancel(allocation->file_job);
    vector_each (struct task, task, &allocation->tasks)
        task_free(task);
    vector_done(&allocation->tasks);
    event_free(allocation->reconcile_timer);
    message_free(allocation->report);
    message_free(allocation->published_report);
    message_free(allocation->holder);
    free(allocation->ports);
    free(allocation);
}
