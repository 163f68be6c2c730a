#include "agent/runner/docker_plugin/container_mount.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/usage_scan.h"
#include "agent/runner/holder_job.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/message.h"
#include "model/name.h"

#include <event2/event.h>
#include <signal.h>
#include <sys/param.h>

/* A container restart is an Unmount followed by a Mount. */
static constexpr uint64_t LINGER_MS = 1000;
/* For an unused mount whose Unmount is outstanding: Podman restarts containers with no request. */
static constexpr uint64_t UNUSED_TIMEOUT_MS = 5000;
/* From a Mount until its container runs. */
static constexpr uint64_t START_TIMEOUT_MS = 120'000;
/* A container may unmount the volume and keep running. */
static constexpr uint64_t RESCAN_INTERVAL_MS = 30'000;
/* From the revocation of the claim. */
static constexpr uint64_t SIGKILL_DELAY_MS = 10'000;

struct container_mount {
    struct docker_plugin *plugin;
    char *id;
    struct name_key key;
    Holder *holder;              /* set while the holder is running */
    struct list mount_requests;  /* Mount requests that have no response yet */
    struct list release_waiters; /* requests in container_mount_await_release */
    struct map mount_counts; /* size_t by mount ID; `docker cp` reuses a running container's ID */
    uint64_t grace_deadline_ms, sigkill_at_ms;
    bool is_adopted; /* from a previous agent, whose counts are lost; cleared by an Unmount */
    bool is_idle;    /* the last scan found no container */
    bool is_invalid; /* broken or revoked: no new container may use it */
    pid_t engine_pid;
    struct process_watch *engine_watch, *container_watch;
    struct event *timer;
    struct holder_job *scan_job, *verify_job;
};

static void enqueue_mount_request(struct docker_request *request);

static struct container_mount *find_mount(struct docker_plugin *plugin, const EngineName *target)
{
    return map_get(&plugin->mounts_by_volume,
                   name_make_key(target->namespace_, target->volume).text);
}

static void start_job(struct container_mount *mount, struct holder_job **slot,
                      holder_job_work_fn *work, holder_job_done_fn *done)
{
    if (!*slot)
        *slot = holder_job_start(mount->plugin->agent, mount->holder, (struct holder_job_options){},
                                 work, done, mount);
}

static void set_grace_period(struct container_mount *mount, uint64_t duration_ms)
{
    duration_ms = mount->is_invalid ? 0 : duration_ms;
    mount->grace_deadline_ms = clock_get_uptime_ms() + duration_ms;
    evtimer_add(mount->timer, TIMEVAL_MS(duration_ms));
}

static uint64_t get_remaining_grace_ms(const struct container_mount *mount)
{
    uint64_t now_ms = clock_get_uptime_ms();
    return MAX(mount->grace_deadline_ms, now_ms) - now_ms;
}

/* Afterwards `mount` only waits for the leader to acknowledge the end of its holder. */
static void deactivate_mount(struct container_mount *mount)
{
    if (map_get(&mount->plugin->mounts_by_volume, mount->key.text) == mount)
        map_remove(&mount->plugin->mounts_by_volume, mount->key.text);
    holder_job_cancel(TAKE(mount->scan_job));
    holder_job_cancel(TAKE(mount->verify_job));
    process_watch_cancel(TAKE(mount->engine_watch));
    process_watch_cancel(TAKE(mount->container_watch));
    evtimer_del(mount->timer);
    message_free(TAKE(mount->holder));
}

static void clear_counts(struct container_mount *mount)
{
    map_each (size_t, count, &mount->mount_counts)
        free(count);
    map_done(&mount->mount_counts);
}

static void free_mount(struct container_mount *mount)
{
    deactivate_mount(mount);
    map_remove(&mount->plugin->mounts_by_holder, mount->id);
    clear_counts(mount);
    event_free(mount->timer);
    free(mount->id);
    free(mount);
}

static void fail_mount_requests(struct container_mount *mount, const char *reason)
{
    list_each (struct docker_request, request, &mount->mount_requests, wait_link)
        docker_request_reject(request, "volume %s: %s", request->target->volume, reason);
}

static void release_holder(struct container_mount *mount)
{
    deactivate_mount(mount);
    agent_core_handle_holder_stopped(agent_begin_core_input(mount->plugin->agent), mount->id,
                                     nullptr);
    list_each (struct docker_request, request, &mount->mount_requests, wait_link)
        enqueue_mount_request(request);
}

static bool is_unmount_outstanding(const struct container_mount *mount)
{
    return !mount->is_invalid && (mount->is_adopted || map_get_count(&mount->mount_counts));
}

static void on_container_exit(void *context, int)
{
    struct container_mount *mount = context;
    mount->container_watch = nullptr;
    set_grace_period(
        mount, MAX(get_remaining_grace_ms(mount), is_unmount_outstanding(mount) ? 0 : LINGER_MS));
}

static void watch_container(struct container_mount *mount, struct process_identity container)
{
    struct error err;
    mount->is_idle = false;
    process_watch_cancel(mount->container_watch);
    mount->container_watch = process_watch_start(agent_get_loop(mount->plugin->agent), container,
                                                 on_container_exit, mount, &err);
    uint64_t delay_ms =
        mount->container_watch && !mount->sigkill_at_ms ? RESCAN_INTERVAL_MS : LINGER_MS;
    evtimer_add(mount->timer, TIMEVAL_MS(delay_ms));
    if (mount->container_watch && mount->sigkill_at_ms)
        process_watch_signal(mount->container_watch,
                             clock_get_uptime_ms() < mount->sigkill_at_ms ? SIGTERM : SIGKILL);
    else if (mount->container_watch && mount->is_invalid)
        fail_mount_requests(mount,
                            "its mount is broken; stop the containers that use it, then try again");
}

static int find_container(struct holder_job *job, struct error *err)
{
    return usage_scan_find_container(
        job->holder->sources[0], job->holder->claim->uses[0]->volume_id, &job->found_process, err);
}

static void on_scan_done(void *context, const struct holder_job *job, const struct error *err)
{
    struct container_mount *mount = context;
    mount->scan_job = nullptr;
    if (err) {
        log_warning("cannot tell whether volume %s is in use: %s", mount->key.text, err->text);
        set_grace_period(mount, UNUSED_TIMEOUT_MS);
    } else if (get_remaining_grace_ms(mount) || mount->verify_job) {
        evtimer_add(mount->timer, TIMEVAL_MS(get_remaining_grace_ms(mount) ?: LINGER_MS));
    } else if (job->found_process.pid) {
        watch_container(mount, job->found_process);
    } else if (is_unmount_outstanding(mount) && !mount->is_idle) {
        mount->is_idle = true;
        set_grace_period(mount, UNUSED_TIMEOUT_MS);
    } else {
        release_holder(mount);
    }
}

static void on_scan_timer(evutil_socket_t, short, void *context)
{
    struct container_mount *mount = context;
    mount->grace_deadline_ms = 0;
    start_job(mount, &mount->scan_job, find_container, on_scan_done);
}

static void on_engine_exit(void *context, int)
{
    struct container_mount *mount = context;
    mount->engine_watch = nullptr;
    mount->engine_pid = 0;
    if (is_unmount_outstanding(mount))
        set_grace_period(mount, 0);
}

static void watch_engine(struct container_mount *mount, pid_t pid)
{
    if (pid == mount->engine_pid)
        return;
    process_watch_cancel(TAKE(mount->engine_watch));
    mount->engine_pid = pid;
    struct process_identity identity;
    struct error err;
    if (process_get_identity(pid, &identity, &err) == 0)
        mount->engine_watch = process_watch_start(agent_get_loop(mount->plugin->agent), identity,
                                                  on_engine_exit, mount, &err);
    /* After any other error the engine may be starting a container, so keep the grace period. */
    if (!mount->engine_watch && err.code == ERROR_NOT_FOUND)
        on_engine_exit(mount, -1);
}

static void complete_mount_requests(struct container_mount *mount)
{
    list_each (struct docker_request, request, &mount->mount_requests, wait_link) {
        /* An engine that was killed never sends its outstanding Unmounts. */
        if (!mount->engine_pid ||
            (!mount->engine_watch && mount->engine_pid != request->http_request->peer_pid))
            clear_counts(mount);
        size_t *count = map_get(&mount->mount_counts, docker_request_get_string(request, "ID"))
                            ?: xcalloc(1, sizeof *count);
        map_put(&mount->mount_counts, docker_request_get_string(request, "ID"), count);
        ++*count;
        mount->is_idle = false;
        set_grace_period(mount, START_TIMEOUT_MS);
        watch_engine(mount, request->http_request->peer_pid);
        catalog_record_use(mount->plugin, request->target, request->is_from_docker,
                           mount->holder->claim->uses[0]->volume_id);
        docker_request_respond(request,
                               json_pack("{ss}", "Mountpoint", mount->holder->sources[0]->path));
    }
}

static void invalidate_mount(struct container_mount *mount)
{
    mount->is_invalid = true;
    holder_job_cancel(TAKE(mount->verify_job));
    set_grace_period(mount, 0);
}

static int verify_source(struct holder_job *job, struct error *err)
{
    return usage_scan_verify_source(job->holder->sources[0], err);
}

static void on_verify_done(void *context, const struct holder_job *, const struct error *err)
{
    struct container_mount *mount = context;
    mount->verify_job = nullptr;
    if (!err) {
        complete_mount_requests(mount);
        return;
    }
    log_warning("volume %s: %s", mount->key.text, err->text);
    invalidate_mount(mount);
}

static struct container_mount *create_mount(struct docker_plugin *plugin, const Claim *claim)
{
    struct container_mount *mount = xcalloc(1, sizeof *mount);
    mount->plugin = plugin;
    mount->id = xstrdup(claim->id);
    mount->key = name_make_key(claim->namespace_, claim->uses[0]->volume);
    mount->timer = evtimer_new(agent_get_loop(plugin->agent), on_scan_timer, mount);
    map_put(&plugin->mounts_by_holder, mount->id, mount);
    map_put(&plugin->mounts_by_volume, mount->key.text, mount);
    return mount;
}

static struct container_mount *claim_volume(struct docker_plugin *plugin, const EngineName *target,
                                            struct error *err)
{
    cleanup_message Holder *requested_holder = MESSAGE_NEW(holder);
    Claim *claim = requested_holder->claim = MESSAGE_NEW(claim);
    claim->kind = CLAIM__KIND__CONTAINER;
    field_set(&claim->namespace_, target->namespace_);
    field_set(&claim->holder, "containers of Docker or Podman");
    VolumeUse *use = repeated_add(claim, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume, target->volume);
    use->read_only = target->read_only;
    use->capability = MESSAGE_NEW(capability);
    use->capability->attachment_mode = ATTACHMENT_MODE__FILE_SYSTEM;
    const Holder *holder =
        agent_core_open_holder(agent_begin_core_input(plugin->agent), requested_holder, err);
    return holder ? create_mount(plugin, holder->claim) : nullptr;
}

static void enqueue_mount_request(struct docker_request *request)
{
    struct error err;
    list_remove(&request->wait_link);
    struct container_mount *mount = find_mount(request->plugin, request->target)
                                        ?: claim_volume(request->plugin, request->target, &err);
    if (!mount) {
        docker_request_fail(request, &err);
        return;
    }
    list_append(&mount->mount_requests, &request->wait_link);
    if (mount->is_invalid)
        set_grace_period(mount, 0);
    else if (mount->holder)
        start_job(mount, &mount->verify_job, verify_source, on_verify_done);
}

/* No Unmount follows a failed Mount, so the last Mount to fail withdraws the claim. */
static void abort_mount_request(struct docker_request *request)
{
    struct container_mount *mount =
        CONTAINER_OF(request->wait_link.list, struct container_mount, mount_requests);
    struct agent_core *agent_core = agent_begin_core_input(request->plugin->agent);
    const Holder *holder = agent_core_get_holder(agent_core, mount->id);
    docker_request_reject(
        request, "volume %s is not ready: %s", request->target->volume,
        string_or_default(holder ? holder->waiting : nullptr, "its mount does not respond"));
    if (mount->holder || mount->mount_requests.count)
        return;
    deactivate_mount(mount);
    agent_core_handle_holder_stopped(agent_core, mount->id, nullptr);
}

static void on_client_disconnect(void *context, struct http_request *)
{
    abort_mount_request(context);
}

void container_mount_handle_mount(struct docker_request *request)
{
    docker_request_set_timer(request, agent_get_settings(request->plugin->agent)->docker_timeout_ms,
                             abort_mount_request);
    http_set_disconnect_callback(request->http_request, on_client_disconnect, request);
    enqueue_mount_request(request);
}

void container_mount_handle_unmount(struct docker_request *request)
{
    struct container_mount *mount = find_mount(request->plugin, request->target);
    size_t *count =
        mount ? map_get(&mount->mount_counts, docker_request_get_string(request, "ID")) : nullptr;
    if (count && --*count == 0)
        free(map_remove(&mount->mount_counts, docker_request_get_string(request, "ID")));
    if (mount && mount->holder && map_get_count(&mount->mount_counts) == 0) {
        mount->is_adopted = false;
        set_grace_period(mount, LINGER_MS);
    }
    docker_request_respond(request, nullptr);
}

const char *container_mount_get_path(struct docker_plugin *plugin, const EngineName *target)
{
    const struct container_mount *mount = find_mount(plugin, target);
    return mount && mount->holder ? mount->holder->sources[0]->path : "";
}

void container_mount_await_release(struct docker_request *request, docker_request_fn *next)
{
    struct name_key key = name_make_key(request->target->namespace_, request->target->volume);
    request->next = next;
    map_each (struct container_mount, mount, &request->plugin->mounts_by_holder) {
        if (!string_equal(mount->key.text, key.text))
            continue;
        list_append(&mount->release_waiters, &request->wait_link);
        if (mount->holder && map_get_count(&mount->mount_counts) == 0)
            set_grace_period(mount, 0);
        return;
    }
    next(request);
}

void container_mount_adopt(void *state, const Holder *holder)
{
    struct docker_plugin *plugin = state;
    struct container_mount *mount = create_mount(plugin, holder->claim);
    mount->holder = message_copy(holder);
    mount->is_adopted = true;
    set_grace_period(mount, 0);
}

static void handle_holder_end(struct container_mount *mount, const Holder *holder)
{
    deactivate_mount(mount);
    fail_mount_requests(mount, string_or_default(holder->error, "its claim was withdrawn"));
    if (!holder->settled)
        return;
    map_remove(&mount->plugin->mounts_by_holder, mount->id);
    list_each (struct docker_request, request, &mount->release_waiters, wait_link) {
        list_remove(&request->wait_link);
        container_mount_await_release(request, request->next);
    }
    free_mount(mount);
}

void container_mount_handle_change(void *state, const Holder *holder)
{
    struct docker_plugin *plugin = state;
    struct container_mount *mount = map_get(&plugin->mounts_by_holder, holder->claim->id);
    if (mount && holder->state == HOLDER__STATE__ENDED) {
        handle_holder_end(mount, holder);
    } else if (mount && holder->state == HOLDER__STATE__RUNNING && !mount->holder &&
               mount->mount_requests.count) {
        mount->holder = message_copy(holder);
        complete_mount_requests(mount);
    }
}

void container_mount_revoke(void *state, const Holder *holder)
{
    struct docker_plugin *plugin = state;
    struct container_mount *mount = map_get(&plugin->mounts_by_holder, holder->claim->id);
    if (!mount || !mount->holder) {
        agent_core_handle_holder_stopped(agent_begin_core_input(plugin->agent), holder->claim->id,
                                         nullptr);
        return;
    }
    log_warning("stopping the containers that use volume %s: %s", mount->key.text,
                string_or_default(holder->error, "its claim is revoked"));
    mount->sigkill_at_ms = clock_get_uptime_ms() + SIGKILL_DELAY_MS;
    invalidate_mount(mount);
}

void container_mount_free_all(struct docker_plugin *plugin)
{
    map_each (struct container_mount, mount, &plugin->mounts_by_holder)
        free_mount(mount);
    map_done(&plugin->mounts_by_holder);
    map_done(&plugin->mounts_by_volume);
}
