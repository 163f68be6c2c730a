/* Periodically returns a daemon's free heap pages to the kernel. After a burst, free chunks are
 * interleaved with live ones, so malloc does not shrink the heap by itself. */
#pragma once
#include <event2/event.h>

struct heap_trimmer;

struct heap_trimmer *heap_trimmer_new(struct event_base *loop);
void heap_trimmer_free(struct heap_trimmer *trimmer);
