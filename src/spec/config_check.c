/* Validates the settings after the file and the flags are merged. */
#include "spec/config.h"

#include "base/log.h"
#include "base/map.h"
#include "base/string_util.h"
#include "model/message.h"
#include "model/name.h"
#include "model/validate.h"

static int check_plugin(const PluginConfig *plugin, struct error *err)
{
    bool is_supervised = plugin->n_command || *plugin->image;
    if (plugin->n_command && *plugin->image)
        return error_set_invalid("it has both command and image: keep one");
    if (!is_supervised && !*plugin->socket)
        return error_set_invalid("it needs a socket, or a command or an image for berth to run");
    if (!is_supervised && (plugin->n_args || plugin->n_env || plugin->n_env_files))
        return error_set_invalid("args, env and env_files need a command or an image");
    if (!*plugin->image && (plugin->n_devices || plugin->n_mounts))
        return error_set_invalid("devices and mounts need an image");
    if (!*plugin->image && *plugin->entrypoint)
        return error_set_invalid("entrypoint needs an image");
    if (*plugin->image == '-')
        return error_set_invalid("an image cannot start with -");
    if (plugin->timeout_ms == 0)
        return error_set_invalid("its timeout must be above 0");
    repeated_each (Pair, variable, plugin, env)
        if (!*variable->key || strchr(variable->key, '='))
            return error_set_invalid("a key of env is empty or holds =");
    return 0;
}

static int check_plugins(const Config *config, struct error *err)
{
    cleanup_map struct map seen = {};
    repeated_each (PluginConfig, plugin, config, plugins) {
        if (name_check("plugin", plugin->id, err) < 0)
            return -1;
        if (map_get(&seen, plugin->id))
            return error_set_invalid("plugin %s appears twice", plugin->id);
        map_put(&seen, plugin->id, plugin);
        if (check_plugin(plugin, err) < 0)
            return error_wrap(err, "plugin %s", plugin->id);
    }
    return 0;
}

static int check_server(const Config *config, struct error *err)
{
    if (!*config->etcd_cert != !*config->etcd_key)
        return error_set_invalid("--etcd-cert and --etcd-key go together");
    if (!*config->http_cert != !*config->http_key || (*config->http_cert && !*config->http))
        return error_set_invalid("--http-cert and --http-key go together, and need --http");
    if (!config->n_etcd && (*config->etcd_ca || *config->etcd_cert))
        return error_set_invalid("--etcd-ca and --etcd-cert need --etcd");
    if (config->node_timeout_ms == 0 || config->sweep_every_ms == 0)
        return error_set_invalid("--node-timeout and --sweep-every must be above 0");
    if (config->backup_every_ms == 0 || config->backup_keep == 0)
        return error_set_invalid("--backup-every and --backup-keep must be above 0");
    return 0;
}

int config_check(const Config *config, struct error *err)
{
    enum log_level level;
    if (!*config->data_dir || !*config->socket)
        return error_set_invalid("--data-dir and --socket cannot be empty");
    if (!string_equal(config->log_format, "text") && !string_equal(config->log_format, "json"))
        return error_set_invalid("the log format is text or json, not \"%.64s\"",
                                 config->log_format);
    if (log_level_parse(config->log_level, &level, err) < 0 ||
        (*config->name && name_check("host", config->name, err) < 0) ||
        name_check("datacenter", config->datacenter, err) < 0 || check_server(config, err) < 0)
        return -1;
    return check_plugins(config, err);
}
