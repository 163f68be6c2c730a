#include "agent/runner/task/task.h"

#include "agent/runner/task/ports.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/units.h"
#include "model/message.h"
#include "model/task_variables.h"

#include <event2/event.h>
#include <sys/param.h>

static constexpr uint64_t REAP_RETRY_MS = 1000;
static constexpr uint64_t REATTACH_DELAY_MS = 500;
static constexpr uint64_t CONFIRM_RETRY_MS = 500;
/* Keeps a task that fails immediately from saturating a CPU. */
static constexpr uint64_t MIN_RESTART_DELAY_MS = 100;

static void set_phase(struct task *task, enum task_phase phase)
{
    task->phase = phase;
    task->status->running &= phase == TASK_RUNNING;
    task->callbacks->on_task_changed(task->allocation);
}

/* Takes ownership of `text`. */
static void end_attempt(struct task *task, int status, char *text)
{
    task->status->exit_status = status;
    task->has_failed = status != 0 || !task->allocation->spec->batch;
    free(task->exit_description);
    task->exit_description = text;
    string_make_printable(text);
    field_set(&task->status->message, text);
    log_info("job %s: task %s %s", task->allocation->spec->job, task->raw_spec->name, text);
}

static char *get_shim_directory(const struct task *task)
{
    cleanup_free char *run_directory = directories_get_run_path(
        &task->allocation->runner->directories, task->allocation->holder->claim->id);
    return xasprintf("%s/%s.shim", run_directory, task->raw_spec->name);
}

char *task_get_disk_path(const struct task *task)
{
    return directories_get_allocation_path(&task->allocation->runner->directories,
                                           task->allocation->spec->allocation_id, "disk");
}

const char *task_get_boot_id(const struct allocation_runner *allocation)
{
    return agent_core_get_host(agent_begin_core_input(allocation->runner->agent))->boot_id;
}

static void start_reaping(struct task *task)
{
    task->driver->cancel(task);
    set_phase(task, TASK_REAPING);
    task->driver->reap(task);
}

static void on_shim_exit(void *context, const struct shim_exit *result)
{
    struct task *task = context;
    task->shim = nullptr;
    evtimer_del(task->timer);
    if (!task->allocation->final_state && task->driver->is_running_without_shim &&
        task->driver->is_running_without_shim(task)) {
        task->driver->cancel(task);
        evtimer_add(task->timer, TIMEVAL_MS(REATTACH_DELAY_MS));
        return;
    }
    end_attempt(task, result->status, xstrdup(result->text));
    start_reaping(task);
}

void task_stop_shim(struct task *task, uint64_t timeout_ms)
{
    if (task->shim)
        shim_stop(task->shim, 0, timeout_ms);
    else
        on_shim_exit(task, &(struct shim_exit){ -1, "ended without an exit status" });
}

static void on_shim_start(void *context)
{
    struct task *task = context;
    if (!task->allocation->final_state)
        task->driver->confirm(task);
}

void task_mark_running(struct task *task)
{
    task->status->running = true;
    task->callbacks->on_task_changed(task->allocation);
}

void task_retry_confirm(struct task *task, const struct error *err)
{
    log_warning("job %s: cannot tell whether task %s runs, retrying: %s",
                task->allocation->spec->job, task->raw_spec->name, err->text);
    evtimer_add(task->timer, TIMEVAL_MS(CONFIRM_RETRY_MS));
}

/* Returns false if `shim` is nullptr. */
static bool attach_shim(struct task *task, struct shim *shim)
{
    if (!shim)
        return false;
    task->shim = shim;
    task->was_spawned = true;
    shim_set_start_callback(shim, on_shim_start);
    set_phase(task, TASK_RUNNING);
    return true;
}

void task_abort(struct task *task, const struct error *err)
{
    end_attempt(task, -1, xasprintf("could not start: %s", err->text));
    start_reaping(task);
}

void task_spawn(struct task *task, struct shim_command command)
{
    const struct task_directories *directories = &task->allocation->runner->directories;
    const char *allocation_id = task->allocation->spec->allocation_id;
    cleanup_free char *directory = get_shim_directory(task);
    cleanup_free char *stdout_path =
        directories_get_log_path(directories, allocation_id, task->spec->name, false);
    cleanup_free char *stderr_path =
        directories_get_log_path(directories, allocation_id, task->spec->name, true);
    command.stdout_log = stdout_path;
    command.stderr_log = stderr_path;
    command.log_files = task->spec->log_files;
    command.log_file_mib = task->spec->log_file_mib;
    attach_shim(task, shim_start_async(directories->loop, directories->workers, directory, &command,
                                       on_shim_exit, task));
}

static int expand_variables(struct task *task, struct error *err)
{
    struct allocation_runner *allocation = task->allocation;
    if (!*allocation->address && ports_find_address(allocation->address, err) < 0)
        return -1;
    const char *disk = task->driver->disk_mount_path;
    cleanup_free char *task_root =
        disk ? xasprintf("%s/tasks/%s", disk, task->raw_spec->name) : nullptr;
    cleanup_free char *alloc_dir = xasprintf("%s/alloc", string_or_default(disk, ""));
    cleanup_free char *task_dir = xasprintf("%s/local", string_or_default(task_root, ""));
    cleanup_free char *secrets_dir = xasprintf("%s/secrets", string_or_default(task_root, ""));
    struct task_variable_inputs inputs = {
        .host = agent_core_get_host(agent_begin_core_input(allocation->runner->agent)),
        .namespace = allocation->holder->claim->namespace_,
        .work = allocation->spec,
        .task = task->raw_spec,
        .alloc_dir = alloc_dir,
        .task_dir = task_dir,
        .secrets_dir = secrets_dir,
        .address = allocation->address,
        .host_ports = allocation->ports,
    };
    return task_variables_expand(&inputs, &task->spec, err);
}

void task_launch(struct task *task)
{
    struct error err;
    task->was_spawned = task->has_failed = false;
    set_phase(task, TASK_LAUNCHING);
    if (!task->spec && expand_variables(task, &err) < 0)
        task_abort(task, &err);
    else
        task->driver->launch(task);
}

/* Counts a restart against the policy. Returns its delay in ms, or 0 if it is not allowed. */
static uint64_t count_restart(struct task *task)
{
    const RestartPolicy *policy = task->raw_spec->restart;
    if (!policy)
        return 0;
    uint64_t now_ms = clock_get_uptime_ms();
    if (now_ms >= task->interval_end_ms) {
        task->interval_end_ms = now_ms + policy->interval_ms;
        task->attempt_count = 0;
    }
    uint64_t delay_ms = MAX(policy->delay_ms, MIN_RESTART_DELAY_MS);
    if (task->attempt_count++ < policy->attempts)
        return delay_ms;
    return policy->fail ? 0 : MAX(delay_ms, task->interval_end_ms - now_ms);
}

static void restart_or_fail(struct task *task)
{
    uint64_t delay_ms = count_restart(task);
    if (delay_ms) {
        string_append(&task->status->message, "; ", "restarts after %s",
                      duration_format(delay_ms).text);
        evtimer_add(task->timer, TIMEVAL_MS(delay_ms));
        set_phase(task, TASK_RESTART_PENDING);
    } else {
        set_phase(task, TASK_DONE);
        task->callbacks->on_task_failed(task->allocation);
    }
}

void task_finish_reaping(struct task *task, const struct error *err)
{
    evtimer_del(task->timer);
    if (err && task->was_spawned) {
        field_take(&task->status->message, xasprintf("may still be running: %s", err->text));
        string_make_printable(task->status->message);
        evtimer_add(task->timer, TIMEVAL_MS(REAP_RETRY_MS));
        task->callbacks->on_task_changed(task->allocation);
        return;
    }
    field_set(&task->status->message, task->exit_description);
    if (task->allocation->final_state || (task->was_spawned && !task->has_failed)) {
        set_phase(task, TASK_DONE);
    } else if (task->has_failed) {
        restart_or_fail(task);
    } else {
        task_launch(task);
    }
}

static void on_task_timer(evutil_socket_t, short, void *context)
{
    struct task *task = context;
    if (task->phase == TASK_REAPING) {
        start_reaping(task);
        return;
    }
    if (task->phase == TASK_RUNNING) {
        (task->shim ? task->driver->confirm : task->driver->reattach)(task);
        return;
    }
    task->status->restarts++;
    field_take(&task->status->message, xasprintf("restarted after it %s", task->exit_description));
    task_launch(task);
}

struct task *task_new(struct allocation_runner *allocation, const TaskSpec *raw_spec,
                      TaskStatus *status, const struct task_driver *driver,
                      const struct task_callbacks *callbacks)
{
    struct task *task = xmalloc(sizeof *task);
    *task = (struct task){
        .allocation = allocation,
        .raw_spec = raw_spec,
        .status = status,
        .driver = driver,
        .callbacks = callbacks,
        .name = xasprintf("berth-%.60s-%.60s-%s-%zu-%.8s", allocation->spec->job, raw_spec->name,
                          allocation->holder->claim->id, allocation->tasks.count,
                          task_get_boot_id(allocation)),
        .timer = evtimer_new(allocation->runner->directories.loop, on_task_timer, task),
    };
    for (char *bracket; (bracket = strpbrk(task->name, "[]"));)
        *bracket = '_';
    return task;
}

bool task_adopt(struct task *task)
{
    cleanup_free char *directory = get_shim_directory(task);
    return attach_shim(task, shim_adopt(task->allocation->runner->directories.loop, directory,
                                        on_shim_exit, task));
}

void task_relaunch(struct task *task)
{
    start_reaping(task);
}

void task_stop(struct task *task)
{
    if (task->phase == TASK_RUNNING) {
        evtimer_del(task->timer);
        task->driver->stop(task);
    } else if (task->phase == TASK_LAUNCHING) {
        start_reaping(task);
    } else if (task->phase != TASK_REAPING) {
        evtimer_del(task->timer);
        set_phase(task, TASK_DONE);
    }
}

void task_free(struct task *task)
{
    task->driver->cancel(task);
    shim_detach(task->shim);
    event_free(task->timer);
    message_free(task->spec);
    free(task->exit_description);
    free(task->name);
    free(task);
}
