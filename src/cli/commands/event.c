#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/progress.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"
#include "model/name.h"

#include <inttypes.h>

/* Uses no column alignment, so that --follow output has the same format as a list. */
static void print_event(const Event *event)
{
    bool is_default_namespace =
        string_equal(string_or_default(event->namespace_, DEFAULT_NAMESPACE), DEFAULT_NAMESPACE);
    cleanup_free char *object_name = xasprintf("  %s%s%s%s%s", event->kind, *event->name ? " " : "",
                                               is_default_namespace ? "" : event->namespace_,
                                               is_default_namespace ? "" : "/", event->name);
    cleanup_free char *text = format_event(event);
    output_print_text(stdout, STYLE_DIM, format_time(event->time_ms).text);
    output_print_text(stdout, STYLE_BOLD, object_name);
    if (*event->node && !string_equal(event->kind, "node")) {
        fputs(" on ", stdout);
        output_print_text(stdout, STYLE_PLAIN, event->node);
    }
    fputs(": ", stdout);
    output_print_text(stdout, event->problem ? STYLE_ERROR : STYLE_PLAIN, text);
    putchar('\n');
}

static void print_events(const struct invocation *invocation, const EventList *events)
{
    if (events->missed)
        output_print_warning("some events were missed here");
    repeated_each (const Event, event, events, items)
        if (invocation->json)
            show_json_line(event);
        else
            print_event(event);
}

static int follow_events(const struct invocation *invocation, const char *path, uint64_t index,
                         struct error *err)
{
    struct progress progress;
    if (progress_start(&progress, invocation, err) < 0)
        return -1;
    while (fflush(stdout) == 0) {
        cleanup_free char *poll_path = xasprintf("%s&index=%" PRIu64, path, index);
        cleanup_response struct client_response response = {};
        if (progress_long_poll(&progress,
                               (struct client_request){ .path = poll_path,
                                                        .response_type = &event_list__descriptor },
                               &response, err) < 0)
            return -1;
        const EventList *events = response.message;
        print_events(invocation, events);
        index = events->index;
    }
    return 0;
}

static int run_events(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *path = client_format_path(
        "/v1/events?namespace=%s",
        invocation_has_flag(invocation, "all-namespaces") ? "*" : invocation->namespace);
    client_add_query(&path, "kind", invocation->arguments[0]);
    client_add_query(&path, "name", invocation->arguments[1]);
    cleanup_free char *initial_path = xstrdup(path);
    client_add_query(&initial_path, "limit", invocation_get_flag(invocation, "limit"));
    cleanup_message EventList *events = client_get(initial_path, &event_list__descriptor, err);
    if (!events)
        return -1;
    bool is_following = invocation_has_flag(invocation, "follow");
    if (invocation->json && !is_following)
        show_json_array(REPEATED(events, items));
    else if (!events->n_items && !is_following)
        output_print_note("No events since the leader started. --follow waits for some.");
    else
        print_events(invocation, events);
    return is_following ? follow_events(invocation, path, events->index, err) : 0;
}

const struct verb event_verbs[] = {
    {
        .name = "events",
        .arguments = "[KIND] [NAME]",
        .summary = "Show recent events, and who requested each change",
        .details = "KIND is volume, snapshot, job, node or plugin. With --follow, --json prints "
                   "one object per line.",
        .examples = "berth events --follow\n"
                    "berth events volume data",
        .flags =
            (const struct flag[]){
                { .name = "follow", .short_name = 'f', .help = "keep printing new events" },
                { .name = "limit",
                  .value = "COUNT",
                  .help = "number of recent events to print (default 100)" },
                { .name = "all-namespaces",
                  .short_name = 'A',
                  .help = "show events in all namespaces" },
                {},
            },
        .run = run_events,
    },
    {},
};
