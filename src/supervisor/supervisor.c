#include "supervisor/supervisor.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/map.h"
#include "base/random.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/system/mount_table.h"
#include "base/units.h"
#include "csi/method.h"
#include "model/message.h"
#include "shim/shim.h"
#include "supervisor/launch_spec.h"

#include <dirent.h>
#include <errno.h>
#include <event2/event.h>
#include <libgen.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static constexpr uint64_t RETRY_FIRST_MS = 100;
static constexpr uint64_t RETRY_CAP_MS = 30000;
static constexpr uint64_t BACKOFF_RESET_MS = 30000; /* a run this long resets the backoff */
static constexpr uint64_t STOP_TIMEOUT_MS = 10000;
static constexpr int LOG_FILES = 3;

struct supervisor {
    struct event_base *loop;
    const Config *settings;
    char *directory;
    char *mount_directory; /* nullptr without an agent */
    struct map drivers;
    struct random random;
};

struct supervised_driver {
    struct supervisor *supervisor;
    const PluginConfig *plugin; /* nullptr if it is no longer configured */
    char *directory, *log, *digest_path;
    struct shim *shim;
    struct event *retry;
    uint64_t started_ms;
    uint32_t failure_count;
};

static bool is_supervised(const PluginConfig *plugin)
{
    return plugin->n_command || *plugin->image;
}

int supervisor_assign_sockets(Config *settings, struct error *err)
{
    repeated_each (PluginConfig, plugin, settings, plugins) {
        if (!is_supervised(plugin))
            continue;
        if (!*plugin->socket)
            field_take(&plugin->socket,
                       xasprintf("%s.plugins/%s/csi.sock", settings->socket, plugin->id));
        field_take(&plugin->socket, csi_endpoint_to_socket_path(plugin->socket));
        if (*plugin->socket != '/' || strlen(plugin->socket) >= sizeof(struct sockaddr_un) - 2)
            return error_set(err, ERROR_INVALID,
                             "plugin %s: give it a socket with an absolute path of up to 107 bytes",
                             plugin->id);
    }
    return 0;
}

struct supervisor_mount_state {
    bool shared; /* the directory is on a mount with shared propagation */
    bool in_use; /* something is mounted below it */
};

static int read_mount_state(const char *directory, struct supervisor_mount_state *ret,
                            struct error *err)
{
    struct supervisor_mount_state state = {};
    cleanup_free char *path = realpath(directory, nullptr);
    cleanup_mount_table struct libmnt_table *table = path ? mount_table_read() : nullptr;
    if (!table)
        return error_errno(err, "read the mounts below %s", directory);
    struct libmnt_fs *holding = mount_table_find_containing(table, path);
    unsigned long propagation = 0;
    state.shared =
        holding && mnt_fs_get_propagation(holding, &propagation) == 0 && propagation & MS_SHARED;
    mount_table_each (entry, table)
        state.in_use |= !string_is_empty(path_skip_prefix(mnt_fs_get_target(entry), path));
    *ret = state;
    return 0;
}

/* Succeeds only if no process listens on `path`. */
static int check_not_served(const char *path, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    memcpy(address.sun_path, path, strlen(path));
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return error_set(err, ERROR_CONFLICT, "another process serves %s", path);
    if (errno != ENOENT && errno != ECONNREFUSED)
        return error_errno(err, "check whether another process serves %s", path);
    return 0;
}

static int prepare_host(const struct supervised_driver *driver, struct error *err)
{
    const PluginConfig *plugin = driver->plugin;
    const char *mount_directory = driver->supervisor->mount_directory;
    struct supervisor_mount_state mounts = { .shared = true };
    if (*plugin->image && plugin->role != PLUGIN_CONFIG__ROLE__CONTROLLER && mount_directory &&
        read_mount_state(mount_directory, &mounts, err) < 0)
        return -1;
    if (!mounts.shared)
        return error_set(err, ERROR_CONFLICT,
                         "mounts made in a container would not reach %s; run mount --make-rshared "
                         "on the file system that holds it",
                         mount_directory);
    /* Podman replaces a container whose shim died. An orphaned process keeps serving its socket. */
    if (!*plugin->image && check_not_served(plugin->socket, err) < 0)
        return -1;
    struct stat status;
    if (lstat(plugin->socket, &status) == 0 && S_ISSOCK(status.st_mode) &&
        unlink(plugin->socket) < 0)
        return error_errno(err, "remove the stale socket %s", plugin->socket);
    cleanup_free char *socket = xstrdup(plugin->socket);
    if (file_make_directories(dirname(socket), 0700, err) < 0)
        return -1;
    return file_make_directories(driver->directory, 0700, err);
}

static int build_launch_spec(const struct supervised_driver *driver, struct launch_spec *spec,
                             struct error *err)
{
    const struct supervisor *supervisor = driver->supervisor;
    struct launch_context context = { supervisor->settings->name, driver->directory,
                                      supervisor->mount_directory };
    return launch_spec_build(spec, driver->plugin, &context, err);
}

/* Sets *ret to whether the driver was last started with `spec`. */
static int compare_stored_digest(const struct supervised_driver *driver,
                                 const struct launch_spec *spec, bool *ret, struct error *err)
{
    cleanup_free char *digest = nullptr;
    if (file_read(driver->digest_path, sizeof spec->digest, &digest, nullptr, err) < 0 &&
        err->code == ERROR_SYSTEM)
        return -1;
    *ret = digest && string_equal(digest, spec->digest.text);
    return 0;
}

static void schedule_restart(struct supervised_driver *driver, const char *reason)
{
    uint64_t delay_ms = random_get_backoff_ms(&driver->supervisor->random, ++driver->failure_count,
                                              RETRY_FIRST_MS, RETRY_CAP_MS);
    log_warning("the driver of plugin %s starts again in %s: %s", driver->plugin->id,
                duration_format(delay_ms).text, reason);
    evtimer_add(driver->retry, TIMEVAL_MS(delay_ms));
}

static void on_driver_exited(void *context, const struct shim_exit *result)
{
    struct supervised_driver *driver = context;
    driver->shim = nullptr;
    if (!driver->plugin) {
        shim_remove_directory(driver->directory);
        return;
    }
    if (!driver->started_ms) { /* adopted from an earlier daemon, or boot */
        event_active(driver->retry, EV_TIMEOUT, 0);
        return;
    }
    if (clock_get_uptime_ms() - driver->started_ms >= BACKOFF_RESET_MS)
        driver->failure_count = 0;
    /* The log is not quoted, since drivers write secrets there. */
    cleanup_free char *reason = xasprintf("it %s; see %s.*", result->text, driver->log);
    schedule_restart(driver, reason);
}

static int start_driver(struct supervised_driver *driver, struct error *err)
{
    cleanup_launch_spec struct launch_spec spec = {};
    bool is_current;
    if (build_launch_spec(driver, &spec, err) < 0 || prepare_host(driver, err) < 0 ||
        compare_stored_digest(driver, &spec, &is_current, err) < 0 ||
        (!is_current && file_write(driver->digest_path, spec.digest.text, strlen(spec.digest.text),
                                   0600, err) < 0))
        return -1;
    struct shim_command command = { .argv = string_vector_get_argv(&spec.argv),
                                    .environment = string_vector_get_argv(&spec.environment),
                                    .inherit_environment = spec.inherit_environment,
                                    .stdout_log = driver->log,
                                    .log_files = LOG_FILES };
    driver->started_ms = clock_get_uptime_ms();
    driver->shim = shim_start(driver->supervisor->loop, driver->directory, &command,
                              on_driver_exited, driver, err);
    return driver->shim ? 0 : -1;
}

static void on_restart_timer(evutil_socket_t, short, void *context)
{
    struct supervised_driver *driver = context;
    struct error err;
    if (start_driver(driver, &err) < 0)
        schedule_restart(driver, err.text);
    else
        log_info("started the driver of plugin %s; its log is %s.*", driver->plugin->id,
                 driver->log);
}

static struct supervised_driver *adopt_driver(struct supervisor *supervisor, const char *id)
{
    struct supervised_driver *driver = xcalloc(1, sizeof *driver);
    driver->supervisor = supervisor;
    driver->directory = xasprintf("%s/%s", supervisor->directory, id);
    driver->log = xasprintf("%s/log", driver->directory);
    driver->digest_path = xasprintf("%s/digest", driver->directory);
    driver->retry = evtimer_new(supervisor->loop, on_restart_timer, driver);
    driver->shim = shim_adopt(supervisor->loop, driver->directory, on_driver_exited, driver);
    map_put(&supervisor->drivers, id, driver);
    return driver;
}

static void supervise_plugin(struct supervisor *supervisor, const PluginConfig *plugin)
{
    struct supervised_driver *driver = adopt_driver(supervisor, plugin->id);
    driver->plugin = plugin;
    cleanup_launch_spec struct launch_spec spec = {};
    struct error err;
    bool is_current;
    if (!driver->shim) {
        event_active(driver->retry, EV_TIMEOUT, 0);
    } else if (build_launch_spec(driver, &spec, &err) < 0 ||
               compare_stored_digest(driver, &spec, &is_current, &err) < 0) {
        log_warning("the driver of plugin %s keeps its old settings: %s", plugin->id, err.text);
    } else if (!is_current) {
        log_info("the settings of plugin %s have changed, so its driver restarts", plugin->id);
        shim_stop(driver->shim, SIGTERM, STOP_TIMEOUT_MS);
    }
}

/* Stops the driver only if no volume is mounted: a FUSE mount fails when its driver exits, and the
 * plugin block may be missing by mistake. */
static void stop_unconfigured_driver(struct supervisor *supervisor, const char *id)
{
    struct supervised_driver *driver = adopt_driver(supervisor, id);
    if (!driver->shim)
        return;
    struct supervisor_mount_state mounts = {};
    struct error err;
    if (supervisor->mount_directory &&
        read_mount_state(supervisor->mount_directory, &mounts, &err) < 0)
        log_warning("plugin %s is no longer configured, but its driver keeps running: %s", id,
                    err.text);
    else if (mounts.in_use)
        log_warning("plugin %s is no longer configured; its driver is stopped when berth next "
                    "starts with no volume mounted",
                    id);
    else
        shim_stop(driver->shim, SIGTERM, STOP_TIMEOUT_MS);
}

static void stop_unconfigured_drivers(struct supervisor *supervisor)
{
    DIR *directory = opendir(supervisor->directory);
    if (!directory && errno != ENOENT)
        log_warning("drivers of removed plugins keep running: list %s: %m", supervisor->directory);
    if (!directory)
        return;
    for (struct dirent *entry; (errno = 0, entry = readdir(directory));)
        if (entry->d_name[0] != '.' && !map_get(&supervisor->drivers, entry->d_name))
            stop_unconfigured_driver(supervisor, entry->d_name);
    if (errno)
        log_warning("drivers of removed plugins keep running: list %s: %m", supervisor->directory);
    closedir(directory);
}

struct supervisor *supervisor_open(struct event_base *loop, const Config *settings, bool controller,
                                   bool node)
{
    struct supervisor *supervisor = xmalloc(sizeof *supervisor);
    *supervisor = (struct supervisor){
        .loop = loop,
        .settings = settings,
        /* A server and an agent may share a data directory. */
        .directory = xasprintf("%s/plugins/%s", settings->data_dir, node ? "agent" : "server"),
        .mount_directory = node ? xasprintf("%s/agent/volumes", settings->data_dir) : nullptr,
        .random = random_create_seeded(),
    };
    repeated_each (const PluginConfig, plugin, settings, plugins)
        if (is_supervised(plugin) && (node || plugin->role != PLUGIN_CONFIG__ROLE__NODE) &&
            (controller || plugin->role != PLUGIN_CONFIG__ROLE__CONTROLLER))
            supervise_plugin(supervisor, plugin);
    stop_unconfigured_drivers(supervisor);
    return supervisor;
}

void supervisor_close(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    map_each (struct supervised_driver, driver, &supervisor->drivers) {
        shim_detach(driver->shim);
        event_free(driver->retry);
        free(driver->directory);
        free(driver->log);
        free(driver->digest_path);
        free(driver);
    }
    map_done(&supervisor->drivers);
    free(supervisor->directory);
    free(supervisor->mount_directory);
    free(supervisor);
}
