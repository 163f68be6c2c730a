/* The docker and podman drivers, which run the engine's CLI: create, which may pull the image;
 * start, attached under a shim; stop; and rm, whose success proves that the container is gone. */
#include "agent/runner/task/setup.h"
#include "agent/runner/task/task.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"
#include "model/validate.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>

static constexpr uint64_t CREATE_TIMEOUT_MS = 30 * 60 * 1000;
static constexpr uint64_t COMMAND_TIMEOUT_MS = 60'000;
static constexpr uint64_t LOG_FLUSH_TIMEOUT_MS = 1000;
static constexpr size_t ENV_LINE_MAX_BYTES = 32 * 1024;

static bool is_podman(const struct task *task)
{
    return task->raw_spec->driver == TASK_SPEC__DRIVER__PODMAN;
}

static const char *get_engine_name(const struct task *task)
{
    return is_podman(task) ? "podman" : "docker";
}

static void run_engine_command(struct task *task, const struct process_command *command,
                               uint64_t timeout_ms, process_done_fn *done)
{
    struct error err;
    task->engine_process = process_start(task->allocation->runner->directories.loop, command,
                                         timeout_ms, done, task, &err);
    if (!task->engine_process)
        done(task, "", &err);
}

/* The fields of --mount are CSV. */
static void append_csv_field(char **text, const char *key, const char *value)
{
    string_append(text, ",", "\"%s=", key);
    for (size_t length; *value; value += length) {
        length = strcspn(value, "\"") ?: 1;
        string_append(text, "", "%.*s%s", (int)length, value, *value == '"' ? "\"" : "");
    }
    string_append(text, "", "\"");
}

static void add_bind(struct vector *arguments, const char *source, const char *target,
                     bool read_only)
{
    char *text = xstrdup(read_only ? "--mount=type=bind,readonly" : "--mount=type=bind");
    append_csv_field(&text, "source", source);
    append_csv_field(&text, "target", target);
    vector_append(arguments, text);
}

static void add_disk_binds(struct vector *arguments, const struct task *task)
{
    cleanup_free char *disk = task_get_disk_path(task);
    cleanup_free char *alloc = xasprintf("%s/alloc", disk);
    cleanup_free char *local = xasprintf("%s/tasks/%s/local", disk, task->spec->name);
    cleanup_free char *secrets = xasprintf("%s/tasks/%s/secrets", disk, task->spec->name);
    add_bind(arguments, alloc, "/alloc", false);
    add_bind(arguments, local, "/local", false);
    add_bind(arguments, secrets, "/secrets", false);
}

static int add_volumes(struct vector *arguments, const struct task *task, struct error *err)
{
    const struct allocation_runner *allocation = task->allocation;
    for (size_t i = 0; i < task->spec->n_mounts; i++) {
        struct task_mount mount = setup_get_task_mount(&allocation->runner->directories,
                                                       allocation->holder, task->spec, i);
        const char *destination = task->spec->mounts[i]->destination;
        cleanup_free char *source = mount.path;
        cleanup_free char *target = xasprintf("/%s", destination + strspn(destination, "/"));
        if (!mount.source->block)
            add_bind(arguments, source, target, mount.read_only);
        else if (!strchr(target, ':'))
            string_vector_append_format(arguments, "--device=%s:%s:%s", source, target,
                                        mount.read_only ? "r" : "rw");
        else
            return error_set(err, ERROR_INVALID,
                             "the destination %s of a block volume cannot contain a colon", target);
    }
    return 0;
}

static bool has_port(const TaskSpec *spec, const char *label)
{
    repeated_each (char, listed, spec, ports)
        if (string_equal(listed, label))
            return true;
    return false;
}

static void add_ports(struct vector *arguments, const struct task *task)
{
    const GroupSpec *group = task->allocation->spec->group;
    for (size_t i = 0; i < group->n_ports; i++) {
        uint32_t host_port = task->allocation->ports[i],
                 container_port = group->ports[i]->to ?: host_port;
        if (!string_equal(group->network_mode, "bridge") &&
            !has_port(task->spec, group->ports[i]->label))
            continue;
        string_vector_append_format(arguments, "--publish=%s:%u:%u/tcp", task->allocation->address,
                                    host_port, container_port);
        string_vector_append_format(arguments, "--publish=%s:%u:%u/udp", task->allocation->address,
                                    host_port, container_port);
    }
}

static bool can_use_env_file(const Pair *variable)
{
    return (isalpha((unsigned char)*variable->key) || *variable->key == '_') &&
           !strpbrk(variable->value, "\r\n") && strlen(variable->value) < ENV_LINE_MAX_BYTES;
}

/* Keeps values out of argv. Most go in the file `env_fd`, where names such as PATH and DOCKER_HOST
 * do not affect the engine's CLI; the rest must be passed in the CLI's environment, `variables`. */
static int add_environment(struct vector *arguments, struct vector *variables, int env_fd,
                           const TaskSpec *spec, struct error *err)
{
    if (env_fd < 0)
        return error_errno(err, "create the environment file");
    string_vector_append(arguments, "--env-file=/dev/fd/3");
    repeated_each (Pair, variable, spec, env) {
        if (!can_use_env_file(variable)) {
            string_vector_append_format(arguments, "--env=%s", variable->key);
            string_vector_append_format(variables, "%s=%s", variable->key, variable->value);
        } else if (dprintf(env_fd, "%s=%s\n", variable->key, variable->value) < 0) {
            return error_errno(err, "write the environment file");
        }
    }
    return 0;
}

static void add_settings(struct vector *arguments, const struct task *task)
{
    const TaskSpec *spec = task->spec;
    string_vector_append_format(arguments, "--name=%s", task->name);
    string_vector_append_format(arguments, "--label=berth.job=%s", task->allocation->spec->job);
    string_vector_append_format(arguments, "--label=berth.boot=%s",
                                task_get_boot_id(task->allocation));
    string_vector_append(arguments, "--log-driver=none"); /* the shim keeps the logs */
    string_vector_append_format(arguments, "--stop-timeout=%llu",
                                (unsigned long long)(spec->kill_timeout_ms + 999) / 1000);
    if (is_podman(task))
        string_vector_append(arguments, "--rm"); /* removes it after a reboot */
    if (*spec->user)
        string_vector_append_format(arguments, "--user=%s", spec->user);
    if (*spec->kill_signal)
        string_vector_append_format(arguments, "--stop-signal=%s", spec->kill_signal);
    if (spec->memory_mib)
        string_vector_append_format(arguments, "--memory=%um", spec->memory_mib);
    if (spec->cpu_mhz)
        string_vector_append_format(arguments, "--cpu-shares=%u",
                                    MIN(MAX(spec->cpu_mhz, 2), 262144));
}

static void add_program(struct vector *arguments, const TaskSpec *spec)
{
    if (spec->n_entrypoint)
        string_vector_append_format(arguments, "--entrypoint=%s", spec->entrypoint[0]);
    string_vector_append(arguments, "--");
    string_vector_append(arguments, spec->image);
    for (size_t i = 1; i < spec->n_entrypoint; i++)
        string_vector_append(arguments, spec->entrypoint[i]);
    if (*spec->command)
        string_vector_append(arguments, spec->command);
    repeated_each (char, argument, spec, args)
        string_vector_append(arguments, argument);
}

static void on_container_created(void *context, const char *, const struct error *err)
{
    struct task *task = context;
    task->engine_process = nullptr;
    const char *argv[] = { get_engine_name(task), "start", "--attach", task->name, nullptr };
    if (err)
        task_abort(task, err);
    else
        task_spawn(task, (struct shim_command){ .argv = argv, .inherit_environment = true });
}

static void create_container(struct task *task)
{
    cleanup_string_vector struct vector arguments = {}, variables = {};
    string_vector_append(&arguments, get_engine_name(task));
    string_vector_append(&arguments, "create");
    add_settings(&arguments, task);
    add_ports(&arguments, task);
    add_disk_binds(&arguments, task);
    cleanup_close int env_fd = memfd_create("environment", MFD_CLOEXEC);
    struct error err;
    if (add_environment(&arguments, &variables, env_fd, task->spec, &err) < 0 ||
        add_volumes(&arguments, task, &err) < 0) {
        task_abort(task, &err);
        return;
    }
    add_program(&arguments, task->spec);
    struct process_command command = { .argv = string_vector_get_argv(&arguments),
                                       .environment = string_vector_get_argv(&variables),
                                       .pass_fd = env_fd };
    run_engine_command(task, &command, CREATE_TIMEOUT_MS, on_container_created);
}

static void remove_container(struct task *task, process_done_fn *done)
{
    const char *docker[] = { "docker", "rm", "--force", "--volumes", task->name, nullptr };
    const char *podman[] = { "podman",   "rm",       "--force",  "--volumes",
                             "--ignore", "--time=0", task->name, nullptr };
    run_engine_command(task, &(struct process_command){ .argv = is_podman(task) ? podman : docker },
                       COMMAND_TIMEOUT_MS, done);
}

static void on_name_released(void *context, const char *, const struct error *err)
{
    struct task *task = context;
    task->engine_process = nullptr;
    if (err)
        task_abort(task, err);
    else
        create_container(task);
}

static void on_containers_pruned(void *context, const char *output, const struct error *err)
{
    struct task *task = context;
    task->allocation->runner->is_docker_pruned = !err;
    on_name_released(task, output, nullptr);
}

/* First removes the stopped containers of earlier boots. With --rm Docker would do that, but
 * 20.10 then also removes running ones in a live restore. */
static void launch_container(struct task *task)
{
    task->container.pid = 0;
    task->sigkill_at_ms = 0;
    cleanup_free char *boot_filter =
        xasprintf("--filter=label!=berth.boot=%s", task_get_boot_id(task->allocation));
    const char *argv[] = {
        "docker", "container", "prune", "--force", "--filter=label=berth.boot", boot_filter, nullptr
    };
    if (task->needs_removal)
        remove_container(task, on_name_released);
    else if (is_podman(task) || task->allocation->runner->is_docker_pruned)
        create_container(task);
    else
        run_engine_command(task, &(struct process_command){ .argv = argv }, COMMAND_TIMEOUT_MS,
                           on_containers_pruned);
}

static void cancel_engine_command(struct task *task)
{
    process_cancel(TAKE(task->engine_process));
}

static void inspect_container(struct task *task);

static void on_container_inspected(void *context, const char *output, const struct error *err)
{
    struct task *task = context;
    task->engine_process = nullptr;
    const char *pid_field = err ? nullptr : strstr(output, "pid=");
    pid_t pid = pid_field ? (pid_t)strtol(pid_field + strlen("pid="), nullptr, 10) : 0;
    struct error failure;
    if (err)
        task_retry_confirm(task, err);
    else if (pid <= 0 || !strstr(output, "running=true"))
        inspect_container(task);
    else if (process_get_identity(pid, &task->container, &failure) < 0)
        task_retry_confirm(task, &failure);
    else
        task_mark_running(task);
}

/* Neither engine reports the start while attached, so this polls until the container runs. */
static void inspect_container(struct task *task)
{
    const char *argv[] = { get_engine_name(task),
                           "container",
                           "inspect",
                           "--format=running={{.State.Running}} pid={{.State.Pid}}",
                           task->name,
                           nullptr };
    run_engine_command(task, &(struct process_command){ .argv = argv }, COMMAND_TIMEOUT_MS,
                       on_container_inspected);
}

/* The attached CLI exits with the container. If it does not, the container had not started or the
 * engine is unresponsive, and rm is the fallback. */
static void on_container_stopped(void *context, const char *, const struct error *)
{
    struct task *task = context;
    task->engine_process = nullptr;
    task_stop_shim(task, LOG_FLUSH_TIMEOUT_MS);
}

static void stop_container(struct task *task)
{
    cancel_engine_command(task);
    uint64_t timeout_ms = task->raw_spec->kill_timeout_ms;
    const char *argv[] = { get_engine_name(task), "stop", task->name, nullptr };
    run_engine_command(task, &(struct process_command){ .argv = argv },
                       timeout_ms + COMMAND_TIMEOUT_MS, on_container_stopped);
}

/* Proves the container's exit without the engine, which is down during a shutdown. */
static bool has_exited(const struct task *task)
{
    struct error err;
    cleanup_close int fd = task->container.pid ? process_open_pidfd(task->container, &err) : -1;
    return task->container.pid && fd < 0 && err.code == ERROR_NOT_FOUND;
}

/* The container outlives the shim when Docker's daemon restarts with live restore. */
static bool is_container_running(const struct task *task)
{
    return task->container.pid && !has_exited(task);
}

static void reattach_container(struct task *task)
{
    const char *argv[] = { get_engine_name(task), "attach", "--no-stdin", task->name, nullptr };
    task_spawn(task, (struct shim_command){ .argv = argv, .inherit_environment = true });
}

/* Stops the container while the engine is down, as in a shutdown with live restore. */
static void signal_container(struct task *task)
{
    struct error err;
    cleanup_close int fd = task->container.pid ? process_open_pidfd(task->container, &err) : -1;
    const char *name = task->raw_spec->kill_signal;
    if (fd < 0)
        return;
    if (!task->sigkill_at_ms) {
        task->sigkill_at_ms = clock_get_uptime_ms() + task->raw_spec->kill_timeout_ms;
        pidfd_send_signal(fd, *name ? signal_parse_name(name) : SIGTERM, nullptr, 0);
    } else if (clock_get_uptime_ms() >= task->sigkill_at_ms) {
        pidfd_send_signal(fd, SIGKILL, nullptr, 0);
    }
}

static void on_container_removed(void *context, const char *, const struct error *err)
{
    struct task *task = context;
    task->engine_process = nullptr;
    task->needs_removal = err;
    if (err)
        signal_container(task);
    task_finish_reaping(task, has_exited(task) ? nullptr : err);
}

static void reap_container(struct task *task)
{
    remove_container(task, on_container_removed);
}

const struct task_driver container_driver = {
    .launch = launch_container,
    .confirm = inspect_container,
    .is_running_without_shim = is_container_running,
    .reattach = reattach_container,
    .stop = stop_container,
    .reap = reap_container,
    .cancel = cancel_engine_command,
};
