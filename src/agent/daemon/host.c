/* The Host message that the agent sends to the leader: identity, attributes and plugins. */
#include "agent/daemon/internal.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/string_util.h"
#include "csi/plugin.h"
#include "model/pairs.h"

#include <errno.h>
#include <sys/utsname.h>

/* A driver that hangs in its first probe delays the hello by at most this. */
static constexpr uint64_t FIRST_PROBE_TIMEOUT_MS = 3000;

struct node_plugin {
    struct agent *agent;
    struct csi_plugin *csi;
    size_t index; /* in agent->host->plugins */
    bool is_probed;
};

static int read_first_line(const char *path, char **ret, struct error *err)
{
    if (file_read(path, 4096, ret, nullptr, err) < 0)
        return -1;
    (*ret)[strcspn(*ret, "\n")] = '\0';
    return 0;
}

/* The names and values are those that Nomad's constraints use. */
static void add_attributes(Host *host)
{
    struct utsname system;
    uname(&system);
    const char *architecture = string_equal(system.machine, "x86_64")    ? "amd64"
                               : string_equal(system.machine, "aarch64") ? "arm64"
                                                                         : system.machine;
    cleanup_free char *core_count = xasprintf("%ld", sysconf(_SC_NPROCESSORS_ONLN));
    cleanup_free char *memory_bytes =
        xasprintf("%ld", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    pairs_set(host, attributes, "kernel.name", "linux");
    pairs_set(host, attributes, "kernel.version", system.release);
    pairs_set(host, attributes, "kernel.arch", system.machine);
    pairs_set(host, attributes, "cpu.arch", architecture);
    pairs_set(host, attributes, "cpu.numcores", core_count);
    pairs_set(host, attributes, "memory.totalbytes", memory_bytes);
    pairs_set(host, attributes, "unique.hostname", system.nodename);
}

int host_read_facts(struct agent *agent, struct error *err)
{
    if (read_first_line("/proc/sys/kernel/random/boot_id", &agent->boot_id, err) < 0)
        return -1;
    Host *host = agent->host = MESSAGE_NEW(host);
    field_set(&host->name, agent->config.dialer.host);
    field_set(&host->datacenter, agent->config.settings->datacenter);
    field_set(&host->version, BERTH_VERSION);
    repeated_set(host, labels, agent->config.settings, labels);
    add_attributes(host);
    cleanup_free char *uuid = nullptr;
    /* The UUID distinguishes this machine from a clone. Only root can read it. */
    if (read_first_line("/sys/class/dmi/id/product_uuid", &uuid, err) < 0 && errno != ENOENT &&
        errno != EACCES)
        return -1;
    field_set(&host->machine_id, uuid);
    return 0;
}

static void on_plugin_changed(void *context, const Plugin *state)
{
    struct node_plugin *plugin = context;
    struct agent *agent = plugin->agent;
    field_set_message(&agent->host->plugins[plugin->index], state);
    agent_core_set_host(agent_begin_core_input(agent), agent->host);
    if (!plugin->is_probed && agent->unprobed_plugin_count)
        agent->unprobed_plugin_count--;
    plugin->is_probed = true;
    uplink_send_hello_if_ready(agent);
}

static void on_probe_timeout(evutil_socket_t, short, void *context)
{
    struct agent *agent = context;
    agent->unprobed_plugin_count = 0;
    uplink_send_hello_if_ready(agent);
}

void host_open_plugins(struct agent *agent)
{
    repeated_each (const PluginConfig, config, agent->config.settings, plugins) {
        struct node_plugin *plugin = xmalloc(sizeof *plugin);
        *plugin = (struct node_plugin){ .agent = agent, .index = agent->host->n_plugins };
        plugin->csi = csi_plugin_new(agent->loop, &(struct csi_plugin_config){
                                                      .id = config->id,
                                                      .socket = config->socket,
                                                      .role = CSI_ROLE_NODE,
                                                      .changed = on_plugin_changed,
                                                      .context = plugin,
                                                  });
        repeated_add(agent->host, plugins, message_copy(csi_plugin_get_state(plugin->csi)));
        map_put(&agent->plugins, config->id, plugin);
        agent->unprobed_plugin_count++;
    }
    agent_core_set_host(agent_begin_core_input(agent), agent->host);
    agent->probe_timer = evtimer_new(agent->loop, on_probe_timeout, agent);
    evtimer_add(agent->probe_timer, TIMEVAL_MS(FIRST_PROBE_TIMEOUT_MS));
}

void host_close_plugins(struct agent *agent)
{
    map_each (struct node_plugin, plugin, &agent->plugins) {
        csi_plugin_free(plugin->csi);
        free(plugin);
    }
    map_done(&agent->plugins);
    if (agent->probe_timer)
        event_free(agent->probe_timer);
}

struct csi_plugin *host_find_plugin(const struct agent *agent, const char *id)
{
    const struct node_plugin *plugin = map_get(&agent->plugins, id);
    return plugin ? plugin->csi : nullptr;
}
