#include "agent/runner/task/disk_transfer.h"

#include "agent/runner/task/file_job.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/message.h"
#include "model/name.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>

struct disk_sender {
    struct link link;
    struct task_runner_state *runner;
    Relay *request;
    struct file_job *file_job; /* opens the disk */
    struct process *tar;
    struct event *read_event; /* on tar's output; nullptr while the allocation runs */
    struct event *heartbeat_timer;
    int64_t sent_bytes, acknowledged_bytes;
    uint64_t last_message_ms;
    bool is_drained;
    bool is_disk_lost;
};

static void send_response(struct task_runner_state *runner, const Relay *request, Relay *relay)
{
    relay->id = request->id;
    relay->peer = request->peer;
    task_runner_send_relay(runner->agent, relay);
}

static void send_data(struct disk_sender *sender, uint8_t *data, size_t size)
{
    Relay relay = RELAY__INIT;
    relay.kind = RELAY__KIND__DATA;
    relay.offset = sender->sent_bytes;
    relay.data = (ProtobufCBinaryData){ size, data };
    sender->sent_bytes += (int64_t)size;
    send_response(sender->runner, sender->request, &relay);
}

static void free_sender(struct disk_sender *sender)
{
    list_remove(&sender->link);
    file_job_cancel(sender->file_job);
    process_cancel(sender->tar);
    if (sender->read_event) {
        int fd = event_get_fd(sender->read_event);
        event_free(sender->read_event);
        close(fd);
    }
    event_free(sender->heartbeat_timer);
    message_free(sender->request);
    free(sender);
}

static void finish_transfer(struct disk_sender *sender, const struct error *err)
{
    Relay relay = RELAY__INIT;
    relay.kind = RELAY__KIND__END;
    relay.offset = sender->sent_bytes;
    relay.error = err ? (char *)err->text : "";
    relay.disk_lost = sender->is_disk_lost;
    send_response(sender->runner, sender->request, &relay);
    free_sender(sender);
}

static void continue_transfer(struct disk_sender *sender)
{
    if (sender->is_drained && !sender->tar)
        finish_transfer(sender, nullptr);
    else if (!sender->is_drained &&
             sender->sent_bytes - sender->acknowledged_bytes < TRANSFER_WINDOW_BYTES)
        event_add(sender->read_event, nullptr);
}

static void on_pipe_readable(evutil_socket_t fd, short, void *context)
{
    struct disk_sender *sender = context;
    uint8_t chunk[TRANSFER_CHUNK_BYTES];
    ssize_t count = read(fd, chunk, sizeof chunk);
    if (count < 0 && errno != EAGAIN && errno != EINTR) {
        struct error err;
        error_fill_errno(&err, "read the output of tar");
        finish_transfer(sender, &err);
        return;
    }
    if (count > 0)
        send_data(sender, chunk, (size_t)count);
    sender->is_drained = count == 0;
    continue_transfer(sender);
}

static void on_tar_exit(void *context, const char *, const struct error *err)
{
    struct disk_sender *sender = context;
    sender->tar = nullptr;
    if (err)
        finish_transfer(sender, err);
    else
        continue_transfer(sender);
}

static int start_tar(struct disk_sender *sender, int tree_fd, struct error *err)
{
    struct task_directories *directories = &sender->runner->directories;
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "create a pipe");
    sender->read_event =
        event_new(directories->loop, pipe_fds[0], EV_READ, on_pipe_readable, sender);
    event_add(sender->read_event, nullptr);
    cleanup_close int output_fd = pipe_fds[1];
    struct process_command command = {
        .argv =
            (const char *[]){ "tar", "--create", "--file=/dev/fd/3", "--format=posix", "--sparse",
                              "--numeric-owner", "--anchored", "--no-wildcards-match-slash",
                              "--exclude=./tasks/*/secrets", ".", nullptr },
        .pass_fd = output_fd,
    };
    sender->tar =
        directories_start_process(directories, tree_fd, command, on_tar_exit, sender, err);
    return sender->tar ? 0 : -1;
}

static int open_disk(struct file_job *job, struct error *err)
{
    cleanup_free char *disk = directories_get_allocation_path(&job->directories, job->key, "disk");
    if (name_check("allocation", job->key, err) < 0 ||
        file_check_exists(disk, &job->has_disk, err) < 0)
        return -1;
    if (!job->has_disk)
        return 0;
    job->tree_fd = directories_open_tree(disk, err);
    return job->tree_fd < 0 ? -1 : 0;
}

static void on_disk_opened(void *context, const struct file_job *job, const struct error *err)
{
    struct disk_sender *sender = context;
    sender->file_job = nullptr;
    sender->is_disk_lost = !err && !job->has_disk;
    struct error failure = { ERROR_NOT_FOUND, "that node no longer has it" };
    if (err || sender->is_disk_lost || start_tar(sender, job->tree_fd, &failure) < 0)
        finish_transfer(sender, err ?: &failure);
}

static void start_when_idle(struct disk_sender *sender)
{
    const char *allocation_id = sender->request->allocation_id;
    if (!sender->read_event && !sender->file_job &&
        !task_runner_has_allocation(sender->runner, allocation_id))
        sender->file_job =
            file_job_submit(file_job_new(&sender->runner->directories, allocation_id, nullptr,
                                         open_disk, on_disk_opened, sender));
}

static void on_heartbeat_timer(evutil_socket_t, short, void *context)
{
    struct disk_sender *sender = context;
    if (clock_get_uptime_ms() - sender->last_message_ms > TRANSFER_TIMEOUT_MS)
        free_sender(sender);
    else
        send_data(sender, nullptr, 0);
}

static void start_sender(struct task_runner_state *runner, const Relay *request)
{
    struct disk_sender *sender = xmalloc(sizeof *sender);
    *sender = (struct disk_sender){
        .runner = runner,
        .request = message_copy(request),
        .heartbeat_timer =
            event_new(runner->directories.loop, -1, EV_PERSIST, on_heartbeat_timer, sender),
        .last_message_ms = clock_get_uptime_ms(),
    };
    event_add(sender->heartbeat_timer, TIMEVAL_MS(TRANSFER_HEARTBEAT_MS));
    list_append(&runner->senders, &sender->link);
    start_when_idle(sender);
}

static void handle_relay(struct disk_sender *sender, const Relay *relay)
{
    if (relay->kind != RELAY__KIND__MORE) {
        free_sender(sender);
        return;
    }
    sender->last_message_ms = clock_get_uptime_ms();
    if (relay->offset > sender->acknowledged_bytes && relay->offset <= sender->sent_bytes) {
        sender->acknowledged_bytes = relay->offset;
        continue_transfer(sender);
    }
}

void disk_sender_handle_relay(struct task_runner_state *runner, const Relay *relay)
{
    list_each (struct disk_sender, sender, &runner->senders, link) {
        if (string_equal(sender->request->id, relay->id) &&
            string_equal(sender->request->peer, relay->peer))
            return handle_relay(sender, relay);
    }
    if (relay->kind == RELAY__KIND__FETCH_DISK)
        start_sender(runner, relay);
}

void disk_sender_start_waiting(struct task_runner_state *runner)
{
    list_each (struct disk_sender, sender, &runner->senders, link)
        start_when_idle(sender);
}

void disk_sender_cancel_all(struct task_runner_state *runner)
{
    list_each (struct disk_sender, sender, &runner->senders, link)
        free_sender(sender);
}
