/* Runs the fence command. Node-supplied values are passed only as environment variables. */
#include "base/string_util.h"
#include "base/system/process.h"
#include "model/message.h"
#include "server/internal.h"

#include <ctype.h>

struct fence_process {
    struct link link;
    struct term *term;
    struct process *process;
    char *node;
};

static void free_fence(struct fence_process *fence)
{
    list_remove(&fence->link);
    free(fence->node);
    free(fence);
}

static void on_process_ended(void *context, const char *, const struct error *err)
{
    struct fence_process *fence = context;
    core_handle_fence_result(term_begin_input(fence->term), fence->node, !err,
                             err ? err->text : "");
    free_fence(fence);
}

/* Returns "BERTH_NODE_ID_AWS_EBS=..." for the plugin id "aws-ebs". */
static char *format_node_id_variable(const Plugin *plugin)
{
    cleanup_free char *name = xstrdup(plugin->id);
    for (char *cursor = name; *cursor; cursor++)
        *cursor = isalnum((unsigned char)*cursor) ? (char)toupper((unsigned char)*cursor) : '_';
    return xasprintf("BERTH_NODE_ID_%s=%s", name, plugin->node_id);
}

/* Returns a null-terminated array. The caller frees it and its items. */
static char **build_environment(const Host *host)
{
    char **variables = xcalloc(host->n_plugins + 4, sizeof *variables), **next = variables;
    *next++ = xasprintf("BERTH_NODE=%s", host->name);
    *next++ = xasprintf("BERTH_BOOT_ID=%s", host->boot_id);
    *next++ = xasprintf("BERTH_MACHINE_ID=%s", host->machine_id);
    repeated_each (Plugin, plugin, host, plugins)
        if (!string_is_empty(plugin->node_id))
            *next++ = format_node_id_variable(plugin);
    return variables;
}

void fence_start(struct term *term, const struct effect *effect)
{
    const struct server *server = term->server;
    cleanup_message Host *host = message_unpack(&host__descriptor, effect->data, effect->size);
    cleanup_free char **variables = build_environment(host);
    struct process_command command = {
        .argv = (const char *[]){ "sh", "-c", server->config->fence_command, nullptr },
        .environment = (const char *const *)variables,
    };
    struct fence_process *fence = xmalloc(sizeof *fence);
    *fence = (struct fence_process){ .term = term, .node = xstrdup(effect->target) };
    list_append(&term->fences, &fence->link);

    struct error err;
    fence->process = process_start(server->loop, &command, server->config->fence_timeout_ms,
                                   on_process_ended, fence, &err);
    if (!fence->process)
        on_process_ended(fence, "", &err);
    for (char **variable = variables; *variable; variable++)
        free(*variable);
}

void fences_cancel(struct term *term)
{
    list_each (struct fence_process, fence, &term->fences, link) {
        process_cancel(fence->process);
        free_fence(fence);
    }
}
