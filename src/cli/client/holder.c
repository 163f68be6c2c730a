#include "cli/client/holder.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/progress.h"

#include <inttypes.h>
#include <libgen.h>

static int request_holder(const struct invocation *invocation, const struct progress *progress,
                          HolderRequest body, struct client_response *ret, struct error *err)
{
    body.detach = progress->detach;
    cleanup_free char *path = client_format_path("/v1/holders?namespace=%s", invocation->namespace);
    return client_call(&(struct client_request){ .method = "POST",
                                                 .path = path,
                                                 .body = &body,
                                                 .response_type = &holder__descriptor,
                                                 .wait_ms = progress_get_wait_ms(progress),
                                                 .is_idempotent = true },
                       ret, err);
}

static int wait_for_update(struct progress *progress, const Holder *holder,
                           struct client_response *ret, struct error *err)
{
    cleanup_free char *index = xasprintf("%" PRIu64, holder->index);
    cleanup_free char *path =
        client_format_path("/v1/holders/%s?index=%s", holder->claim->id, index);
    return progress_long_poll(
        progress, (struct client_request){ .path = path, .response_type = &holder__descriptor },
        ret, err);
}

/* Returns 0 and clears the deadline if the holder is already running. Otherwise returns -1, and the
 * caller reports its timeout error. */
static int withdraw_holder(struct progress *progress, const Holder *holder)
{
    cleanup_free char *path = client_format_path("/v1/holders/%s?withdraw", holder->claim->id);
    cleanup_response struct client_response response = {};
    struct error ignored; /* the agent also withdraws a holder that no client polls */
    if (client_call(&(struct client_request){ .method = "DELETE",
                                              .path = path,
                                              .response_type = &holder__descriptor },
                    &response, &ignored) < 0 ||
        ((Holder *)response.message)->state != HOLDER__STATE__RUNNING)
        return -1;
    progress->deadline_ms = 0;
    return 0;
}

int holder_acquire(const struct invocation *invocation, const HolderRequest *request, Holder **ret,
                   struct error *err)
{
    struct progress progress;
    cleanup_response struct client_response response = {};
    if (progress_start(&progress, invocation, err) < 0 ||
        request_holder(invocation, &progress, *request, &response, err) < 0)
        return -1;
    for (;;) {
        cleanup_message Holder *holder = TAKE(response.message);
        client_response_done(&response);
        bool running = holder->state == HOLDER__STATE__RUNNING;
        if (running && !string_is_empty(holder->error))
            return error_set(err, ERROR_CONFLICT, "%s", holder->error);
        if (running || progress.detach) {
            *ret = TAKE(holder);
            return 0;
        }
        if (progress_report(&progress, holder->waiting, err) < 0 &&
            withdraw_holder(&progress, holder) < 0)
            return -1;
        /* A restarted agent has no record of a waiting holder, so the request is repeated. */
        if (wait_for_update(&progress, holder, &response, err) < 0 &&
            (err->code != ERROR_NOT_FOUND ||
             request_holder(invocation, &progress, *request, &response, err) < 0))
            return -1;
    }
}

char *holder_resolve_path(const char *path)
{
    char *resolved = realpath(path, nullptr);
    if (resolved)
        return resolved;
    cleanup_free char *dirname_buffer = xstrdup(path);
    cleanup_free char *basename_buffer = xstrdup(path);
    const char *parent = dirname(dirname_buffer);
    if (string_equal(parent, path))
        return xstrdup(path);
    cleanup_free char *resolved_parent = holder_resolve_path(parent);
    return xasprintf("%s/%s", string_equal(resolved_parent, "/") ? "" : resolved_parent,
                     basename(basename_buffer));
}
