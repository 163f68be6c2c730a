/* Recent events in bounded memory: a cluster-wide ring buffer, and a history for each object. */
#pragma once
#include "base/map.h"
#include "proto/api.pb-c.h"

static constexpr size_t TIMELINE_CAPACITY = 2048;

struct api;
struct api_call;

struct timeline {
    ProtobufCBinaryData events[TIMELINE_CAPACITY]; /* packed; event N is at N % TIMELINE_CAPACITY */
    uint64_t first, next;                          /* sequence numbers [first, next) are retained */
    struct map histories;                          /* by topic, least recently updated first */
    size_t history_bytes;
};

void timeline_add_event(struct api *api, const Event *event);
/* Adds an event which records that the caller performed `action` on an object. */
void timeline_record_action(const struct api_call *call, const char *kind, const char *namespace,
                            const char *name, const char *action);
/* Appends an object's history to the repeated Event field (`count`, `events`). */
void timeline_get_history(const struct api *api, const char *kind, const char *namespace,
                          const char *name, size_t *count, Event ***events);
void timeline_remove_history(struct timeline *timeline, const char *topic);
/* Frees all events. The next event gets the sequence number `next`. */
void timeline_reset(struct timeline *timeline, uint64_t next);
