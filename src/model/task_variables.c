#include "model/task_variables.h"

#include "base/map.h"
#include "base/string_util.h"
#include "model/constraint.h"
#include "model/name.h"
#include "model/pairs.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

/* Limit on the total size of all substitutions in one task. */
static constexpr int EXPANSION_MAX_BYTES = 1 << 20;

struct variable_scope {
    const Host *host;
    struct map variables; /* to owned Pairs */
    size_t expanded_bytes;
    bool in_environment; /* a "${...}" may be part of a password, so errors omit it */
};

/* Takes ownership of `value`. */
static void set_variable(struct variable_scope *scope, const char *name, char *value)
{
    Pair *pair = map_get(&scope->variables, name);
    if (!pair) {
        pair = MESSAGE_NEW(pair);
        field_set(&pair->key, name);
        map_put(&scope->variables, name, pair);
    }
    field_take(&pair->value, value);
}

/* Replaces the characters of a port label or meta key that are invalid in a variable name. */
static void sanitize_name(char *name)
{
    for (; *name; name++)
        if (!isalnum((unsigned char)*name) && *name != '.')
            *name = '_';
}

/* Sets the variable NOMAD_<kind><label>. */
PRINTF_LIKE(4)
static void set_nomad_variable(struct variable_scope *scope, const char *kind, const char *label,
                               const char *format, ...)
{
    cleanup_free char *name = xasprintf("NOMAD_%s%s", kind, label);
    sanitize_name(name);
    va_list args;
    va_start(args, format);
    set_variable(scope, name, xvasprintf(format, args));
    va_end(args);
}

static void set_identity_variables(struct variable_scope *scope,
                                   const struct task_variable_inputs *inputs)
{
    const AllocationSpec *work = inputs->work;
    const char *const variables[][2] = {
        { "ALLOC_DIR", inputs->alloc_dir },
        { "TASK_DIR", inputs->task_dir },
        { "SECRETS_DIR", inputs->secrets_dir },
        { "ALLOC_ID", work->allocation_id },
        { "TASK_NAME", inputs->task->name },
        { "GROUP_NAME", work->group->name },
        { "JOB_ID", work->job },
        { "JOB_NAME", work->job },
        { "NAMESPACE", inputs->namespace },
        { "DC", host_get_attribute(inputs->host, "node.datacenter") },
        { "REGION", "global" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        set_nomad_variable(scope, variables[i][0], "", "%s",
                           string_or_default(variables[i][1], ""));
    set_nomad_variable(scope, "SHORT_ALLOC_ID", "", "%.8s", work->allocation_id);
    set_nomad_variable(scope, "ALLOC_NAME", "", "%s.%s[%u]", work->job, work->group->name,
                       work->index);
    set_nomad_variable(scope, "ALLOC_INDEX", "", "%u", work->index);
    set_nomad_variable(scope, "CPU_LIMIT", "", "%u", inputs->task->cpu_mhz);
    set_nomad_variable(scope, "MEMORY_LIMIT", "", "%u", inputs->task->memory_mib);
}

static void set_port_variables(struct variable_scope *scope,
                               const struct task_variable_inputs *inputs)
{
    const GroupSpec *group = inputs->work->group;
    const char *address = string_or_default(inputs->address, "");
    bool ipv6 = strchr(address, ':');
    for (size_t i = 0; i < group->n_ports; i++) {
        const Port *port = group->ports[i];
        uint32_t host_port = inputs->host_ports ? inputs->host_ports[i] : port->static_;
        uint32_t task_port = port->to ? port->to : host_port;
        cleanup_free char *endpoint = xasprintf(ipv6 ? "[%s]:%u" : "%s:%u", address, host_port);
        set_nomad_variable(scope, "PORT_", port->label, "%u", task_port);
        set_nomad_variable(scope, "ALLOC_PORT_", port->label, "%u", task_port);
        set_nomad_variable(scope, "HOST_PORT_", port->label, "%u", host_port);
        set_nomad_variable(scope, "IP_", port->label, "%s", address);
        set_nomad_variable(scope, "HOST_IP_", port->label, "%s", address);
        set_nomad_variable(scope, "ADDR_", port->label, "%s", endpoint);
        set_nomad_variable(scope, "HOST_ADDR_", port->label, "%s", endpoint);
    }
}

static const char *look_up_variable(const struct variable_scope *scope, const char *start,
                                    size_t length)
{
    cleanup_free char *name = xstrndup(start, length);
    if (string_skip_prefix(name, "NOMAD_"))
        sanitize_name(name);
    const Pair *pair = map_get(&scope->variables, name);
    return pair ? pair->value : host_get_attribute(scope->host, name);
}

static int reject_variable(const struct variable_scope *scope, const char *start, struct error *err)
{
    const char *name = start + strlen("${");
    bool has_known_prefix = string_skip_prefix(name, "NOMAD_") ||
                            string_skip_prefix(name, "node.") ||
                            string_skip_prefix(name, "meta.") || string_skip_prefix(name, "attr.");
    if (scope->in_environment && !has_known_prefix)
        start = "${...}";
    int length = (int)MIN(strcspn(start, "}") + 1, NAME_MAX_BYTES);
    if (scope->host)
        return error_set(err, ERROR_INVALID, "%.*s has no value on host %s", length, start,
                         scope->host->name);
    return error_set(err, ERROR_INVALID,
                     "%.*s is not a runtime variable or a key of env; to keep it as it is, "
                     "start it with $${",
                     length, start);
}

static int write_expanded(struct variable_scope *scope, const char *text, FILE *out,
                          struct error *err)
{
    for (const char *start; (start = strstr(text, "${"));) {
        bool escaped = start > text && start[-1] == '$';
        fwrite(text, 1, (size_t)(start - text) - escaped, out);
        const char *name = start + strlen("${");
        size_t length = strcspn(name, "$}");
        const char *value = name[length] == '}' ? look_up_variable(scope, name, length) : nullptr;
        if (!value && !escaped)
            return reject_variable(scope, start, err);
        scope->expanded_bytes += value ? strlen(value) : 0;
        if (scope->expanded_bytes > EXPANSION_MAX_BYTES)
            return error_set(err, ERROR_INVALID, "its variables expand past the limit of 1MiB");
        fputs(value ? value : "${", out);
        text = value ? name + length + 1 : name;
    }
    fputs(text, out);
    return 0;
}

static int expand_string(struct variable_scope *scope, char **field, struct error *err)
{
    if (!strstr(*field, "${"))
        return 0;
    char *expanded;
    size_t size;
    FILE *out = open_memstream(&expanded, &size);
    int result = out ? write_expanded(scope, *field, out, err) : -1;
    if (!out || fclose(out) != 0)
        abort(); /* out of memory */
    field_take(field, expanded);
    return result;
}

static int expand_strings(struct variable_scope *scope, size_t count, char **fields,
                          struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (expand_string(scope, &fields[i], err) < 0)
            return -1;
    return 0;
}

/* An entry can refer to earlier entries. */
static int expand_environment(struct variable_scope *scope, TaskSpec *task, struct error *err)
{
    repeated_each (Pair, pair, task, meta) {
        if (expand_string(scope, &pair->value, err) < 0)
            return error_wrap(err, "meta %s", pair->key);
        cleanup_free char *upper = xstrdup(pair->key);
        for (char *c = upper; *c; c++)
            *c = (char)toupper((unsigned char)*c);
        set_nomad_variable(scope, "META_", pair->key, "%s", pair->value);
        set_nomad_variable(scope, "META_", upper, "%s", pair->value);
    }
    scope->in_environment = true;
    repeated_each (Pair, pair, task, env) {
        if (expand_string(scope, &pair->value, err) < 0)
            return error_wrap(err, "env %s", pair->key);
        set_variable(scope, pair->key, xstrdup(pair->value));
    }
    scope->in_environment = false;
    return 0;
}

static int expand_task(struct variable_scope *scope, TaskSpec *task, struct error *err)
{
    if (expand_environment(scope, task, err) < 0 || expand_string(scope, &task->image, err) < 0 ||
        expand_string(scope, &task->command, err) < 0 ||
        expand_string(scope, &task->user, err) < 0 ||
        expand_strings(scope, REPEATED(task, args), err) < 0 ||
        expand_strings(scope, REPEATED(task, entrypoint), err) < 0)
        return -1;
    repeated_each (VolumeMount, mount, task, mounts)
        if (expand_string(scope, &mount->destination, err) < 0)
            return -1;
    return 0;
}

int task_variables_expand(const struct task_variable_inputs *inputs, TaskSpec **ret,
                          struct error *err)
{
    struct variable_scope scope = { .host = inputs->host };
    set_identity_variables(&scope, inputs);
    set_port_variables(&scope, inputs);
    cleanup_message TaskSpec *task = message_copy(inputs->task);
    int result = expand_task(&scope, task, err);
    repeated_clear(task, env);
    map_each (Pair, pair, &scope.variables)
        repeated_add(task, env, pair);
    map_done(&scope.variables);
    if (result == 0)
        *ret = TAKE(task);
    return result;
}
