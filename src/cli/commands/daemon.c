#include "daemon/daemon.h"
#include "base/string_util.h"
#include "cli/commands/verbs.h"
#include "cli/framework/output.h"
#include "model/message.h"
#include "model/name.h"
#include "server/restore.h"

#include <limits.h>

static constexpr size_t FLAGS_MAX = 64;

/* Returns flags for the settings of `components` or, if `prefixes` is not nullptr, for the settings
 * whose flag starts with one of them. The result is static. */
static const struct flag *generate_flags(enum daemon components, const char *const *prefixes)
{
    static struct flag storage[DAEMON_UP + 1][FLAGS_MAX];
    struct flag *flags = storage[prefixes ? 0 : components], *next = flags;
    *next++ =
        (struct flag){ "config", "FILE", .help = "Configuration file in HCL; flags override it" };
    const struct config_setting *setting;
    for (size_t i = 0; (setting = config_get_setting(i)) && next < flags + FLAGS_MAX - 1; i++) {
        bool is_selected = !prefixes && setting->daemons & components;
        for (const char *const *prefix = prefixes; prefix && *prefix; prefix++)
            is_selected |= string_skip_prefix(setting->flag, *prefix) != nullptr;
        if (!is_selected)
            continue;
        if (!next->name)
            *next = (struct flag){
                .name = setting->flag,
                .value = setting->argument,
                .help = setting->default_value
                            ? xasprintf("%s (default %s)", setting->help, setting->default_value)
                            : setting->help,
                .is_repeatable = strchr(setting->argument, '='),
            };
        next++;
    }
    return flags;
}

static const struct flag *get_up_flags(void)
{
    return generate_flags(DAEMON_UP, nullptr);
}

static const struct flag *get_server_flags(void)
{
    return generate_flags(DAEMON_SERVER, nullptr);
}

static const struct flag *get_agent_flags(void)
{
    return generate_flags(DAEMON_AGENT, nullptr);
}

static const struct flag *get_restore_flags(void)
{
    return generate_flags(DAEMON_SERVER,
                          (const char *[]){ "data-dir", "key-file", "etcd", nullptr });
}

static int make_path_absolute(char **path, struct error *err)
{
    if (**path == '/')
        return 0;
    cleanup_free char *working_directory = get_current_dir_name();
    if (!working_directory)
        return error_errno(err, "get the working directory");
    field_take(path, xasprintf("%s/%s", working_directory, *path));
    return 0;
}

static int set_default_name(Config *settings, struct error *err)
{
    char name[HOST_NAME_MAX + 1] = "";
    if (*settings->name)
        return 0;
    gethostname(name, sizeof name - 1);
    field_set(&settings->name, name);
    return name_check("host", name, err) < 0 ? error_wrap(err, "give a --name") : 0;
}

static bool is_setting(const char *flag)
{
    const struct config_setting *setting;
    for (size_t i = 0; (setting = config_get_setting(i)); i++)
        if (string_equal(setting->flag, flag))
            return true;
    return false;
}

/* Loads the config file, applies the flags, validates the result, and sets the default name and
 * absolute paths. The caller owns `*ret`. */
static int load_settings(const struct invocation *invocation, Config **ret, struct error *err)
{
    cleanup_message Config *settings = nullptr;
    if (config_load(invocation_get_flag(invocation, "config"), &settings, err) < 0)
        return -1;
    for (size_t i = 0; i < invocation->flag_count; i++) {
        const char *flag = invocation->flags[i].flag->name;
        if (is_setting(flag) && config_set(settings, flag, invocation->flags[i].value, err) < 0)
            return -1;
    }
    if (config_check(settings, err) < 0 || set_default_name(settings, err) < 0 ||
        make_path_absolute(&settings->data_dir, err) < 0 ||
        make_path_absolute(&settings->socket, err) < 0)
        return -1;
    *ret = TAKE(settings);
    return 0;
}

static int check_components(enum daemon components, const Config *settings, struct error *err)
{
    if (components == DAEMON_AGENT && !settings->n_join)
        return error_set(err, ERROR_INVALID,
                         "an agent needs --join with a server's address; for one host alone, run "
                         "`berth up`");
    if (components == DAEMON_UP && settings->n_join)
        return error_set(err, ERROR_INVALID,
                         "`berth up` is its own server; to join another, run `berth agent`");
    if (components & DAEMON_SERVER && !*settings->listen &&
        (components == DAEMON_SERVER || settings->n_etcd))
        return error_set(err, ERROR_INVALID,
                         "a server needs --listen, such as --listen :7400, for others to reach it");
    if (components & DAEMON_AGENT && geteuid() != 0)
        return error_set(err, ERROR_DENIED, "mounting volumes requires root: run this with sudo");
    return 0;
}

static int run_daemon(enum daemon components, const struct invocation *invocation,
                      struct error *err)
{
    cleanup_message Config *settings = nullptr;
    if (load_settings(invocation, &settings, err) < 0 ||
        check_components(components, settings, err) < 0)
        return -1;
    return daemon_run(components, settings, err);
}

static int run_up(const struct invocation *invocation, struct error *err)
{
    return run_daemon(DAEMON_UP, invocation, err);
}

static int run_server(const struct invocation *invocation, struct error *err)
{
    return run_daemon(DAEMON_SERVER, invocation, err);
}

static int run_agent(const struct invocation *invocation, struct error *err)
{
    return run_daemon(DAEMON_AGENT, invocation, err);
}

static int run_restore(const struct invocation *invocation, struct error *err)
{
    cleanup_message Config *settings = nullptr;
    if (load_settings(invocation, &settings, err) < 0)
        return -1;
    cleanup_free char *directory = xasprintf("%s/server", settings->data_dir);
    struct server_config config = daemon_make_server_config(settings, directory);
    size_t count;
    if (server_restore_backup(&config, invocation->arguments[0],
                              invocation_has_flag(invocation, "replace"), &count, err) < 0)
        return -1;
    if (invocation->json)
        printf("{\"records\": %zu}\n", count);
    else
        output_print_line(
            "restored %zu records to %s; now start the server with the same key file, and "
            "then run: berth recover",
            count, settings->n_etcd ? "etcd" : directory);
    return 0;
}

const struct verb daemon_verbs[] = {
    {
        .name = "up",
        .summary = "Run berth on this host: a server, an agent and the built-in driver",
        .details = "It runs until it is stopped. Mounts and workloads outlive it. With --listen, "
                   "other nodes can join.",
        .examples = "berth up\nberth up --listen :7400 --plugin ebs=/run/ebs/csi.sock",
        .get_extra_flags = get_up_flags,
        .run = run_up,
    },
    {
        .name = "server",
        .summary = "Run a server, which decides what is attached where",
        .details =
            "A single server stores its records in its data directory. Several share them through "
            "etcd, and each needs a copy of the key file that the first one creates.",
        .examples = "berth server --listen :7400\n"
                    "berth server --listen 10.0.0.1:7400 --etcd http://10.0.0.1:2379",
        .get_extra_flags = get_server_flags,
        .run = run_server,
    },
    {
        .name = "agent",
        .summary = "Run an agent, which mounts this node's volumes",
        .details = "The first start needs a token from `berth token create --role node`. After "
                   "that the node has a certificate, which is renewed automatically.",
        .examples = "berth agent --join 10.0.0.1:7400 --token TOKEN",
        .get_extra_flags = get_agent_flags,
        .run = run_agent,
    },
    {},
};

const struct verb restore_verbs[] = {
    {
        .name = "restore",
        .arguments = "FILE",
        .summary = "Restore a backup to a store whose servers are stopped",
        .details = "It needs the key file that the backup was made with. Give it the --data-dir, "
                   "--key-file and --etcd that the server will have.",
        .examples = "berth restore /srv/berth.backup --key-file /etc/berth/berth.key",
        .flags =
            (const struct flag[]){
                { "replace", .help = "Discard the store's current records" },
                {},
            },
        .get_extra_flags = get_restore_flags,
        .run = run_restore,
    },
    {},
};
