/* The runner of `berth run`. The CLI starts the command; this keeps its claim while any of its
 * processes exists. It watches the `berth run` process, and then one remaining process at a
 * time. */
#include "agent/runner/holder_job.h"
#include "agent/runner/runner.h"
#include "agent/system/namespace_tag.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "model/message.h"

#include <event2/event.h>
#include <signal.h>

static constexpr uint64_t SIGKILL_DELAY_MS = 10'000;
static constexpr uint64_t RETRY_DELAY_MS = 1000;

struct command_runner_state {
    struct agent *agent;
    struct map commands; /* by holder ID */
};

struct command_holder {
    struct command_runner_state *runner;
    Holder *holder;
    struct process_watch *watch; /* nullptr while a scan looks for the next process */
    struct event *timer;
    enum { KILL_NOT_REQUESTED, KILL_SIGTERM_DUE, KILL_SIGTERM_SENT, KILL_SIGKILL_DUE } kill_state;
    struct holder_job *scan_job; /* in progress, or nullptr */
    bool is_scan_conclusive;     /* scan_job started after the watched process had exited */
    bool needs_rescan;
};

static void start_process_scan(struct command_holder *command);

static void on_process_exit(void *context, int)
{
    struct command_holder *command = context;
    command->watch = nullptr;
    start_process_scan(command);
}

static void schedule_retry(struct command_holder *command, const struct error *err)
{
    log_warning("cannot watch a command's processes: %s", err->text);
    evtimer_add(command->timer, TIMEVAL_MS(RETRY_DELAY_MS));
}

static void watch_process(struct command_holder *command, struct process_identity process)
{
    struct error err;
    command->watch = process_watch_start(agent_get_loop(command->runner->agent), process,
                                         on_process_exit, command, &err);
    if (!command->watch && err.code == ERROR_NOT_FOUND)
        start_process_scan(command);
    else if (!command->watch)
        schedule_retry(command, &err);
}

static int scan_processes(struct holder_job *job, struct error *err)
{
    return namespace_tag_find_process(job->holder->claim->id, job->signal, &job->found_process,
                                      err);
}

static void on_scan_done(void *context, const struct holder_job *job, const struct error *err)
{
    struct command_holder *command = context;
    command->scan_job = nullptr;
    /* `berth run` is signalled only before its command has started, or with SIGKILL. Otherwise it
     * exits when the command does. */
    if (command->watch && job->signal && (!job->found_process.pid || job->signal == SIGKILL))
        process_watch_signal(command->watch, job->signal);
    if (err && job->signal == SIGTERM && command->kill_state == KILL_SIGTERM_SENT)
        command->kill_state =
            KILL_SIGTERM_DUE; /* the scan may have failed before it sent the signal */
    if (command->needs_rescan)
        start_process_scan(command);
    else if (err)
        schedule_retry(command, err);
    else if (command->is_scan_conclusive && job->found_process.pid)
        watch_process(command, job->found_process);
    else if (command->is_scan_conclusive)
        agent_core_handle_holder_stopped(agent_begin_core_input(command->runner->agent),
                                         command->holder->claim->id, nullptr);
}

static void start_process_scan(struct command_holder *command)
{
    command->needs_rescan = command->scan_job;
    if (command->scan_job)
        return;
    struct holder_job_options options = {};
    if (command->kill_state == KILL_SIGKILL_DUE) {
        options.signal = SIGKILL;
    } else if (command->kill_state == KILL_SIGTERM_DUE) {
        options.signal = SIGTERM;
        command->kill_state = KILL_SIGTERM_SENT;
        evtimer_add(command->timer, TIMEVAL_MS(SIGKILL_DELAY_MS));
    }
    command->is_scan_conclusive = !command->watch;
    command->scan_job = holder_job_start(command->runner->agent, command->holder, options,
                                         scan_processes, on_scan_done, command);
}

static void on_command_timer(evutil_socket_t, short, void *context)
{
    struct command_holder *command = context;
    if (command->kill_state == KILL_SIGTERM_SENT)
        command->kill_state = KILL_SIGKILL_DUE;
    start_process_scan(command);
}

static void free_command(struct command_holder *command)
{
    map_remove(&command->runner->commands, command->holder->claim->id);
    holder_job_cancel(command->scan_job);
    process_watch_cancel(command->watch);
    event_free(command->timer);
    message_free(command->holder);
    free(command);
}

static int open_runner(struct agent *agent, const struct list *, void **ret, struct error *)
{
    struct command_runner_state *runner = *ret = xcalloc(1, sizeof *runner);
    runner->agent = agent;
    return 0;
}

static void close_runner(void *state)
{
    struct command_runner_state *runner = state;
    map_each (struct command_holder, command, &runner->commands)
        free_command(command);
    map_done(&runner->commands);
    free(runner);
}

static void adopt_holder(void *state, const Holder *holder)
{
    struct command_runner_state *runner = state;
    struct command_holder *command = xmalloc(sizeof *command);
    *command = (struct command_holder){ runner, message_copy(holder),
                                        .timer = evtimer_new(agent_get_loop(runner->agent),
                                                             on_command_timer, command) };
    map_put(&runner->commands, command->holder->claim->id, command);
    watch_process(command, (struct process_identity){ holder->pid, holder->pid_start_ticks });
}

static void start_holder(void *state, const Holder *holder)
{
    struct command_runner_state *runner = state;
    adopt_holder(runner, holder);
    agent_core_handle_holder_started(agent_begin_core_input(runner->agent), holder->claim->id,
                                     nullptr);
}

static void stop_holder(void *state, const Holder *holder)
{
    struct command_runner_state *runner = state;
    struct command_holder *command = map_get(&runner->commands, holder->claim->id);
    if (!command || command->kill_state != KILL_NOT_REQUESTED)
        return;
    command->kill_state = KILL_SIGTERM_DUE;
    start_process_scan(command);
}

static void on_holder_changed(void *state, const Holder *holder)
{
    struct command_runner_state *runner = state;
    struct command_holder *command = map_get(&runner->commands, holder->claim->id);
    if (command && holder->state == HOLDER__STATE__ENDED)
        free_command(command);
}

const struct runner command_runner = { .open = open_runner,
                                       .close = close_runner,
                                       .adopt = adopt_holder,
                                       .start = start_holder,
                                       .stop = stop_holder,
                                       .changed = on_holder_changed };
