#include "supervisor/launch_spec.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/pairs.h"

#include <ctype.h>
#include <libgen.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static constexpr size_t ENV_FILE_LIMIT_BYTES = 64 * 1024;

/* The only variables that arguments may name, since anyone can read a process's arguments. */
static const char *const public_variables[] = { "CSI_ENDPOINT", "BERTH_NODE" };

static char *trim_whitespace(char *text)
{
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static bool read_assignment(char *line, PluginConfig *resolved)
{
    size_t name_length = strspn(line, NAME_CHARACTERS);
    if (name_length == 0 || line[name_length] != '=')
        return false;
    line[name_length] = '\0';
    char *value = line + name_length + 1;
    size_t length = strlen(value);
    if (length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0]) {
        value[length - 1] = '\0';
        value++;
    }
    pairs_set(resolved, env, line, value);
    return true;
}

static int read_env_file(const char *path, PluginConfig *resolved, struct error *err)
{
    cleanup_free char *text = nullptr;
    if (file_read(path, ENV_FILE_LIMIT_BYTES, &text, nullptr, err) < 0)
        return -1;
    char *rest = text;
    for (size_t number = 1; rest; number++) {
        char *line = trim_whitespace(strsep(&rest, "\n"));
        if (*line && *line != '#' && !read_assignment(line, resolved))
            return error_set(err, ERROR_INVALID, "%s:%zu: expected KEY=VALUE", path, number);
    }
    return 0;
}

static bool is_public_variable(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(public_variables); i++)
        if (string_equal(name, public_variables[i]))
            return true;
    return false;
}

/* Replaces $(NAME), as in the drivers' own Kubernetes manifests. Any other $( stays, for a shell.
 */
static int add_expanded_argument(struct vector *argv, const char *word,
                                 const PluginConfig *resolved, struct error *err)
{
    cleanup_free char *result = nullptr;
    for (const char *at; (at = strstr(word, "$("));) {
        size_t length = strspn(at + 2, NAME_CHARACTERS);
        cleanup_free char *name = xstrndup(at + 2, length);
        const char *value =
            at[2 + length] == ')' ? pairs_get(REPEATED(resolved, env), name) : nullptr;
        if (value && !is_public_variable(name))
            return error_set(err, ERROR_INVALID,
                             "$(%s) would be visible to every user; arguments may name only "
                             "$(CSI_ENDPOINT) and $(BERTH_NODE)",
                             name);
        string_append(&result, "", "%.*s%s", (int)(at - word), word, value ? value : "$(");
        word = at + (value ? length + 3 : 2);
    }
    string_vector_append_format(argv, "%s%s", string_or_default(result, ""), word);
    return 0;
}

static struct digest digest_settings(const PluginConfig *resolved)
{
    PluginConfig launch = PLUGIN_CONFIG__INIT;
    launch.role = resolved->role;
    launch.image = resolved->image;
    launch.entrypoint = resolved->entrypoint;
    repeated_borrow(&launch, command, resolved, command);
    repeated_borrow(&launch, args, resolved, args);
    repeated_borrow(&launch, env, resolved, env);
    repeated_borrow(&launch, devices, resolved, devices);
    repeated_borrow(&launch, mounts, resolved, mounts);
    ProtobufCBinaryData packed = message_pack(&launch);
    cleanup_free uint8_t *data = packed.data;
    return digest_compute_sha256(data, packed.len);
}

static void add_volume_option(struct vector *argv, const char *mount)
{
    int source_length = (int)strcspn(mount, ":");
    if (mount[source_length] && mount[source_length + 1] == '/')
        string_vector_append_format(argv, "--volume=%s", mount);
    else
        string_vector_append_format(argv, "--volume=%.*s:%s", source_length, mount, mount);
}

/* Podman has no daemon, so a driver can run while Docker still waits for its volumes. With
 * cgroupfs, systemd does not manage the container and so does not stop it early in a shutdown. */
static void add_podman_arguments(struct vector *argv, const PluginConfig *plugin,
                                 const struct launch_context *context)
{
    static const char *const start[] = {
        "podman",
        "--cgroup-manager=cgroupfs",
        "run",
        "--rm",
        "--replace",
        "--log-driver=none",
        "--network=host",
        "--security-opt=label=disable",
    };
    for (size_t i = 0; i < ARRAY_SIZE(start); i++)
        string_vector_append(argv, start[i]);
    string_vector_append_format(
        argv, "--name=berth-driver-%.12s",
        digest_compute_sha256(context->directory, strlen(context->directory)).text);
    string_vector_append_format(argv, "--label=berth.plugin=%s", plugin->id);
    cleanup_free char *socket = xstrdup(plugin->socket);
    add_volume_option(argv, dirname(socket));
    if (plugin->role != PLUGIN_CONFIG__ROLE__CONTROLLER) {
        string_vector_append(argv, "--privileged");
        add_volume_option(argv, "/dev"); /* disks appear after the driver has started */
        if (context->mount_directory)
            string_vector_append_format(argv, "--volume=%s:%s:rshared", context->mount_directory,
                                        context->mount_directory);
    }
    repeated_each (const char, device, plugin, devices)
        string_vector_append_format(argv, "--device=%s", device);
    repeated_each (const char, mount, plugin, mounts)
        add_volume_option(argv, mount);
    if (*plugin->entrypoint)
        string_vector_append_format(argv, "--entrypoint=%s", plugin->entrypoint);
}

static void add_container(struct launch_spec *spec, const PluginConfig *resolved,
                          const struct launch_context *context)
{
    add_podman_arguments(&spec->argv, resolved, context);
    spec->inherit_environment = true;
    repeated_each (const Pair, variable, resolved, env) {
        /* Values are passed in Podman's environment, except these two, which Podman itself uses. */
        if (string_equal(variable->key, "PATH") || string_equal(variable->key, "HOME")) {
            string_vector_append_format(&spec->argv, "--env=%s=%s", variable->key, variable->value);
            continue;
        }
        string_vector_append_format(&spec->argv, "--env=%s", variable->key);
        string_vector_append_format(&spec->environment, "%s=%s", variable->key, variable->value);
    }
    string_vector_append(&spec->argv, resolved->image);
}

/* The rest of the daemon's environment is not inherited, since it may hold a token. */
static int add_command(struct launch_spec *spec, const PluginConfig *resolved, struct error *err)
{
    string_vector_append_format(&spec->environment, "PATH=%s",
                                string_or_default(getenv("PATH"), "/usr/sbin:/usr/bin:/sbin:/bin"));
    string_vector_append_format(&spec->environment, "HOME=%s",
                                string_or_default(getenv("HOME"), "/root"));
    repeated_each (const Pair, variable, resolved, env)
        string_vector_append_format(&spec->environment, "%s=%s", variable->key, variable->value);
    repeated_each (const char, word, resolved, command)
        if (add_expanded_argument(&spec->argv, word, resolved, err) < 0)
            return -1;
    return 0;
}

int launch_spec_build(struct launch_spec *spec, const PluginConfig *plugin,
                      const struct launch_context *context, struct error *err)
{
    cleanup_message PluginConfig *resolved = message_copy(plugin);
    repeated_each (const char, path, plugin, env_files)
        if (read_env_file(path, resolved, err) < 0)
            return -1;
    cleanup_free char *endpoint = xasprintf("unix://%s", plugin->socket);
    pairs_set(resolved, env, "CSI_ENDPOINT", endpoint);
    pairs_set(resolved, env, "BERTH_NODE", context->host);
    spec->digest = digest_settings(resolved);
    if (*plugin->image)
        add_container(spec, resolved, context);
    else if (add_command(spec, resolved, err) < 0)
        return -1;
    repeated_each (const char, word, plugin, args)
        if (add_expanded_argument(&spec->argv, word, resolved, err) < 0)
            return -1;
    return 0;
}

void launch_spec_done(struct launch_spec *spec)
{
    string_vector_done(&spec->argv);
    string_vector_done(&spec->environment);
}
