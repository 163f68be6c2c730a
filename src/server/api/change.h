/* Tracks requested changes until they complete or fail, or the client's `wait` expires. */
#pragma once
#include "server/api/call.h"

/* Ends a step that changed the object `name` of the route's resource type. */
int change_track_one(struct api_call *call, const char *name, const char *action,
                     Change__Goal goal);
/* Ends a step that made the changes in `call->context`, which must be a Changes. */
int change_track_all(struct api_call *call);

/* Returns an owned Change in state PENDING. */
Change *change_new(const struct resource_type *resource, const char *namespace, const char *name);

/* For resource_type.evaluate_change. */
void change_fail(Change *change, enum error_code code, const char *message);
/* Takes ownership of `wait_reason`. If it is nullptr, marks `change` as done. */
void change_set_wait_reason(Change *change, char *wait_reason);
