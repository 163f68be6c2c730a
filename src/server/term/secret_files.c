#include "base/clock.h"
#include "base/system/worker.h"
#include "model/message.h"
#include "model/secrets.h"
#include "server/internal.h"

#include <string.h>

/* A read can block on an unresponsive mount, so it can outlive the operation and the term. */
struct secret_read {
    struct link link; /* unlinked once `ready` has been called */
    Operation *operation;
    Sensitive *sensitive; /* owned by the worker thread */
    struct error err;     /* owned by the worker thread */
    struct event *timer;
    uint64_t started_ms;
    operation_ready_fn *ready;
    void *context;
};

static void read_files(void *context)
{
    struct secret_read *read = context;
    if (secrets_read_files(read->sensitive, &read->err) < 0)
        error_fill(&read->err, read->err.code, "the leader %s", read->err.text);
}

static void finish_read(struct secret_read *read, const char *error_message)
{
    OperationResult failure = OPERATION_RESULT__INIT;
    failure.id = read->operation->id;
    failure.status = OPERATION_RESULT__STATUS__UNSENT;
    failure.message = (char *)error_message;
    list_remove(&read->link);
    event_free(read->timer);
    read->ready(read->context, read->operation, error_message ? &failure : nullptr);
    message_free(read->operation);
}

static void on_read_timeout(evutil_socket_t, short, void *context)
{
    finish_read(context, "the leader timed out reading the secret files");
}

static void on_files_read(void *context)
{
    cleanup_free struct secret_read *read = context;
    cleanup_message Sensitive *sensitive = read->sensitive;
    if (!read->link.list)
        return;
    uint64_t elapsed_ms = clock_get_uptime_ms() - read->started_ms;
    if (elapsed_ms >= read->operation->timeout_ms) {
        on_read_timeout(-1, 0, read);
        return;
    }
    read->operation->timeout_ms -= elapsed_ms;
    read->operation->sensitive = TAKE(sensitive);
    finish_read(read, read->err.code ? read->err.text : nullptr);
}

void secret_files_read(struct term *term, Operation *operation, operation_ready_fn *ready,
                       void *context)
{
    if (!operation->sensitive || !operation->sensitive->n_secret_files) {
        ready(context, operation, nullptr);
        message_free(operation);
        return;
    }
    struct secret_read *read = xmalloc(sizeof *read);
    *read = (struct secret_read){
        .operation = operation,
        .sensitive = TAKE(operation->sensitive),
        .timer = evtimer_new(term->server->loop, on_read_timeout, read),
        .started_ms = clock_get_uptime_ms(),
        .ready = ready,
        .context = context,
    };
    list_append(&term->secret_reads, &read->link);
    evtimer_add(read->timer, TIMEVAL_MS(operation->timeout_ms));
    worker_pool_submit(term->server->workers, read_files, on_files_read, read);
}

void secret_files_cancel(struct term *term)
{
    list_each (struct secret_read, read, &term->secret_reads, link)
        finish_read(read, "this server no longer leads");
}
