#include "spec/config.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "spec/field.h"

static int decode_inverted_boolean(struct spec_reader *reader, const struct spec_field *field,
                                   struct document_value *value, void *target, struct error *err)
{
    if (decode_boolean(reader, field, value, target, err) < 0)
        return -1;
    *(protobuf_c_boolean *)target ^= 1;
    return 0;
}

static const struct spec_field plugin_fields[] = {
    { "socket", decode_string, AT(PluginConfig, socket) },
    { "verify_mounts", decode_inverted_boolean, AT(PluginConfig, trust_mounts) },
    { "audit_every", decode_duration, AT(PluginConfig, audit_every_ms), .default_value = "60s" },
    { "timeout", decode_duration, AT(PluginConfig, timeout_ms), .default_value = "2m" },
    { "max_calls_per_node", decode_number, AT(PluginConfig, max_calls_per_node) },
    { "name_length", decode_number, AT(PluginConfig, name_length) },
    { "role", decode_enum, AT(PluginConfig, role), .names = &plugin_config__role__descriptor },
    { "command", decode_strings, AT(PluginConfig, n_command) },
    { "image", decode_string, AT(PluginConfig, image) },
    { "entrypoint", decode_string, AT(PluginConfig, entrypoint) },
    { "args", decode_strings, AT(PluginConfig, n_args) },
    { "env", decode_pairs, AT(PluginConfig, n_env) },
    { "env_files", decode_strings, AT(PluginConfig, n_env_files) },
    { "devices", decode_strings, AT(PluginConfig, n_devices) },
    { "mounts", decode_strings, AT(PluginConfig, n_mounts) },
    {},
};

static const struct spec_block plugin_block = {
    .type = &plugin_config__descriptor,
    .label_offset = offsetof(PluginConfig, id),
    .fields = plugin_fields,
};

PluginConfig *config_get_or_add_plugin(Config *config, const char *id)
{
    repeated_each (PluginConfig, plugin, config, plugins)
        if (string_equal(plugin->id, id))
            return plugin;
    PluginConfig *plugin = repeated_add(config, plugins, block_create(&plugin_block));
    field_set(&plugin->id, id);
    return plugin;
}

/* The next two functions accept both the flag syntax and the file syntax. */

static int decode_addresses(struct spec_reader *reader, const struct spec_field *field,
                            struct document_value *value, void *target, struct error *err)
{
    if (!value->text)
        return decode_strings(reader, field, value, target, err);
    decode_strings(reader, field, &(struct document_value){ .kind = VALUE_LIST }, target, err);
    cleanup_free char *copy = xstrdup(value->text);
    size_t *count = target;
    for (char *rest = copy, *address; (address = strsep(&rest, ", "));)
        if (*address)
            repeated_append(count, count + 1, xstrdup(address));
    return 0;
}

static int decode_assignment(struct spec_reader *reader, const struct spec_field *field,
                             struct document_value *value, void *target, struct error *err)
{
    Config *config = target;
    bool plugin = field->block;
    if (reader->name)
        return plugin ? decode_blocks(reader, field, value, &config->n_plugins, err)
                      : decode_pairs(reader, field, value, &config->n_labels, err);
    const char *equals = strchr(value->text, '=');
    if (!equals || equals == value->text)
        return reader_fail(reader, value, err, "expected %s", plugin ? "ID=SOCKET" : "KEY=VALUE");
    cleanup_free char *key = xstrndup(value->text, (size_t)(equals - value->text));
    if (plugin)
        field_set(&config_get_or_add_plugin(config, key)->socket, equals + 1);
    else
        pairs_set(config, labels, key, equals + 1);
    return 0;
}

#define STRING_FIELD(member) #member, decode_string, AT(Config, member)

static const struct config_row {
    struct config_setting setting;
    struct spec_field field;
} config_rows[] = {
    { { "data-dir", "DIR", "Where state is kept", DEFAULT_DATA_DIR, DAEMON_UP },
      { STRING_FIELD(data_dir) } },
    { { "socket", "PATH", "The API's socket, for root alone", DEFAULT_SOCKET, DAEMON_UP },
      { STRING_FIELD(socket) } },
    { { "plugin", "ID=SOCKET", "A CSI driver that is already running; repeatable", nullptr,
        DAEMON_UP },
      { "plugin", decode_assignment, .block = &plugin_block, .is_repeatable = true } },
    { { "name", "NODE", "This node's name, if not its hostname", nullptr, DAEMON_UP },
      { STRING_FIELD(name) } },
    { { "log-format", "FORMAT", "text or json", "text", DAEMON_UP }, { STRING_FIELD(log_format) } },
    { { "log-level", "LEVEL", "debug, info, warning or error", "info", DAEMON_UP },
      { STRING_FIELD(log_level) } },

    { { "listen", "ADDR", "Where agents join, over TLS", nullptr, DAEMON_SERVER },
      { STRING_FIELD(listen) } },
    { { "advertise", "ADDR", "How others reach that port, if not as --listen says", nullptr,
        DAEMON_SERVER },
      { STRING_FIELD(advertise) } },
    { { "http", "ADDR", "Where the API and the dashboard listen, over TLS", nullptr,
        DAEMON_SERVER },
      { STRING_FIELD(http) } },
    { { "http-cert", "FILE", "A certificate chain of your own for --http", nullptr, DAEMON_SERVER },
      { STRING_FIELD(http_cert) } },
    { { "http-key", "FILE", "That certificate's key", nullptr, DAEMON_SERVER },
      { STRING_FIELD(http_key) } },
    { { "etcd", "URL,...", "Keep state in etcd, for several servers", nullptr, DAEMON_SERVER },
      { "etcd", decode_addresses, AT(Config, n_etcd) } },
    { { "etcd-prefix", "PREFIX", "What this cluster's keys in etcd start with", "/berth/",
        DAEMON_SERVER },
      { STRING_FIELD(etcd_prefix) } },
    { { "etcd-ca", "FILE", "The CA of etcd's certificates", nullptr, DAEMON_SERVER },
      { STRING_FIELD(etcd_ca) } },
    { { "etcd-cert", "FILE", "The client certificate for etcd", nullptr, DAEMON_SERVER },
      { STRING_FIELD(etcd_cert) } },
    { { "etcd-key", "FILE", "That certificate's key", nullptr, DAEMON_SERVER },
      { STRING_FIELD(etcd_key) } },
    { { "key-file", "FILE", "The key that encrypts the store, if not in the data directory",
        nullptr, DAEMON_SERVER },
      { STRING_FIELD(key_file) } },
    { { "fence-command", "CMD", "Powers off the node in $BERTH_NODE, and then exits with 0",
        nullptr, DAEMON_SERVER },
      { STRING_FIELD(fence_command) } },
    { { "fence-timeout", "DURATION", "How long that command may take", "2m", DAEMON_SERVER },
      { "fence_timeout", decode_duration, AT(Config, fence_timeout_ms) } },
    { { "node-timeout", "DURATION", "How long a node may be unresponsive before it is lost", "30s",
        DAEMON_SERVER },
      { "node_timeout", decode_duration, AT(Config, node_timeout_ms) } },
    { { "sweep-every", "DURATION", "How often to look for claims whose holder is gone", "5m",
        DAEMON_SERVER },
      { "sweep_every", decode_duration, AT(Config, sweep_every_ms) } },
    { { "backup-dir", "DIR", "Write backups here on a schedule", nullptr, DAEMON_SERVER },
      { STRING_FIELD(backup_dir) } },
    { { "backup-every", "DURATION", "The time between those backups", "1h", DAEMON_SERVER },
      { "backup_every", decode_duration, AT(Config, backup_every_ms) } },
    { { "backup-keep", "COUNT", "How many of them to keep", "24", DAEMON_SERVER },
      { "backup_keep", decode_number, AT(Config, backup_keep) } },

    { { "join", "ADDR,...", "The servers' --listen addresses", nullptr, DAEMON_AGENT },
      { "join", decode_addresses, AT(Config, n_join) } },
    { { "token", "TOKEN", "A node token, for the first join", nullptr, DAEMON_AGENT },
      { STRING_FIELD(token) } },
    { { "datacenter", "NAME", "This node's datacenter, for jobs", "dc1", DAEMON_AGENT },
      { STRING_FIELD(datacenter) } },
    { { "label", "KEY=VALUE", "A label for constraints, as ${meta.KEY}; repeatable", nullptr,
        DAEMON_AGENT },
      { "labels", .decode = decode_assignment } },
    { { "watch-every", "DURATION", "How often each mount's usage and health are read; 0 for never",
        "60s", DAEMON_AGENT },
      { "watch_every", decode_duration, AT(Config, watch_every_ms) } },
    { { "docker-socket", "PATH", "Where Docker and Podman find the volume plugin; \"\" disables it",
        "/run/docker/plugins/berth.sock", DAEMON_AGENT },
      { STRING_FIELD(docker_socket) } },
    { { "docker-timeout", "DURATION", "How long a container waits for its volume", "110s",
        DAEMON_AGENT },
      { "docker_timeout", decode_duration, AT(Config, docker_timeout_ms) } },
};

const struct config_setting *config_get_setting(size_t index)
{
    return index < ARRAY_SIZE(config_rows) ? &config_rows[index].setting : nullptr;
}

int config_set(Config *config, const char *flag, const char *value, struct error *err)
{
    cleanup_free char *option = xasprintf("--%s", flag);
    struct document_value flag_value = { .kind = VALUE_TEXT, .key = option, .text = (char *)value };
    for (size_t i = 0; i < ARRAY_SIZE(config_rows); i++)
        if (string_equal(config_rows[i].setting.flag, flag))
            return field_decode(&(struct spec_reader){}, &config_rows[i].field, &flag_value, config,
                                err);
    return error_set(err, ERROR_INVALID, "%s is not a setting", option);
}

struct config_loader {
    struct spec_reader reader;
    Config *config;
};

static int decode_file(void *context, struct document_value *object, struct error *err)
{
    struct config_loader *loader = context;
    struct spec_field fields[ARRAY_SIZE(config_rows) + 1] = {};
    for (size_t i = 0; i < ARRAY_SIZE(config_rows); i++)
        fields[i] = config_rows[i].field;
    struct spec_field file = { .block = &(struct spec_block){ .fields = fields } };
    return decode_block(&loader->reader, &file, object, loader->config, err);
}

int config_parse(const char *name, const char *text, size_t size, Config **ret, struct error *err)
{
    cleanup_message Config *config = MESSAGE_NEW(config);
    for (const struct config_row *row = config_rows; row < config_rows + ARRAY_SIZE(config_rows);
         row++)
        if (row->setting.default_value &&
            config_set(config, row->setting.flag, row->setting.default_value, err) < 0)
            return -1;
    struct config_loader loader = { { .name = name }, config };
    if (document_read(name, text, size, decode_file, &loader, err) < 0)
        return -1;
    *ret = TAKE(config);
    return 0;
}

int config_load(const char *path, Config **ret, struct error *err)
{
    cleanup_free char *text = nullptr;
    size_t size = 0;
    if (path && file_read(path, DOCUMENT_MAX_OBJECT_BYTES, &text, &size, err) < 0) {
        err->code = ERROR_INVALID;
        return -1;
    }
    return config_parse(string_or_default(path, "config"), text ? text : "", size, ret, err);
}
