/* Requests that wait for a holder to change. A waiting holder that is not detached is withdrawn
 * when its last client disconnects or stops polling. */
#pragma once
#include "agent/context.h"

enum poll_condition { POLL_UNTIL_CHANGED, POLL_UNTIL_STARTED, POLL_UNTIL_ENDED };

/* Responds to `request` once `holder` has an index other than `index` and satisfies `condition`, or
 * after `wait_ms`. POLL_UNTIL_ENDED ignores `wait_ms`. */
void long_poll_start(struct agent *agent, struct http_request *request, const Holder *holder,
                     enum poll_condition condition, uint64_t index, uint64_t wait_ms);
/* Returns the core's holder `id`, or one that has just ended with an error, or nullptr. */
const Holder *long_poll_find_holder(const struct agent *agent, const char *id);
/* Closes the holder `id` and returns true, if it is waiting and not detached. */
bool long_poll_withdraw_holder(struct agent *agent, const char *id);
void long_poll_notify_change(struct agent *agent, const Holder *holder);
/* Responds to every waiting request with `err`. */
void long_poll_fail_all(struct agent *agent, const struct error *err);
