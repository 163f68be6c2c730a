#include "driver/driver.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "csi/method.h"
#include "driver/pool/topology.h"
#include "driver/rpc/handlers.h"
#include "driver/system/discard_restorer.h"
#include "driver/volume/pool_handle.h"
#include "grpc/server.h"
#include "model/message.h"

#include <errno.h>
#include <libgen.h>
#include <pthread.h>

static constexpr int NODE_ID_MAX_BYTES = 256;
static constexpr int STACK_BYTES = 256 * 1024;

static const struct rpc_handler {
    rpc_handler_fn *handle;
    bool is_nonblocking; /* does not use the pool, so it runs on the loop thread */
    bool allows_absent_pool;
} handlers[CSI_RPC_COUNT] = {
    [CSI_GET_PLUGIN_INFO] = { rpc_get_plugin_info, true },
    [CSI_GET_PLUGIN_CAPABILITIES] = { rpc_get_plugin_capabilities, true },
    [CSI_PROBE] = { .handle = rpc_probe },
    [CSI_CONTROLLER_CAPABILITIES] = { rpc_get_controller_capabilities, true },
    [CSI_GROUP_CAPABILITIES] = { rpc_get_group_capabilities, true },
    [CSI_NODE_CAPABILITIES] = { rpc_get_node_capabilities, true },
    [CSI_NODE_GET_INFO] = { .handle = rpc_get_node_info },
    [CSI_CREATE_VOLUME] = { .handle = rpc_create_volume },
    [CSI_DELETE_VOLUME] = { .handle = rpc_delete_volume },
    [CSI_VALIDATE] = { .handle = rpc_validate_capabilities },
    [CSI_LIST_VOLUMES] = { .handle = rpc_list_volumes },
    [CSI_GET_VOLUME] = { .handle = rpc_get_volume },
    [CSI_GET_CAPACITY] = { .handle = rpc_get_capacity },
    [CSI_EXPAND] = { .handle = rpc_expand_volume },
    [CSI_MODIFY] = { .handle = rpc_modify_volume },
    [CSI_CREATE_SNAPSHOT] = { .handle = rpc_create_snapshot },
    [CSI_DELETE_SNAPSHOT] = { .handle = rpc_delete_snapshot },
    [CSI_LIST_SNAPSHOTS] = { .handle = rpc_list_snapshots },
    [CSI_CREATE_GROUP_SNAPSHOT] = { .handle = rpc_create_group_snapshot },
    [CSI_DELETE_GROUP_SNAPSHOT] = { .handle = rpc_delete_group_snapshot },
    [CSI_GET_GROUP_SNAPSHOT] = { .handle = rpc_get_group_snapshot },
    [CSI_STAGE] = { .handle = rpc_stage_volume },
    [CSI_UNSTAGE] = { .handle = rpc_unstage_volume, .allows_absent_pool = true },
    [CSI_PUBLISH] = { .handle = rpc_publish_volume },
    [CSI_UNPUBLISH] = { .handle = rpc_unpublish_volume, .allows_absent_pool = true },
    [CSI_NODE_STATS] = { .handle = rpc_get_volume_stats },
    [CSI_NODE_EXPAND] = { .handle = rpc_expand_node_volume },
};

struct driver {
    struct pool_handle *pool_handle;
    struct worker_pool *workers;
    struct discard_restorer *discard_restorer;
    struct grpc_server *server;
    struct grpc_route routes[CSI_RPC_COUNT];
};

struct driver_call {
    struct driver *driver;
    const struct pool *pool;
    enum csi_rpc rpc;
    struct grpc_stream *stream;
    void *request, *response;
    enum grpc_code code;
    struct error err;
};

static enum grpc_code get_grpc_code(const struct error *err)
{
    switch (err->code) {
    case ERROR_INVALID:
        return GRPC_INVALID_ARGUMENT;
    case ERROR_NOT_FOUND:
        return GRPC_NOT_FOUND;
    case ERROR_CONFLICT:
        return GRPC_FAILED_PRECONDITION;
    case ERROR_TOO_LARGE:
        return GRPC_OUT_OF_RANGE;
    case ERROR_UNAVAILABLE:
        return GRPC_ABORTED;
    default:
        return errno == ENOSPC || errno == EDQUOT ? GRPC_RESOURCE_EXHAUSTED : GRPC_INTERNAL;
    }
}

static void run_handler(struct driver_call *call)
{
    int status = handlers[call->rpc].handle(call->pool, call->request, call->response, &call->err);
    call->code = status < 0 ? get_grpc_code(&call->err) : (enum grpc_code)status;
}

static void *run_with_private_descriptors(void *context)
{
    struct driver_call *call = context;
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0)
        run_handler(call);
    else
        error_fill_errno(&call->err, "unshare the call's descriptor table");
    return nullptr;
}

/* An open descriptor holds a lock, a mount or a loop device, and a child forked by any thread
 * has copies of all descriptors until it calls exec. So each call runs on a thread with a
 * private descriptor table, which also keeps many concurrent calls within RLIMIT_NOFILE. */
static void run_on_private_thread(void *context)
{
    struct driver_call *call = context;
    call->pool = pool_handle_get_pool(call->driver->pool_handle, &call->err);
    if (!call->pool && !handlers[call->rpc].allows_absent_pool) {
        call->code = GRPC_FAILED_PRECONDITION;
        return;
    }
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    errno = pthread_create(&thread, &attributes, run_with_private_descriptors, call);
    if (errno == 0)
        pthread_join(thread, nullptr);
    else
        error_fill_errno(&call->err, "start a thread");
    pthread_attr_destroy(&attributes);
    /* If the pool was unmounted during the call, a result such as NOT_FOUND is unreliable. */
    if (call->pool && pool_check_present(call->pool, &call->err) < 0)
        call->code = GRPC_UNAVAILABLE;
}

static void send_response(void *context)
{
    struct driver_call *call = context;
    if (call->code == GRPC_OK) {
        grpc_reply(call->stream, call->response);
    } else {
        log_write(call->code == GRPC_INTERNAL ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "%s: %s",
                  csi_get_rpc_name(call->rpc), call->err.text);
        grpc_finish(call->stream, call->code, "%s", call->err.text);
    }
    if (call->rpc == CSI_UNSTAGE)
        discard_restorer_schedule(call->driver->discard_restorer);
    message_free(call->request);
    message_free(call->response);
    free(call);
}

static void on_rpc_request(void *context, struct grpc_stream *stream, const void *request)
{
    struct driver *driver = context;
    const struct grpc_method *method = grpc_stream_get_method(stream);
    struct driver_call *call = xmalloc(sizeof *call);
    *call = (struct driver_call){ .driver = driver,
                                  .rpc = (enum csi_rpc)(method - csi_methods),
                                  .stream = stream,
                                  .request = message_copy(request),
                                  .response = message_create(method->reply),
                                  .code = GRPC_INTERNAL };
    if (handlers[call->rpc].is_nonblocking) {
        run_handler(call);
        send_response(call);
    } else {
        worker_pool_submit(driver->workers, run_on_private_thread, send_response, call);
    }
}

static int check_config(const struct driver_config *config, struct error *err)
{
    if (string_is_empty(config->node_id) || strlen(config->node_id) > NODE_ID_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "a node id has 1 to %d bytes", NODE_ID_MAX_BYTES);
    if (!string_is_empty(config->zone) && !topology_value_is_valid(config->zone))
        return error_set(err, ERROR_INVALID,
                         "a zone has up to 63 letters and digits, with - _ or . between them");
    return 0;
}

static int start_server(struct driver *driver, struct event_base *loop, const char *endpoint,
                        struct error *err)
{
    cleanup_free char *address = csi_endpoint_to_socket_path(endpoint);
    cleanup_free char *directory = xstrdup(address);
    if (file_make_directories(dirname(directory), 0700, err) < 0)
        return -1;
    struct grpc_server_config config = { .address = address,
                                         .routes = driver->routes,
                                         .context = driver };
    for (size_t rpc = 0; rpc < CSI_RPC_COUNT; rpc++)
        if (handlers[rpc].handle)
            driver->routes[config.route_count++] =
                (struct grpc_route){ &csi_methods[rpc], on_rpc_request };
    return grpc_server_open(loop, &config, &driver->server, err);
}

static int open_pool_if_present(struct driver *driver, struct error *err)
{
    if (pool_handle_get_pool(driver->pool_handle, err))
        return 0;
    if (err->code != ERROR_UNAVAILABLE)
        return -1;
    log_warning("%s", err->text);
    return 0;
}

bool driver_may_have_volumes(const struct driver_config *config)
{
    return pool_may_have_volumes(config);
}

int driver_open(struct event_base *loop, const struct driver_config *config, struct driver **ret,
                struct error *err)
{
    if (check_config(config, err) < 0)
        return -1;
    struct driver *driver = xcalloc(1, sizeof *driver);
    driver->workers = worker_pool_new(loop);
    driver->discard_restorer = discard_restorer_new(loop, driver->workers);
    driver->pool_handle = pool_handle_new(config);
    if (open_pool_if_present(driver, err) < 0 ||
        start_server(driver, loop, config->endpoint, err) < 0) {
        driver_close(driver);
        return -1;
    }
    *ret = driver;
    return 0;
}

void driver_close(struct driver *driver)
{
    if (!driver)
        return;
    worker_pool_drain(driver->workers);
    grpc_server_free(driver->server);
    discard_restorer_free(driver->discard_restorer);
    worker_pool_free(driver->workers);
    pool_handle_free(driver->pool_handle);
    free(driver);
}
