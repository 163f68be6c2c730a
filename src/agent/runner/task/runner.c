#include "agent/runner/task/runner.h"

#include "agent/runner/task/allocation_runner.h"
#include "agent/runner/task/disk_transfer.h"
#include "agent/runner/task/expiry.h"
#include "agent/runner/task/log_reader.h"
#include "agent/runner/task/ports.h"
#include "agent/runner/task/trash.h"
#include "base/clock.h"
#include "base/string_util.h"

#include <event2/event.h>

static constexpr uint64_t EXPIRY_INTERVAL_MS = 60 * 60 * 1000;

static void on_expiry_timer(evutil_socket_t, short, void *context)
{
    expiry_start_pass(context);
}

static bool is_installed(const char *program)
{
    cleanup_free char *search_path = xstrdup(string_or_default(getenv("PATH"), "/usr/bin"));
    for (char *rest = search_path, *directory; (directory = strsep(&rest, ":"));) {
        cleanup_free char *path = xasprintf("%s/%s", directory, program);
        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static int set_host_attributes(struct agent *agent, struct error *err)
{
    char address[INET_ADDRSTRLEN];
    if (ports_find_address(address, err) < 0)
        return -1;
    agent_set_attribute(agent, "unique.network.ip-address", address);
    agent_set_attribute(agent, "driver.raw_exec", "1");
    if (is_installed("docker"))
        agent_set_attribute(agent, "driver.docker", "1");
    if (is_installed("podman"))
        agent_set_attribute(agent, "driver.podman", "1");
    return 0;
}

static int open_runner(struct agent *agent, const struct list *, void **ret, struct error *err)
{
    if (set_host_attributes(agent, err) < 0)
        return -1;
    struct task_runner_state *runner = xmalloc(sizeof *runner);
    *runner = (struct task_runner_state){
        .agent = agent,
        .directories = { .loop = agent_get_loop(agent),
                         .workers = agent_get_worker_pool(agent),
                         .root = xasprintf("%s/tasks", agent_get_state_directory(agent)) },
        .expiry_timer = event_new(agent_get_loop(agent), -1, EV_PERSIST, on_expiry_timer, runner),
        .launch_timer = evtimer_new(agent_get_loop(agent), allocation_runner_launch_next, runner),
        .on_disk_ready = allocation_runner_handle_disk_ready,
        .on_disk_wait = allocation_runner_report_disk_wait,
    };
    trash_init(&runner->directories);
    event_add(runner->expiry_timer, TIMEVAL_MS(EXPIRY_INTERVAL_MS));
    *ret = runner;
    return 0;
}

static void close_runner(void *state)
{
    struct task_runner_state *runner = state;
    disk_sender_cancel_all(runner);
    disk_receiver_cancel(runner, nullptr);
    map_each (struct allocation_runner, allocation, &runner->allocations)
        allocation_runner_free(allocation);
    map_done(&runner->allocations);
    trash_done(&runner->directories);
    map_done(&runner->directories.last_jobs);
    free(runner->directories.root);
    event_free(runner->expiry_timer);
    event_free(runner->launch_timer);
    free(runner);
}

static void adopt_holder(void *state, const Holder *holder)
{
    allocation_runner_adopt(state, holder);
}

/* Later errors are returned in the allocation's reports. */
static void start_holder(void *state, const Holder *holder)
{
    struct task_runner_state *runner = state;
    agent_core_handle_holder_started(agent_begin_core_input(runner->agent), holder->claim->id,
                                     nullptr);
    allocation_runner_start(runner, holder);
}

static void stop_holder(void *state, const Holder *holder)
{
    struct task_runner_state *runner = state;
    struct allocation_runner *allocation = map_get(&runner->allocations, holder->claim->id);
    if (allocation)
        allocation_runner_stop(allocation, ALLOCATION__STATE__STOPPED);
    else
        agent_core_handle_holder_stopped(agent_begin_core_input(runner->agent), holder->claim->id,
                                         nullptr);
}

static void prepare_claim(void *state, const Claim *claim)
{
    if (claim->work && !task_runner_has_allocation(state, claim->work->allocation_id))
        disk_receiver_start(state, claim);
}

static void handle_relay(void *state, const Relay *relay)
{
    if (relay->kind == RELAY__KIND__FETCH_LOG)
        log_reader_handle_request(state, relay);
    else if (!disk_receiver_handle_relay(state, relay))
        disk_sender_handle_relay(state, relay);
}

static void discard_allocation(void *state, const char *allocation_id)
{
    expiry_discard_directory(state, allocation_id);
}

/* Run directories are not expired here: the grants that follow may restart those runs. */
static void on_leader_connected(void *state)
{
    expiry_report_allocations(state);
}

/* Receivers detect the disconnect by their timeout, and retry. */
static void on_leader_disconnected(void *state)
{
    disk_sender_cancel_all(state);
}

const struct runner task_runner = {
    .open = open_runner,
    .close = close_runner,
    .adopt = adopt_holder,
    .start = start_holder,
    .stop = stop_holder,
    .prepare = prepare_claim,
    .relay = handle_relay,
    .discard = discard_allocation,
    .connected = on_leader_connected,
    .disconnected = on_leader_disconnected,
};
