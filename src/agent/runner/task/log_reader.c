#include "agent/runner/task/log_reader.h"

#include "base/system/worker.h"
#include "model/message.h"
#include "model/name.h"
#include "shim/logs.h"

static constexpr size_t CHUNK_BYTES = 256 * 1024;

struct log_read_job {
    struct agent *agent;
    char *path;
    Relay *response;
};

static void read_chunk(void *context)
{
    struct log_read_job *job = context;
    Relay *response = job->response;
    if (*response->error)
        return;
    response->data.data = xmalloc(CHUNK_BYTES);
    for (ssize_t count = 1; count && response->data.len < CHUNK_BYTES;
         response->data.len += (size_t)count) {
        count = logs_read(job->path, &response->offset, response->data.data + response->data.len,
                          CHUNK_BYTES - response->data.len);
        if (count < 0) {
            field_take(&response->error, xasprintf("read %s.*: %m", job->path));
            return;
        }
    }
}

static void on_chunk_read(void *context)
{
    cleanup_free struct log_read_job *job = context;
    task_runner_send_relay(job->agent, job->response);
    message_free(job->response);
    free(job->path);
}

void log_reader_handle_request(struct task_runner_state *runner, const Relay *request)
{
    Relay *response = MESSAGE_NEW(relay);
    response->kind = RELAY__KIND__END;
    response->offset = request->offset;
    field_set(&response->id, request->id);
    field_set(&response->peer, request->peer);
    struct error err;
    if (name_check("allocation", request->allocation_id, &err) < 0 ||
        name_check("task", request->task, &err) < 0)
        field_set(&response->error, err.text);

    struct log_read_job *job = xmalloc(sizeof *job);
    *job = (struct log_read_job){
        .agent = runner->agent,
        .path = directories_get_log_path(&runner->directories, request->allocation_id,
                                         request->task, request->standard_error),
        .response = response,
    };
    worker_pool_submit(agent_get_worker_pool(runner->agent), read_chunk, on_chunk_read, job);
}
