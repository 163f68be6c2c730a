/* Creation of a process's event loop. */
#pragma once
#include "base/error.h"

struct event_base;

/* Returns nullptr on failure. The caller releases the loop with event_base_free. */
[[nodiscard]] struct event_base *event_loop_new(struct error *err);
