/* Connections to the plugins' CSI controller services. Only the leader opens them. */
#include "csi/plugin.h"
#include "model/message.h"
#include "server/internal.h"

struct controller_request {
    struct term *term;
    server_result_fn *done;
    void *context;
};

static void on_plugin_changed(void *context, const Plugin *plugin)
{
    core_handle_controller_status(term_begin_input(context), plugin);
}

static bool can_send_request(void *context)
{
    return server_is_leader(((struct term *)context)->server);
}

void controllers_open(struct term *term)
{
    const struct server_config *config = term->server->config;
    pointers_each (PluginConfig, plugin, config->plugins, config->plugin_count) {
        core_add_controller(term_begin_input(term), plugin);
        struct csi_plugin_config settings = {
            .id = plugin->id,
            .socket = plugin->socket,
            .role = CSI_ROLE_CONTROLLER,
            .changed = on_plugin_changed,
            .can_send = can_send_request,
            .context = term,
        };
        map_put(&term->controllers, plugin->id, csi_plugin_new(term->server->loop, &settings));
    }
}

void controllers_close(struct term *term)
{
    map_each (struct csi_plugin, plugin, &term->controllers)
        csi_plugin_free(plugin);
    map_done(&term->controllers);
}

static void on_operation_ready(void *context, const Operation *operation,
                               const OperationResult *failure)
{
    cleanup_free struct controller_request *call = context;
    struct csi_plugin *plugin = map_get(&call->term->controllers, operation->plugin);
    OperationResult unsent = OPERATION_RESULT__INIT;
    unsent.id = operation->id;
    unsent.status = OPERATION_RESULT__STATUS__UNSENT;
    unsent.message = "the leader has no socket for this plugin";
    if (plugin && !failure)
        csi_controller_call(plugin, operation, call->done, call->context);
    else
        call->done(call->context, failure ? failure : &unsent);
}

static void send_operation(struct term *term, Operation *operation, server_result_fn *done,
                           void *context)
{
    struct controller_request *call = xmalloc(sizeof *call);
    *call = (struct controller_request){ .term = term, .done = done, .context = context };
    secret_files_read(term, operation, on_operation_ready, call);
}

static void on_operation_done(void *context, const OperationResult *result)
{
    core_handle_result(term_begin_input(context), result);
}

void controllers_send_operation(struct term *term, const struct effect *effect)
{
    send_operation(term, message_unpack(&operation__descriptor, effect->data, effect->size),
                   on_operation_done, term);
}

void server_call_controller(struct server *server, const Operation *operation,
                            server_result_fn *done, void *context)
{
    send_operation(server->term, message_copy(operation), done, context);
}
