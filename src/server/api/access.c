#include "server/api/access.h"

#include "base/string_util.h"
#include "model/pairs.h"
#include "server/api/state.h"
#include "server/api/token.h"

static void authenticate_socket(const struct http_request *request, struct api_caller *ret)
{
    ret->is_agent = request->origin == HTTP_FROM_AGENT;
    ret->token = MESSAGE_NEW(token);
    ret->token->role = ret->is_agent ? TOKEN__ROLE__READ : TOKEN__ROLE__ADMIN;
    ret->label = ret->is_agent
                     ? xasprintf("the agent on %s", request->host)
                     : xasprintf("root on %s", string_or_default(request->host, "a server"));
    field_set(&ret->token->name, ret->label);
}

int caller_authenticate(const struct api *api, const struct http_request *request,
                        struct api_caller *ret, struct error *err)
{
    if (!*request->token && request->origin != HTTP_FROM_NETWORK) {
        authenticate_socket(request, ret);
        return 0;
    }
    const Token *token = token_verify(api, request->token, err);
    if (!token)
        return -1;
    ret->token = message_copy(token);
    ret->label = *token->name ? xasprintf("token %s (%s)", token->id, token->name)
                              : xasprintf("token %s", token->id);
    return 0;
}

void caller_done(struct api_caller *caller)
{
    message_free(caller->token);
    free(caller->label);
}

int caller_check_token(const struct api *api, const struct api_caller *caller, struct error *err)
{
    return *caller->token->id ? token_check_valid(api, caller->token->id, err) : 0;
}

int caller_require_role(const struct api_caller *caller, Token__Role role, const char *action,
                        struct error *err)
{
    if (caller->token->role >= role)
        return 0;
    struct enum_name required = enum_get_name(&token__role__descriptor, role);
    if (caller->is_agent)
        return error_set(err, ERROR_DENIED,
                         "%s requires the %s role, which an agent's socket lacks; run it on a "
                         "server, or set BERTH_TOKEN to one from `berth token create --role %s`",
                         action, required.text, required.text);
    return error_set(err, ERROR_DENIED, "%s requires the %s role, and this token has the %s role",
                     action, required.text, ENUM_NAME(token__role, caller->token->role));
}

bool caller_is_restricted(const struct api_caller *caller)
{
    return caller->token->n_namespaces > 0;
}

bool caller_can_access(const struct api_caller *caller, const char *namespace)
{
    repeated_each (const char, allowed, caller->token, namespaces)
        if (string_equal(allowed, namespace))
            return true;
    return !caller_is_restricted(caller);
}

int caller_check_namespace(const struct api_caller *caller, const char *namespace,
                           struct error *err)
{
    if (caller_can_access(caller, namespace))
        return 0;
    return error_set(err, ERROR_DENIED,
                     "this token is not for namespace \"%.128s\"; try --namespace %s", namespace,
                     caller->token->namespaces[0]);
}

static bool has_sensitive_values(const Sensitive *sensitive)
{
    return sensitive && protobuf_c_message_get_packed_size(&sensitive->base) > 0;
}

/* Any opaque parameter may select a path or a server, like the NFS driver's subDir. Agents are
 * exempt, because root on a host can already mount the volumes of every namespace. */
int caller_check_driver_input(const struct api_caller *caller, size_t parameter_count,
                              const Sensitive *sensitive, struct error *err)
{
    if (caller_is_restricted(caller) && (parameter_count || has_sensitive_values(sensitive)))
        return error_set(
            err, ERROR_DENIED,
            "%s can point a driver at another namespace's data, so they require a write token for "
            "all namespaces; ask for a class that has them, and use that",
            parameter_count ? "parameters" : "secrets and mount flags");
    if (!sensitive || !sensitive->n_secret_files)
        return 0;
    return caller_require_role(caller, TOKEN__ROLE__ADMIN,
                               "naming a file on the server in secret_files", err);
}

/* Returns the name of a set field that addresses a disk by driver handle, bypassing namespaces. */
static const char *find_disk_handle_field(const VolumeSpec *spec)
{
    if (*spec->external_id)
        return "external_id";
    if (*spec->clone_id)
        return "clone_id";
    if (*spec->snapshot_id)
        return "snapshot_id";
    return spec->n_context ? "context" : nullptr;
}

static bool has_secrets(const VolumeSpec *spec)
{
    return has_sensitive_values(spec->sensitive);
}

static const VolumeSpec *find_class_with_secrets(const struct core *core, const VolumeSpec *spec)
{
    const struct class *class = class_find(core, spec->namespace_, spec->class_);
    return class && has_secrets(class->record) ? class->record : nullptr;
}

/* Returns the spec from which the volume would inherit secrets, or nullptr. */
static const VolumeSpec *find_secret_source(const struct core *core, const VolumeSpec *spec)
{
    const struct volume *source = volume_find(core, spec->namespace_, spec->clone);
    if (source && has_secrets(source->record->spec))
        return source->record->spec;
    cleanup_free char *name = xstrndup(spec->from_snapshot, strcspn(spec->from_snapshot, "/"));
    const struct snapshot *snapshot = snapshot_find(core, spec->namespace_, name);
    for (size_t i = 0; snapshot && i < snapshot->record->n_members; i++) {
        const VolumeSpec *member = snapshot->record->members[i]->spec;
        if (member && has_secrets(member))
            return member;
    }
    const struct volume *existing = volume_find(core, spec->namespace_, spec->name);
    return find_class_with_secrets(core,
                                   existing && !*spec->class_ ? existing->record->spec : spec);
}

/* Returns the name of a set field that could redirect the secrets inherited from `source`. */
static const char *find_redirecting_field(const VolumeSpec *spec, const VolumeSpec *source)
{
    bool names_plugin = *spec->plugin || *spec->driver;
    if (names_plugin && !*source->plugin && !*source->driver)
        return "plugin";            /* if `source` has one, the core rejects a mismatch */
    if (spec->n_mutable_parameters) /* in CSI, these override `parameters` */
        return "mutable parameters";
    repeated_each (const Pair, pair, spec, parameters) {
        const char *inherited = pairs_get(REPEATED(source, parameters), pair->key);
        if (!inherited || !string_equal(inherited, pair->value))
            return "parameters";
    }
    return has_secrets(spec) ? "secrets or mount flags" : nullptr;
}

int caller_check_spec(const struct api_caller *caller, const struct core *core,
                      const VolumeSpec *spec, struct error *err)
{
    size_t parameter_count = spec->n_parameters + spec->n_mutable_parameters;
    if (caller_check_driver_input(caller, parameter_count, spec->sensitive, err) < 0)
        return -1;
    if (!caller->is_agent && !caller_is_restricted(caller))
        return 0;
    const char *field = find_disk_handle_field(spec);
    if (field)
        return error_set(
            err, ERROR_DENIED,
            "%s can reach any disk of the driver, so it requires a write token for all namespaces",
            field);
    const VolumeSpec *source = find_secret_source(core, spec);
    if (source && (field = find_redirecting_field(spec, source)))
        return error_set(err, ERROR_DENIED,
                         "the volume gets secrets from %s, so giving it its own %s requires a "
                         "write token for all namespaces",
                         source->name, field);
    return 0;
}
