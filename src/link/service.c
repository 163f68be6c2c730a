#include "link/service.h"

#include "proto/link.pb-c.h"
#include "proto/service.pb-c.h"

const struct grpc_method link_methods[LINK_RPC_COUNT] = {
    [LINK_WATCH] = { "/berth.Link/Watch", &empty__descriptor, &leadership__descriptor, true },
    [LINK_SESSION] = { "/berth.Link/Session", &to_server__descriptor, &to_agent__descriptor, true },
    [LINK_JOIN] = { "/berth.Link/Join", &enrollment__descriptor, &credentials__descriptor, false },
    [LINK_RENEW] = { "/berth.Link/Renew", &enrollment__descriptor, &credentials__descriptor,
                     false },
    [LINK_FORWARD] = { "/berth.Link/Forward", &forward_request__descriptor,
                       &forward_reply__descriptor, false },
    [LINK_REPORT_REVISION] = { "/berth.Link/ReportRevision", &revision_report__descriptor,
                               &empty__descriptor, false },
};
