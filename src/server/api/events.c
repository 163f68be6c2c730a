#include "server/api/events.h"

#include "base/clock.h"
#include "base/string_util.h"
#include "server/api/routes.h"

#include <sys/param.h>

#define EVENTS_TOPIC "event"

static constexpr size_t TEXT_MAX_BYTES = 512;
static constexpr size_t HISTORY_MAX_BYTES = 1536; /* of one object */
static constexpr size_t HISTORIES_MAX_BYTES = 12 << 20;
static constexpr size_t HISTORY_OVERHEAD_BYTES = 128; /* its map entry */
static constexpr int PAGE_DEFAULT_EVENTS = 100;
static constexpr int PAGE_MAX_EVENTS = 512;

/* Packed events without the object's identity, oldest first, each prefixed by a uint16_t size. */
struct event_history {
    size_t size;
    uint8_t data[];
};

static size_t get_entry_size(const uint8_t *entry)
{
    uint16_t size;
    memcpy(&size, entry, sizeof size);
    return sizeof size + size;
}

static struct event_history *take_history(struct timeline *timeline, const char *topic)
{
    struct event_history *history = map_remove(&timeline->histories, topic);
    if (history)
        timeline->history_bytes -= history->size + HISTORY_OVERHEAD_BYTES;
    return history;
}

void timeline_remove_history(struct timeline *timeline, const char *topic)
{
    free(take_history(timeline, topic));
}

static void append_to_history(struct timeline *timeline, const char *topic, Event event)
{
    event.kind = event.namespace_ = event.name = event.plugin = nullptr;
    uint16_t size = (uint16_t)event__get_packed_size(&event);
    cleanup_free struct event_history *old = take_history(timeline, topic);
    size_t added = sizeof size + size, kept = old ? old->size : 0;
    while (kept && kept + added > HISTORY_MAX_BYTES)
        kept -= get_entry_size(old->data + old->size - kept);

    struct event_history *history = xmalloc(sizeof *history + kept + added);
    history->size = kept + added;
    if (kept)
        memcpy(history->data, old->data + old->size - kept, kept);
    event__pack(&event, mempcpy(history->data + kept, &size, sizeof size));
    map_put(&timeline->histories, topic, history);
    timeline->history_bytes += history->size + HISTORY_OVERHEAD_BYTES;
    while (timeline->history_bytes > HISTORIES_MAX_BYTES)
        timeline_remove_history(
            timeline, list_first(&timeline->histories.entries, struct map_entry, link)->key);
}

void timeline_get_history(const struct api *api, const char *kind, const char *namespace,
                          const char *name, size_t *count, Event ***events)
{
    const struct event_history *history = map_get(
        &api->timeline.histories, topic_format(resource_find_type(kind), namespace, name).text);
    for (size_t offset = 0; history && offset < history->size;
         offset += get_entry_size(history->data + offset)) {
        const uint8_t *entry = history->data + offset;
        Event *event = message_unpack(&event__descriptor, entry + sizeof(uint16_t),
                                      get_entry_size(entry) - sizeof(uint16_t));
        field_set(&event->kind, kind);
        field_set(&event->namespace_, namespace);
        field_set(&event->name, name);
        repeated_append(count, events, event);
    }
}

void timeline_add_event(struct api *api, const Event *event)
{
    struct timeline *timeline = &api->timeline;
    cleanup_free char *text = xstrndup(event->text, TEXT_MAX_BYTES);
    Event truncated = *event;
    truncated.text = text;

    ProtobufCBinaryData *slot = &timeline->events[timeline->next++ % TIMELINE_CAPACITY];
    free(slot->data);
    *slot = message_pack(&truncated);
    timeline->first = MAX(timeline->first, timeline->next - TIMELINE_CAPACITY);

    const struct resource_type *resource = resource_find_type(event->kind);
    bool has_history =
        resource == &resource_types[RESOURCE_VOLUME] || resource == &resource_types[RESOURCE_JOB];
    if (has_history && resource->find(api, event->namespace_, event->name))
        append_to_history(timeline, topic_format(resource, event->namespace_, event->name).text,
                          truncated);
    calls_wake_watchers(api, EVENTS_TOPIC);
}

void timeline_record_action(const struct api_call *call, const char *kind, const char *namespace,
                            const char *name, const char *action)
{
    cleanup_free char *text = xasprintf("%s by %s", action, call->caller.label);
    Event event = EVENT__INIT;
    event.time_ms = clock_get_unix_ms();
    event.kind = (char *)kind;
    event.namespace_ = (char *)namespace;
    event.name = (char *)name;
    event.text = text;
    timeline_add_event(call->api, &event);
}

void timeline_reset(struct timeline *timeline, uint64_t next)
{
    for (size_t i = 0; i < TIMELINE_CAPACITY; i++)
        free(timeline->events[i].data);
    map_each (struct event_history, history, &timeline->histories)
        free(history);
    map_done(&timeline->histories);
    *timeline = (struct timeline){ .first = next, .next = next };
}

static bool matches_filter(struct api_call *call, const char *parameter, const char *value)
{
    const char *filter = http_query_get(call->request, parameter);
    return string_is_empty(filter) || string_equal(filter, value);
}

/* Events without a namespace may mention objects of any namespace, so restricted callers do not see
 * them. */
static bool is_event_selected(struct api_call *call, const Event *event)
{
    bool is_in_namespace = !*event->namespace_ || string_equal(call->namespace, "*") ||
                           string_equal(call->namespace, event->namespace_);
    return is_in_namespace && caller_can_access(&call->caller, event->namespace_) &&
           matches_filter(call, "kind", event->kind) && matches_filter(call, "name", event->name);
}

static void add_if_selected(struct api_call *call, uint64_t sequence, EventList *list)
{
    const ProtobufCBinaryData *packed = &call->api->timeline.events[sequence % TIMELINE_CAPACITY];
    cleanup_message Event *event = message_unpack(&event__descriptor, packed->data, packed->len);
    if (is_event_selected(call, event))
        repeated_add(list, items, TAKE(event));
}

static void add_latest(struct api_call *call, size_t limit, EventList *list)
{
    const struct timeline *timeline = &call->api->timeline;
    list->index = timeline->next;
    for (uint64_t sequence = timeline->next; sequence > timeline->first && list->n_items < limit;)
        add_if_selected(call, --sequence, list);
    for (size_t low = 0, high = list->n_items; low + 1 < high; low++, high--) {
        Event *swapped = list->items[low];
        list->items[low] = list->items[high - 1];
        list->items[high - 1] = swapped;
    }
}

static int read_limit(struct api_call *call, int64_t limit, size_t *ret, struct error *err)
{
    if (http_query_get_number(call->request, "limit", 1, &limit, err) < 0)
        return -1;
    *ret = (size_t)MIN(limit, PAGE_MAX_EVENTS);
    return 0;
}

static int poll_events(struct api_call *call, struct error *err)
{
    const struct timeline *timeline = &call->api->timeline;
    EventList *list = call->context;
    size_t limit;
    if (read_limit(call, PAGE_MAX_EVENTS, &limit, err) < 0)
        return -1;
    if (list->index < timeline->first || list->index > timeline->next) {
        list->missed = list->index != 0;
        list->index = timeline->first;
    }
    while (list->index < timeline->next && list->n_items < limit)
        add_if_selected(call, list->index++, list);
    if (!list->n_items && !list->missed && call_can_wait(call))
        return call_sleep(call, poll_events, 0);
    return call_respond(call, TAKE(call->context));
}

int serve_events(struct api_call *call, struct error *err)
{
    int64_t index = -1;
    size_t limit;
    if (http_query_get_number(call->request, "index", 0, &index, err) < 0 ||
        read_limit(call, PAGE_DEFAULT_EVENTS, &limit, err) < 0)
        return -1;
    if (!string_equal(call->namespace, "*") &&
        caller_check_namespace(&call->caller, call->namespace, err) < 0)
        return -1;
    EventList *list = MESSAGE_NEW(event_list);
    if (index < 0) {
        add_latest(call, limit, list);
        return call_respond(call, list);
    }
    list->index = (uint64_t)index;
    call->context = list;
    call->free_context = message_free;
    call_watch_topic(call, EVENTS_TOPIC, nullptr);
    return poll_events(call, err);
}
