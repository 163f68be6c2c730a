/* Long polling and pagination, shared by the read handlers. */
#pragma once
#include "server/api/call.h"

/* Sets `*ret` if the query's `index` equals `index` and the client's `wait` has not expired. */
[[nodiscard]] int read_check_unchanged(struct api_call *call, uint64_t index, bool *ret,
                                       struct error *err);
/* Returns an owned list message of the route's response type. Takes ownership of `items`. */
void *read_create_page(const struct api_call *call, struct vector items, const char *next,
                       uint64_t index);
