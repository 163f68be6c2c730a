#include "cli/client/progress.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "cli/framework/output.h"

#include <sys/param.h>

static constexpr uint64_t REPORT_DELAY_MS = 2000;
static constexpr uint64_t LONG_POLL_MAX_MS = 60'000;

int progress_start(struct progress *progress, const struct invocation *invocation,
                   struct error *err)
{
    *progress = (struct progress){
        .started_ms = clock_get_uptime_ms(),
        .detach = invocation_has_flag(invocation, "detach"),
        .is_terminal = isatty(STDERR_FILENO),
    };
    const char *timeout = invocation_get_flag(invocation, "timeout");
    uint64_t timeout_ms = 0;
    if (timeout && duration_parse(timeout, &timeout_ms, err) < 0)
        return error_wrap(err, "--timeout");
    if (timeout_ms)
        progress->deadline_ms = progress->started_ms + timeout_ms;
    return 0;
}

static void print_reason(struct progress *progress, uint64_t now_ms)
{
    progress->is_printed = true;
    if (progress->is_terminal) {
        cleanup_free char *line = xasprintf(
            "%6.2fs  %s", (double)(now_ms - progress->started_ms) / 1000, progress->reason);
        output_print_text(stderr, STYLE_DIM, line);
        fputc('\n', stderr);
    } else {
        output_print_note(
            "%s%s", strstr(progress->reason, "waiting ") ? "" : "waiting: ", progress->reason);
    }
}

int progress_report(struct progress *progress, const char *reason, struct error *err)
{
    uint64_t now_ms = clock_get_uptime_ms();
    if (*reason && strncmp(reason, progress->reason, sizeof progress->reason - 1) != 0) {
        snprintf(progress->reason, sizeof progress->reason, "%s", reason);
        progress->reason_since_ms = now_ms;
        progress->is_printed = false;
    }
    if (progress->deadline_ms && now_ms >= progress->deadline_ms)
        return error_set(err, ERROR_TIMEOUT, "timed out after %s: %s",
                         duration_format(progress->deadline_ms - progress->started_ms).text,
                         string_or_default(progress->reason, "the daemon reported no wait reason"));
    if (*progress->reason && !progress->is_printed &&
        (progress->is_terminal || now_ms - progress->reason_since_ms >= REPORT_DELAY_MS))
        print_reason(progress, now_ms);
    return 0;
}

uint64_t progress_get_wait_ms(const struct progress *progress)
{
    uint64_t now_ms = clock_get_uptime_ms();
    uint64_t until_ms = now_ms + LONG_POLL_MAX_MS;
    if (!progress->is_printed)
        until_ms = (*progress->reason ? progress->reason_since_ms : now_ms) + REPORT_DELAY_MS;
    if (progress->deadline_ms)
        until_ms = MIN(until_ms, progress->deadline_ms);
    return until_ms > now_ms ? until_ms - now_ms : 1;
}

int progress_long_poll(struct progress *progress, struct client_request request,
                       struct client_response *ret, struct error *err)
{
    request.is_idempotent = true;
    request.deadline_ms = progress->deadline_ms;
    for (;;) {
        request.wait_ms = progress_get_wait_ms(progress);
        if (client_call(&request, ret, err) == 0)
            return 0;
        if (err->code != ERROR_UNAVAILABLE && err->code != ERROR_TIMEOUT)
            return -1;
        cleanup_free char *reason =
            xasprintf("%.*s; trying again", (int)strcspn(err->text, "\n"), err->text);
        if (progress_report(progress, reason, err) < 0)
            return -1;
    }
}
