#include "base/event_loop.h"

#include <event2/event.h>

struct event_base *event_loop_new(struct error *err)
{
    struct event_base *loop = event_base_new();
    if (!loop)
        error_fill_errno(err, "create the event loop");
    return loop;
}
