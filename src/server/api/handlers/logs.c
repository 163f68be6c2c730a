/* Reads a chunk of a task's log from the node where the task last ran. */
#include "base/string_util.h"
#include "server/api/routes.h"

/* Nodes send no notification when a log is appended to. */
static constexpr uint64_t POLL_INTERVAL_MS = 250;

struct log_reader {
    LogPiece *chunk;
    char *node;
    bool standard_error;
};

static void free_reader(void *context)
{
    struct log_reader *reader = context;
    message_free(reader->chunk);
    free(reader->node);
    free(reader);
}

static const Allocation *choose_allocation(const struct job *job, const char *requested,
                                           struct error *err)
{
    const Allocation *chosen = nullptr;
    size_t match_count = 0;
    vector_each (const struct allocation, allocation, &job->allocations) {
        const Allocation *record = allocation->record;
        cleanup_free char *index = xasprintf("%u", record->index);
        cleanup_free char *name = xasprintf("%s[%u]", record->group, record->index);
        if (string_is_empty(requested) || string_equal(requested, record->id) ||
            string_equal(requested, index) || string_equal(requested, name))
            chosen = record, match_count++;
    }
    if (match_count == 1)
        return chosen;
    error_fill(err, match_count ? ERROR_INVALID : ERROR_NOT_FOUND,
               "%s; choose one of those in `berth job status %s` with --allocation",
               match_count ? "the job has several allocations" : "the job has no such allocation",
               job->record->spec->name);
    return nullptr;
}

static const char *choose_task(const struct job *job, const Allocation *allocation,
                               const char *requested, struct error *err)
{
    cleanup_free char *names = nullptr;
    repeated_each (const GroupSpec, group, job->record->spec, groups) {
        if (!string_equal(group->name, allocation->group))
            continue;
        repeated_each (const TaskSpec, task, group, tasks) {
            if (string_is_empty(requested) ? group->n_tasks == 1
                                           : string_equal(requested, task->name))
                return task->name;
            string_append(&names, ", ", "%s", task->name);
        }
    }
    error_fill(err, ERROR_INVALID, "name one of the tasks of group %s: %s", allocation->group,
               string_or_default(names, "it has none now"));
    return nullptr;
}

/* Handles the node's only response. `relay->offset` is an opaque cursor. */
static void on_log_received(void *context, const Relay *relay)
{
    struct api_call *call = context;
    struct log_reader *reader = call->context;
    if (*relay->error) {
        struct error err;
        error_fill(&err, ERROR_UNAVAILABLE, "read the log on %s: %s", reader->node, relay->error);
        return call_resume(call, &err);
    }
    size_t size = reader->chunk->data.len = relay->data.len;
    if (size)
        reader->chunk->data.data = memcpy(xmalloc(size), relay->data.data, size);
    reader->chunk->offset = relay->offset;
    call_resume(call, nullptr);
}

static int fetch_log(struct api_call *call, struct error *err);

static int respond_or_poll(struct api_call *call, struct error *)
{
    struct log_reader *reader = call->context;

    if (!reader->chunk->data.len && call_can_wait(call))
        return call_sleep(call, fetch_log, POLL_INTERVAL_MS);
    return call_respond(call, TAKE(reader->chunk));
}

static int fetch_log(struct api_call *call, struct error *err)
{
    struct log_reader *reader = call->context;
    Relay relay = RELAY__INIT;
    relay.kind = RELAY__KIND__FETCH_LOG;
    relay.allocation_id = reader->chunk->allocation;
    relay.task = reader->chunk->task;
    relay.standard_error = reader->standard_error;
    relay.offset = reader->chunk->offset;
    if (server_fetch_log(call->api->server, reader->node, &relay, on_log_received, call, err) < 0)
        return -1;
    return call_suspend(call, respond_or_poll);
}

int serve_job_logs(struct api_call *call, struct error *err)
{
    struct http_request *request = call->request;
    const struct job *job = call_find_object(call, err);
    const Allocation *allocation =
        job ? choose_allocation(job, http_query_get(request, "allocation"), err) : nullptr;
    const char *task =
        allocation ? choose_task(job, allocation, http_query_get(request, "task"), err) : nullptr;
    if (!task)
        return -1;
    if (!*allocation->node)
        return error_set(err, ERROR_CONFLICT, "%s[%u] has not started yet, so it has no log",
                         allocation->group, allocation->index);

    struct log_reader *reader = call->context = xmalloc(sizeof *reader);
    call->free_context = free_reader;
    *reader =
        (struct log_reader){ .chunk = MESSAGE_NEW(log_piece), .node = xstrdup(allocation->node) };
    field_set(&reader->chunk->allocation, allocation->id);
    field_set(&reader->chunk->task, task);
    if (http_query_get_flag(request, "stderr", &reader->standard_error, err) < 0 ||
        http_query_get_number(request, "offset", -INT64_MAX, &reader->chunk->offset, err) < 0)
        return -1;
    return fetch_log(call, err);
}
