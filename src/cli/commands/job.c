#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

#include <inttypes.h>

static void add_job_row(struct table *table, const void *item)
{
    const JobStatus *job = item;
    table_add_cell(table, STYLE_PLAIN, job->name);
    table_add_cell(table, format_get_phase_style(job->phase), job->phase);
    table_add_formatted(table, "%u/%u", job->running, job->wanted);
    table_add_formatted(table, "%" PRIu64, job->version);
    table_add_cell(table, *job->halted ? STYLE_ERROR : STYLE_PLAIN,
                   string_or_default(job->halted, job->waiting));
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/jobs",
        .type = &job_list__descriptor,
        .headings = "NAME,STATE,>RUNNING,>VERSION,NOTE?",
        .add_row = add_job_row,
        .empty_hint = "Start one with: berth apply JOB.hcl",
        .namespaced = true,
    };
    return show_list(invocation, &view, err);
}

static void add_allocation_row(struct table *table, const AllocationStatus *allocation)
{
    cleanup_free char *volumes = format_names(REPEATED(allocation, volumes));
    cleanup_free char *ports = nullptr;
    cleanup_free char *note = *allocation->waiting ? xstrdup(allocation->waiting) : nullptr;
    unsigned restarts = 0;
    repeated_each (const TaskStatus, task, allocation, tasks) {
        restarts += task->restarts;
        repeated_each (const Pair, port, task, ports)
            string_append(&ports, ",", "%s=%s", port->key, port->value);
        if (*task->message)
            string_append(&note, "; ", "%s: %s", task->name, task->message);
    }
    struct enum_name state = enum_get_name(&allocation__state__descriptor, (int)allocation->state);
    table_add_formatted(table, "%s[%u]", allocation->group, allocation->index);
    table_add_cell(table, STYLE_PLAIN, allocation->node);
    table_add_cell(table, format_get_phase_style(state.text), state.text);
    table_add_formatted(table, "%" PRIu64, allocation->version);
    table_add_formatted(table, "%u", restarts);
    table_add_cell(table, STYLE_PLAIN, volumes);
    table_add_cell(table, STYLE_PLAIN, ports);
    table_add_cell(table, STYLE_PLAIN, note);
}

static void print_job(const void *object)
{
    const JobStatus *job = object;
    page_print_field("Name", STYLE_BOLD, job->name);
    page_print_field("Namespace", STYLE_PLAIN, job->namespace_);
    page_print_field("State", format_get_phase_style(job->phase), job->phase);
    page_print_field("Waiting", STYLE_WARNING, job->waiting);
    page_print_field("Halted", STYLE_ERROR, job->halted);
    page_print_owned_field("Running", xasprintf("%u of %u", job->running, job->wanted));
    page_print_owned_field("Version", xasprintf("%" PRIu64, job->version));
    struct table table = table_new("NAME,HOST,STATE,>VERSION,>RESTARTS,VOLUMES?,PORTS?,NOTE?");
    repeated_each (const AllocationStatus, allocation, job, allocations)
        add_allocation_row(&table, allocation);
    table_finish(&table, "Allocations");
    show_history(REPEATED(job, history));
}

static int run_status(const struct invocation *invocation, struct error *err)
{
    return show_object(invocation, "jobs", &job_status__descriptor, print_job, err);
}

/* Control characters are replaced only on a terminal; a pipe or file gets the raw bytes. */
static void print_log(const struct invocation *invocation, const LogPiece *chunk)
{
    if (invocation->json) {
        show_json_line(chunk);
    } else if (isatty(STDOUT_FILENO)) {
        cleanup_free char *text = xcalloc(chunk->data.len + 1, 1);
        for (size_t i = 0; i < chunk->data.len; i++)
            text[i] = (char)(chunk->data.data[i] ?: '?');
        output_print_indented(stdout, text, "");
    } else {
        fwrite(chunk->data.data, 1, chunk->data.len, stdout);
    }
}

static int fetch_log(const struct invocation *invocation, struct progress *follow_progress,
                     int64_t offset, struct client_response *ret, struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, "jobs", "logs");
    cleanup_free char *position = xasprintf("%" PRId64, offset);
    client_add_query(&path, "allocation", invocation_get_flag(invocation, "allocation"));
    client_add_query(&path, "task", invocation_get_flag(invocation, "task"));
    client_add_query(&path, "stderr", invocation_get_flag(invocation, "stderr"));
    client_add_query(&path, "offset", position);
    struct client_request request = { .path = path, .response_type = &log_piece__descriptor };
    return follow_progress ? progress_long_poll(follow_progress, request, ret, err)
                           : client_call(&request, ret, err);
}

static int run_logs(const struct invocation *invocation, struct error *err)
{
    struct progress progress;
    int64_t tail_bytes = 0;
    if (invocation_has_flag(invocation, "tail") &&
        size_parse(invocation_get_flag(invocation, "tail"), &tail_bytes, err) < 0)
        return error_wrap(err, "--tail");
    if (progress_start(&progress, invocation, err) < 0)
        return -1;
    struct progress *follow_progress = nullptr;
    for (int64_t offset = -tail_bytes; fflush(stdout) == 0;) {
        cleanup_response struct client_response response = {};
        if (fetch_log(invocation, follow_progress, offset, &response, err) < 0)
            return -1;
        const LogPiece *chunk = response.message;
        offset = chunk->offset;
        follow_progress = invocation_has_flag(invocation, "follow") ? &progress : nullptr;
        if (chunk->data.len)
            print_log(invocation, chunk);
        else if (!follow_progress)
            break;
    }
    return 0;
}

static int run_stop(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "jobs", nullptr, nullptr, err);
}

static const struct flag log_flags[] = {
    { .name = "allocation",
      .value = "INDEX",
      .help = "the allocation, if there are several: 1, or GROUP[1]" },
    { .name = "task", .value = "NAME", .help = "the task, if there are several" },
    { .name = "stderr", .help = "print its standard error instead" },
    { .name = "tail", .value = "SIZE", .help = "print only the last SIZE bytes, such as 4KiB" },
    { .name = "follow", .short_name = 'f', .help = "keep printing new output" },
    {},
};

const struct verb job_verbs[] = {
    {
        .name = "job list",
        .summary = "List jobs",
        .examples = "berth job list",
        .flags = list_flags,
        .run = run_list,
    },
    {
        .name = "job status",
        .arguments = "JOB",
        .summary = "Show where a job runs and what it waits for",
        .examples = "berth job status postgres",
        .run = run_status,
    },
    {
        .name = "job logs",
        .arguments = "JOB",
        .summary = "Print a task's output",
        .examples = "berth job logs postgres --follow\n"
                    "berth job logs postgres --allocation 1 --stderr",
        .flags = log_flags,
        .run = run_logs,
    },
    {
        .name = "job stop",
        .arguments = "JOB",
        .summary = "Stop a job's tasks and remove the job, keeping its volumes",
        .details =
            "Returns when the tasks have exited and their volumes are unmounted and detached.",
        .examples = "berth job stop postgres",
        .waits = true,
        .run = run_stop,
    },
    {},
};
