#include "model/validate.h"

#include "base/map.h"
#include "base/string_util.h"
#include "model/constraint.h"
#include "model/message.h"
#include "model/name.h"
#include "model/task_variables.h"

#include <signal.h>

static constexpr int GROUP_MAX_TASKS = 64;
static constexpr int GROUP_MAX_PORTS = 64;
static constexpr int JOB_MAX_COUNT = 100000;

/* Rejects duplicates in an array of messages, each with a string field at `offset`. */
static int check_unique(const char *kind, size_t count, const void *items, size_t offset,
                        struct error *err)
{
    cleanup_map struct map seen = {};
    pointers_each (char, item, items, count) {
        const char *name = *(char **)(item + offset);
        if (map_get(&seen, name))
            return error_set_invalid("%s \"%.128s\" appears twice", kind, name);
        map_put(&seen, name, item);
    }
    return 0;
}

#define CHECK_UNIQUE(kind, message, field, key)                                                    \
    check_unique(kind, REPEATED(message, field), offsetof(typeof(**(message)->field), key), err)

static bool has_parent_component(const char *path)
{
    for (; *path; path += strspn(path, "/")) {
        size_t length = strcspn(path, "/");
        if (length == 2 && string_skip_prefix(path, ".."))
            return true;
        path += length;
    }
    return false;
}

int validate_sub_path(const char *path, struct error *err)
{
    if (*path == '/' || has_parent_component(path))
        return error_set_invalid(
            "the sub-path \"%.256s\" leaves the volume: make it relative, without \"..\"", path);
    return 0;
}

int signal_parse_name(const char *name)
{
    const char *bare = string_skip_prefix(name, "SIG");
    for (int number = 1; number < NSIG; number++)
        if (sigabbrev_np(number) && string_equal(sigabbrev_np(number), bare ? bare : name))
            return number;
    return -1;
}

static int check_source(const GroupSpec *group, const VolumeRequest *request, struct error *err)
{
    const char *volume_group = string_skip_prefix(request->source, GROUP_SOURCE_PREFIX);
    if (!*request->source)
        return error_set_invalid("it needs a source: a volume's name, or group:NAME");
    if (volume_group && (request->per_alloc || request->create))
        return error_set_invalid("a group as its source goes with neither per_alloc nor create");
    if (volume_group)
        return name_check("group", volume_group, err);
    cleanup_free char *last = xasprintf("%s[%u]", request->source, group->count);
    if (name_check("volume", request->source, err) < 0 ||
        (request->per_alloc && name_check("volume", last, err) < 0))
        return -1;
    if (request->create && *request->create->external_id)
        return error_set_invalid("create makes a new disk, so it takes no external_id");
    return request->create ? validate_volume_fields(request->create, err) : 0;
}

static AccessMode get_requested_mode(const VolumeRequest *request)
{
    if (request->capability && request->capability->access_mode)
        return request->capability->access_mode;
    const VolumeSpec *create = request->create;
    return create && create->n_capabilities == 1 ? create->capabilities[0]->access_mode
                                                 : ACCESS_MODE__NO_MODE;
}

static int check_volume_request(const GroupSpec *group, const VolumeRequest *request,
                                struct error *err)
{
    if (check_source(group, request, err) < 0)
        return -1;
    AccessMode mode = get_requested_mode(request);
    bool shared = group->count > 1 && !request->per_alloc &&
                  !string_skip_prefix(request->source, GROUP_SOURCE_PREFIX);
    if (shared && mode == ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER)
        return error_set_invalid(
            "%s allows one holder, but count is %u: set per_alloc = true, or use a "
            "source of group:NAME",
            ENUM_NAME(access_mode, mode), group->count);
    if (!request->read_only && (mode == ACCESS_MODE__SINGLE_NODE_READER_ONLY ||
                                mode == ACCESS_MODE__MULTI_NODE_READER_ONLY))
        return error_set_invalid("%s needs read_only = true", ENUM_NAME(access_mode, mode));
    return 0;
}

static int check_mount(const GroupSpec *group, const VolumeMount *mount, struct error *err)
{
    bool known = false;
    repeated_each (VolumeRequest, request, group, volumes)
        known = known || string_equal(request->label, mount->volume);
    if (!known)
        return error_set_invalid(
            "it mounts \"%.128s\", but its group has no volume block with that label",
            mount->volume);
    if (!mount->destination[strspn(mount->destination, "/.")] ||
        has_parent_component(mount->destination))
        return error_set_invalid("the mount of %s needs a destination below /, without \"..\"",
                                 mount->volume);
    if (strstr(mount->sub_path, "${"))
        return error_set_invalid("the sub-path of %s cannot hold a variable", mount->volume);
    return validate_sub_path(mount->sub_path, err);
}

static int check_program(const TaskSpec *task, struct error *err)
{
    bool container = task->driver != TASK_SPEC__DRIVER__RAW_EXEC;
    if (container && !*task->image)
        return error_set_invalid("its config needs an image");
    if (!container && !*task->command)
        return error_set_invalid("its config needs a command");
    if (!container && (*task->image || task->n_entrypoint || task->n_ports))
        return error_set_invalid(
            "image, entrypoint and ports are for docker and podman, not for raw_exec");
    if (*task->image == '-' || *task->user == '-')
        return error_set_invalid("an image or a user cannot start with -");
    if (*task->kill_signal && signal_parse_name(task->kill_signal) < 0)
        return error_set_invalid("\"%.64s\" is not a signal, such as SIGTERM", task->kill_signal);
    repeated_each (Pair, variable, task, env)
        if (!*variable->key || strpbrk(variable->key, "=\n"))
            return error_set_invalid("a key of env is empty, or holds = or a line break");
    return 0;
}

static int check_port_use(const GroupSpec *group, const char *label, struct error *err)
{
    repeated_each (Port, port, group, ports)
        if (string_equal(port->label, label))
            return 0;
    return error_set_invalid("it uses the port \"%.128s\", which its group's network block lacks",
                             label);
}

static int check_variables(GroupSpec *group, const TaskSpec *task, struct error *err)
{
    AllocationSpec work = ALLOCATION_SPEC__INIT;
    work.group = group;
    cleanup_message TaskSpec *resolved = nullptr;
    return task_variables_expand(&(struct task_variable_inputs){ .work = &work, .task = task },
                                 &resolved, err);
}

static int check_task(GroupSpec *group, const TaskSpec *task, struct error *err)
{
    if (check_program(task, err) < 0 || CHECK_UNIQUE("the env key", task, env, key) < 0 ||
        CHECK_UNIQUE("the meta key", task, meta, key) < 0 ||
        CHECK_UNIQUE("the destination", task, mounts, destination) < 0)
        return -1;
    repeated_each (VolumeMount, mount, task, mounts)
        if (check_mount(group, mount, err) < 0)
            return -1;
    repeated_each (char, label, task, ports)
        if (check_port_use(group, label, err) < 0)
            return -1;
    return check_variables(group, task, err);
}

static int check_network(const GroupSpec *group, struct error *err)
{
    const char *mode = string_or_default(group->network_mode, "host");
    if (!string_equal(mode, "host") && !string_equal(mode, "bridge"))
        return error_set_invalid("the network mode must be host or bridge, not \"%.64s\"", mode);
    if (string_equal(mode, "bridge") &&
        (group->n_tasks > 1 || group->tasks[0]->driver == TASK_SPEC__DRIVER__RAW_EXEC))
        return error_set_invalid(
            "bridge mode is for a group of one docker or podman task; use host mode, "
            "where tasks reach each other at ${NOMAD_ADDR_label}");
    for (size_t i = 0; i < group->n_ports; i++) {
        const Port *port = group->ports[i];
        if (name_check("port", port->label, err) < 0)
            return -1;
        if (port->static_ > UINT16_MAX || port->to > UINT16_MAX)
            return error_set_invalid("port %s is above %d", port->label, UINT16_MAX);
        for (size_t j = 0; j < i; j++)
            if (port->static_ && port->static_ == group->ports[j]->static_)
                return error_set_invalid("the static port %u appears twice", port->static_);
    }
    return CHECK_UNIQUE("port", group, ports, label);
}

static int check_group_limits(const GroupSpec *group, struct error *err)
{
    if (group->n_tasks == 0)
        return error_set_invalid("it needs a task");
    if (group->count > GROUP_MAX_COUNT)
        return error_set_invalid("its count is over the limit of %d", GROUP_MAX_COUNT);
    if (group->n_volumes > GROUP_MAX_VOLUMES)
        return error_set_invalid("it is over the limit of %d volumes", GROUP_MAX_VOLUMES);
    if (group->n_tasks > GROUP_MAX_TASKS)
        return error_set_invalid("it is over the limit of %d tasks", GROUP_MAX_TASKS);
    if (group->n_ports > GROUP_MAX_PORTS)
        return error_set_invalid("it is over the limit of %d ports", GROUP_MAX_PORTS);
    return 0;
}

static int check_group(GroupSpec *group, struct error *err)
{
    if (check_group_limits(group, err) < 0 || check_network(group, err) < 0 ||
        CHECK_UNIQUE("volume", group, volumes, label) < 0 ||
        CHECK_UNIQUE("task", group, tasks, name) < 0)
        return -1;
    repeated_each (Constraint, constraint, group, constraints)
        if (constraint_check(constraint, err) < 0)
            return -1;
    repeated_each (VolumeRequest, request, group, volumes) {
        if (name_check("volume", request->label, err) < 0)
            return -1;
        if (check_volume_request(group, request, err) < 0)
            return error_wrap(err, "volume %s", request->label);
    }
    repeated_each (TaskSpec, task, group, tasks) {
        if (name_check("task", task->name, err) < 0)
            return -1;
        if (check_task(group, task, err) < 0)
            return error_wrap(err, "task %s", task->name);
    }
    return 0;
}

static int check_job(const JobSpec *job, struct error *err)
{
    if ((*job->namespace_ && name_check("namespace", job->namespace_, err) < 0) ||
        validate_message(job, JOB_MAX_BYTES, err) < 0 ||
        CHECK_UNIQUE("group", job, groups, name) < 0)
        return -1;
    if (job->n_groups == 0)
        return error_set_invalid("it needs a group with a task");
    repeated_each (char, datacenter, job, datacenters)
        if (!*datacenter || strlen(datacenter) > NAME_MAX_BYTES || strstr(datacenter, "${"))
            return error_set_invalid(
                "\"%.128s\" is not a datacenter's name or a pattern such as eu-*", datacenter);
    uint64_t count = 0;
    repeated_each (GroupSpec, group, job, groups) {
        if (name_check("group", group->name, err) < 0)
            return -1;
        if (check_group(group, err) < 0)
            return error_wrap(err, "group %s", group->name);
        count += group->count;
    }
    if (count > JOB_MAX_COUNT)
        return error_set_invalid("its groups' counts add up to more than the limit of %d",
                                 JOB_MAX_COUNT);
    return 0;
}

int validate_job(const JobSpec *job, struct error *err)
{
    if (name_check("job", job->name, err) < 0)
        return -1;
    return check_job(job, err) < 0 ? error_wrap(err, "job %s", job->name) : 0;
}
