/* berth-bench: the parts of bench/run whose own overhead must not affect a measurement. Each verb
 * prints JSON, and exits at its first failure. */
#pragma once
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <err.h>
#include <event2/event.h>
#include <jansson.h>

void run_csi_baseline(struct event_base *loop, char **arguments);
void run_http_load(struct event_base *loop, char **arguments);
void run_fake_agents(struct event_base *loop, char **arguments);

size_t parse_count(const char *argument);
json_t *get_elapsed_ms(uint64_t start_us);
/* Takes ownership of `value`. */
void print_json_line(json_t *value);
