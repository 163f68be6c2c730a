/* A server's revision file is written only while it leads. After a rollback of a shared store
 * another server may be elected, so each follower reports its file to each new leader. */
#include "base/clock.h"
#include "grpc/client.h"
#include "link/service.h"
#include "server/internal.h"
#include "store/revision.h"

static constexpr uint64_t REPORT_TIMEOUT_MS = 5000;
static constexpr uint64_t RETRY_DELAY_MS = 250;

static void on_report_done(void *context, const void *, const struct grpc_status *status)
{
    struct server *server = context;
    if (status->code != GRPC_OK && status->code != GRPC_CANCELLED &&
        status->code != GRPC_UNIMPLEMENTED)
        evtimer_add(server->revision_report_timer, TIMEVAL_MS(RETRY_DELAY_MS));
}

void revision_report_on_timer(evutil_socket_t, short, void *context)
{
    struct server *server = context;
    RevisionReport report = REVISION_REPORT__INIT;
    report.revision = revision_file_get(server->revision_file);
    if (server->leader && !server->elected && report.revision)
        grpc_call(server->leader, &link_methods[LINK_REPORT_REVISION], &report,
                  &(struct grpc_options){ .timeout_ms = REPORT_TIMEOUT_MS }, on_report_done,
                  server);
}

void handle_revision_report(void *context, struct grpc_stream *stream, const void *request)
{
    const RevisionReport *report = request;
    if (!stream_is_server(stream))
        return grpc_finish(stream, GRPC_PERMISSION_DENIED, "only a server may report a revision");
    struct term *term = stream_require_leader(context, stream);
    if (!term)
        return;
    if (term_is_revision_lost(term, report->revision))
        term_restart_after_rollback(term, report->revision, grpc_get_peer_address(stream));
    grpc_reply(stream, &(Empty)EMPTY__INIT);
}
