#include "agent/runner/task/disk_transfer.h"

#include "agent/runner/task/ephemeral_disk.h"
#include "agent/runner/task/file_job.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/message.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <fcntl.h>

/* The longer cap is for attempts that fail after much data, so that retries do not fill the link.
 */
static constexpr uint64_t RETRY_FIRST_MS = 500;
static constexpr uint64_t RETRY_CAP_MS = 4000;
static constexpr uint64_t LARGE_RETRY_CAP_MS = 60'000;

struct disk_receiver {
    struct link link;
    struct task_runner_state *runner;
    Claim *claim;
    struct event *timer; /* the heartbeat during an attempt; the retry delay after one */
    unsigned failure_count;

    /* State of the current attempt. */
    char id[ID_SIZE];
    struct file_job *file_job; /* before and after tar */
    struct process *tar;
    struct bufferevent *pipe;
    int64_t received_bytes;
    uint64_t last_message_ms;
    bool has_ended;
};

static int discard_incoming(struct file_job *job, struct error *err)
{
    cleanup_free char *incoming =
        directories_get_allocation_path(&job->directories, job->key, "incoming");
    return directories_move_to_trash(&job->directories, incoming, err);
}

static int prepare_incoming(struct file_job *job, struct error *err)
{
    if (ephemeral_disk_check_owner(&job->directories, job->message, &job->has_disk, err) < 0)
        return -1;
    if (job->has_disk)
        return 0;
    cleanup_free char *incoming =
        directories_get_allocation_path(&job->directories, job->key, "incoming");
    if (discard_incoming(job, err) < 0 || file_make_directories(incoming, 0700, err) < 0)
        return -1;
    job->tree_fd = directories_open_tree(incoming, err);
    return job->tree_fd < 0 ? -1 : 0;
}

static int install_incoming(struct file_job *job, struct error *err)
{
    return ephemeral_disk_install(&job->directories, job->message, err);
}

static struct file_job *start_file_job(struct disk_receiver *receiver, file_job_work_fn *work,
                                       file_job_done_fn *done)
{
    return file_job_submit(file_job_new(&receiver->runner->directories,
                                        receiver->claim->work->allocation_id, receiver->claim, work,
                                        done, receiver));
}

static void send_relay(struct disk_receiver *receiver, Relay__Kind kind, int64_t offset)
{
    Relay relay = RELAY__INIT;
    relay.kind = kind;
    relay.id = receiver->id;
    relay.peer = receiver->claim->work->previous_node;
    relay.allocation_id = receiver->claim->work->allocation_id;
    relay.offset = offset;
    task_runner_send_relay(receiver->runner->agent, &relay);
}

static void close_pipe(struct disk_receiver *receiver)
{
    if (receiver->pipe)
        bufferevent_free(TAKE(receiver->pipe));
}

static void end_attempt(struct disk_receiver *receiver)
{
    file_job_cancel(TAKE(receiver->file_job));
    process_cancel(TAKE(receiver->tar));
    close_pipe(receiver);
    receiver->id[0] = '\0';
}

static void free_receiver(struct disk_receiver *receiver)
{
    end_attempt(receiver);
    list_remove(&receiver->link);
    event_free(receiver->timer);
    message_free(receiver->claim);
    free(receiver);
}

/* `loss_reason` says why the disk starts empty, or is nullptr. */
static void finish_transfer(struct disk_receiver *receiver, const char *loss_reason)
{
    struct allocation_runner *allocation =
        map_get(&receiver->runner->allocations, receiver->claim->id);
    free_receiver(receiver);
    if (allocation && loss_reason)
        log_warning("job %s: %s", allocation->spec->job, loss_reason);
    if (allocation)
        allocation->runner->on_disk_ready(allocation, loss_reason);
}

static void abort_attempt(struct disk_receiver *receiver)
{
    if (*receiver->id && !receiver->has_ended)
        send_relay(receiver, RELAY__KIND__END, 0);
    end_attempt(receiver);
    start_file_job(receiver, discard_incoming, nullptr);
}

static void fail_attempt(struct disk_receiver *receiver, const char *error_text)
{
    const AllocationSpec *allocation_spec = receiver->claim->work;
    cleanup_free char *reason =
        xasprintf("waits for its ephemeral disk from %s, and retries: %s. To start with an empty "
                  "disk, apply the job with migrate = false, or run: berth node remove %s",
                  allocation_spec->previous_node, error_text, allocation_spec->previous_node);
    string_make_printable(reason);
    abort_attempt(receiver);
    struct allocation_runner *allocation =
        map_get(&receiver->runner->allocations, receiver->claim->id);
    if (!allocation) { /* the claim may have been withdrawn; if not, its run starts another receiver
                        */
        free_receiver(receiver);
        return;
    }
    if (!string_equal(allocation->report->tasks[0]->message, reason))
        log_warning("job %s %s", allocation_spec->job, reason);
    allocation->runner->on_disk_wait(allocation, reason);
    struct random random = random_create_seeded();
    uint64_t cap_ms =
        receiver->received_bytes > TRANSFER_WINDOW_BYTES ? LARGE_RETRY_CAP_MS : RETRY_CAP_MS;
    uint64_t delay_ms =
        random_get_backoff_ms(&random, ++receiver->failure_count, RETRY_FIRST_MS, cap_ms);
    evtimer_add(receiver->timer, TIMEVAL_MS(delay_ms));
}

static void on_disk_installed(void *context, const struct file_job *, const struct error *err)
{
    struct disk_receiver *receiver = context;
    receiver->file_job = nullptr;
    if (err)
        fail_attempt(receiver, err->text);
    else
        finish_transfer(receiver, nullptr);
}

static void on_tar_exit(void *context, const char *, const struct error *err)
{
    struct disk_receiver *receiver = context;
    receiver->tar = nullptr;
    if (err || receiver->pipe)
        fail_attempt(receiver, err ? err->text : "tar exited before the end of the stream");
    else
        receiver->file_job = start_file_job(receiver, install_incoming, on_disk_installed);
}

static void acknowledge_data(struct disk_receiver *receiver)
{
    size_t buffered_bytes = evbuffer_get_length(bufferevent_get_output(receiver->pipe));
    if (!receiver->has_ended)
        send_relay(receiver, RELAY__KIND__MORE, receiver->received_bytes - (int64_t)buffered_bytes);
    else if (buffered_bytes == 0)
        close_pipe(receiver);
}

static void on_pipe_drained(struct bufferevent *, void *context)
{
    acknowledge_data(context);
}

static int start_attempt(struct disk_receiver *receiver, int tree_fd, struct error *err)
{
    struct task_directories *directories = &receiver->runner->directories;
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "create a pipe");
    cleanup_close int input_fd = pipe_fds[0];
    receiver->pipe = bufferevent_socket_new(directories->loop, pipe_fds[1], BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(receiver->pipe, nullptr, on_pipe_drained, nullptr, receiver);
    bufferevent_set_max_single_write(receiver->pipe, TRANSFER_CHUNK_BYTES);
    /* With --ignore-zeros, tar exits only at the end of its input, after the whole stream. */
    struct process_command command = {
        .argv = (const char *[]){ "tar", "--extract", "--file=/dev/fd/3", "--ignore-zeros",
                                  "--read-full-records", "--numeric-owner", nullptr },
        .pass_fd = input_fd,
    };
    receiver->tar =
        directories_start_process(directories, tree_fd, command, on_tar_exit, receiver, err);
    if (!receiver->tar)
        return -1;
    struct random random = random_create_seeded();
    random_generate_id(&random, receiver->id);
    receiver->has_ended = false;
    receiver->last_message_ms = clock_get_uptime_ms();
    evtimer_add(receiver->timer, TIMEVAL_MS(TRANSFER_HEARTBEAT_MS));
    send_relay(receiver, RELAY__KIND__FETCH_DISK, 0);
    return 0;
}

static void on_incoming_prepared(void *context, const struct file_job *job, const struct error *err)
{
    struct disk_receiver *receiver = context;
    receiver->file_job = nullptr;
    struct error failure;
    if (err)
        fail_attempt(receiver, err->text);
    else if (job->has_disk)
        finish_transfer(receiver, nullptr);
    else if (start_attempt(receiver, job->tree_fd, &failure) < 0)
        fail_attempt(receiver, failure.text);
}

static void on_receiver_timer(evutil_socket_t, short, void *context)
{
    struct disk_receiver *receiver = context;
    if (!receiver->tar) {
        receiver->received_bytes = 0;
        receiver->file_job = start_file_job(receiver, prepare_incoming, on_incoming_prepared);
    } else if (clock_get_uptime_ms() - receiver->last_message_ms > TRANSFER_TIMEOUT_MS) {
        fail_attempt(receiver, "the transfer timed out");
    } else {
        acknowledge_data(receiver);
        evtimer_add(receiver->timer, TIMEVAL_MS(TRANSFER_HEARTBEAT_MS));
    }
}

bool disk_receiver_start(struct task_runner_state *runner, const Claim *claim)
{
    if (!ephemeral_disk_is_migrated(claim))
        return false;
    const AllocationSpec *allocation_spec = claim->work;
    list_each (struct disk_receiver, receiver, &runner->receivers, link)
        if (string_equal(receiver->claim->id, claim->id))
            return true;
    disk_receiver_cancel(runner, allocation_spec->allocation_id);

    struct disk_receiver *receiver = xcalloc(1, sizeof *receiver);
    receiver->runner = runner;
    receiver->claim = message_copy(claim);
    receiver->timer = evtimer_new(runner->directories.loop, on_receiver_timer, receiver);
    list_append(&runner->receivers, &receiver->link);
    event_active(receiver->timer, EV_TIMEOUT, 0);
    return true;
}

static void handle_relay(struct disk_receiver *receiver, const Relay *relay)
{
    receiver->has_ended = relay->kind == RELAY__KIND__END;
    if (receiver->has_ended && relay->disk_lost) {
        cleanup_free char *loss_reason =
            xasprintf("its ephemeral disk starts empty, as it could not be fetched from %s: %s",
                      receiver->claim->work->previous_node, relay->error);
        abort_attempt(receiver);
        finish_transfer(receiver, loss_reason);
        return;
    }
    if (*relay->error || relay->offset != receiver->received_bytes) {
        fail_attempt(receiver, string_or_default(relay->error, "a chunk of the transfer was lost"));
        return;
    }
    receiver->received_bytes += (int64_t)relay->data.len;
    receiver->last_message_ms = clock_get_uptime_ms();
    if (relay->data.len)
        bufferevent_write(receiver->pipe, relay->data.data, relay->data.len);
    if (receiver->has_ended) {
        evtimer_del(receiver->timer);
        acknowledge_data(receiver);
    }
}

bool disk_receiver_handle_relay(struct task_runner_state *runner, const Relay *relay)
{
    list_each (struct disk_receiver, receiver, &runner->receivers, link) {
        if (!receiver->tar || receiver->has_ended || !string_equal(receiver->id, relay->id))
            continue;
        handle_relay(receiver, relay);
        return true;
    }
    return false;
}

void disk_receiver_cancel(struct task_runner_state *runner, const char *allocation_id)
{
    list_each (struct disk_receiver, receiver, &runner->receivers, link)
        if (!allocation_id || string_equal(receiver->claim->work->allocation_id, allocation_id))
            free_receiver(receiver);
}
