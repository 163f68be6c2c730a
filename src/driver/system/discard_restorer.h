/* Re-enables discards on the loop devices that reserved volumes have released, for their next
 * users. It runs RESTORE_DELAY_S after the last unstage, since disabling discards again would
 * slow a restart or a handover. Loop thread only. */
#pragma once

struct event_base;
struct worker_pool;
struct discard_restorer;

/* Borrows `loop` and `workers`. */
[[nodiscard]] struct discard_restorer *discard_restorer_new(struct event_base *loop,
                                                            struct worker_pool *workers);
/* Starts the delay, or restarts it. */
void discard_restorer_schedule(struct discard_restorer *restorer);
/* Restores one last batch, which blocks. Drain `workers` first. */
void discard_restorer_free(struct discard_restorer *restorer);
