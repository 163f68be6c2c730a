/* Authentication and authorization of API callers. docs/security.md gives the reasons. */
#pragma once
#include "core/query.h"
#include "http/request.h"
#include "proto/api.pb-c.h"

struct api;

struct api_caller {
    Token *token;  /* owned copy; the id is empty for a Unix socket caller */
    bool is_agent; /* request without a token on an agent's socket */
    char *label;   /* for logs and events: "token ID (NAME)" */
};

[[nodiscard]] int caller_authenticate(const struct api *api, const struct http_request *request,
                                      struct api_caller *ret, struct error *err);
void caller_done(struct api_caller *caller);
/* Fails if the caller's token has expired or been revoked since caller_authenticate. */
[[nodiscard]] int caller_check_token(const struct api *api, const struct api_caller *caller,
                                     struct error *err);

/* Fails unless the caller has at least `role`. `action` is the subject of the error message. */
[[nodiscard]] int caller_require_role(const struct api_caller *caller, Token__Role role,
                                      const char *action, struct error *err);

/* Returns true if the caller's token is restricted to a list of namespaces. */
bool caller_is_restricted(const struct api_caller *caller);
bool caller_can_access(const struct api_caller *caller, const char *namespace);
[[nodiscard]] int caller_check_namespace(const struct api_caller *caller, const char *namespace,
                                         struct error *err);

/* Fails unless the caller is authorized to set every field of the volume or class `spec`. */
[[nodiscard]] int caller_check_spec(const struct api_caller *caller, const struct core *core,
                                    const VolumeSpec *spec, struct error *err);
/* Fails unless the caller is authorized to pass opaque parameters and secrets to a driver.
 * `sensitive` may be nullptr. */
[[nodiscard]] int caller_check_driver_input(const struct api_caller *caller, size_t parameter_count,
                                            const Sensitive *sensitive, struct error *err);
