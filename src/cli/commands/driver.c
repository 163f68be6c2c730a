#include "driver/driver.h"
#include "base/event_loop.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/commands/verbs.h"
#include "driver/pool/pool.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>

static void on_stop_signal(evutil_socket_t, short, void *loop)
{
    event_base_loopbreak(loop);
}

static int serve_driver(struct event_base *loop, const struct driver_config *config,
                        struct error *err)
{
    struct event *signal_events[] = { evsignal_new(loop, SIGTERM, on_stop_signal, loop),
                                      evsignal_new(loop, SIGINT, on_stop_signal, loop) };
    event_add(signal_events[0], nullptr);
    event_add(signal_events[1], nullptr);
    signal(SIGPIPE, SIG_IGN);
    struct driver *driver;
    int status = driver_open(loop, config, &driver, err);
    if (status == 0) {
        log_info("serving the pool %s at %s", config->pool, config->endpoint);
        event_base_dispatch(loop);
        driver_close(driver);
    }
    event_free(signal_events[0]);
    event_free(signal_events[1]);
    return status;
}

/* Normalizes `pool_path`, so that equivalent paths map to one id file. The caller frees the
 * result. */
static char *make_id_path(const char *state_directory, const char *pool_path)
{
    cleanup_free char *directory = *pool_path == '/' ? nullptr : getcwd(nullptr, 0);
    cleanup_free char *absolute_path =
        xasprintf("%s/%s", string_or_default(directory, ""), pool_path);
    cleanup_free char *key = xstrdup("");
    for (char *rest = absolute_path, *part; (part = strsep(&rest, "/"));)
        if (*part && !string_equal(part, "."))
            string_append(&key, "/", "%s", part);
    return xasprintf("%s/%s.id", state_directory, pool_compute_digest(key, "").text);
}

static int run_driver(const struct invocation *invocation, struct error *err)
{
    struct driver_config config = {
        .endpoint =
            string_or_default(invocation_get_flag(invocation, "endpoint"), getenv("CSI_ENDPOINT")),
        .pool = invocation_get_flag(invocation, "pool"),
        .node_id = invocation_get_flag(invocation, "node-id"),
        .zone = invocation_get_flag(invocation, "zone"),
        .shared = invocation_has_flag(invocation, "shared"),
    };
    if (string_is_empty(config.endpoint) || string_is_empty(config.pool) || !config.node_id)
        return error_set(err, ERROR_INVALID, "berth driver needs --endpoint, --pool and --node-id");
    cleanup_free char *id_path = make_id_path(
        string_or_default(invocation_get_flag(invocation, "state-dir"), DRIVER_STATE_DIRECTORY),
        config.pool);
    config.id_path = id_path;
    struct event_base *loop = event_loop_new(err);
    if (!loop)
        return -1;
    int status = serve_driver(loop, &config, err);
    event_base_free(loop);
    return status;
}

const struct verb driver_verbs[] = {
    {
        .name = "driver",
        .summary = "Run the built-in CSI driver as a standalone process",
        .details = "Each volume is a sparse image in the pool's directory, on a loop device. "
                   "berth up has this driver already, as the plugin local.",
        .examples = "berth driver --endpoint /run/pool.sock --pool /srv/pool --node-id a --shared",
        .flags =
            (const struct flag[]){
                { "endpoint", "SOCKET", .help = "Where to listen (default: $CSI_ENDPOINT)" },
                { "pool", "DIR", .help = "The directory that contains the images" },
                { "node-id", "ID",
                  .help = "This node's id, unique among the nodes that use the pool" },
                { "shared", .help = "Other nodes mount the same directory, so volumes can move" },
                { "zone", "ZONE", .help = "Restrict each volume to the nodes of one zone" },
                { "state-dir", "DIR",
                  .help = "Where the pool's id is kept, off the pool's drive "
                          "(default: " DRIVER_STATE_DIRECTORY ")" },
                {},
            },
        .run = run_driver,
    },
    {},
};
