/* A runner starts and stops the holders of one claim kind. It opens holders and reports their state
 * through the agent core (see agent/context.h). No runner function is called from inside a call
 * that a runner makes. Arguments are borrowed. */
#pragma once
#include "agent/context.h"

/* Unused members are nullptr. */
struct runner {
    /* `records` is the whole journal. *ret is passed as `state` to the other members. */
    int (*open)(struct agent *agent, const struct list *records, void **ret, struct error *err);
    /* Leaves its holders running. */
    void (*close)(void *state);
    /* Called after `open` for each holder that a previous agent may have started in this boot. Must
     * call agent_core_handle_holder_stopped if the holder is not running. */
    void (*adopt)(void *state, const Holder *holder);
    /* The holder is journaled and its sources are verified. Must complete with
     * agent_core_handle_holder_started; `stop` is not called before that. If nullptr, a holder is
     * running immediately. */
    void (*start)(void *state, const Holder *holder);
    /* Must complete with agent_core_handle_holder_stopped. A task that is stopped for a repair is
     * restarted later. */
    void (*stop)(void *state, const Holder *holder);
    /* Called once a change of the holder's state, wait reason or error is durable. */
    void (*changed)(void *state, const Holder *holder);
    /* Messages from the leader, for the task runner only. */
    void (*prepare)(void *state, const Claim *claim);
    void (*relay)(void *state, const Relay *relay);
    void (*discard)(void *state, const char *allocation_id);
    /* The leader has accepted a session. */
    void (*connected)(void *state);
    /* The session with the leader has ended, and all relays with it. */
    void (*disconnected)(void *state);
};

/* Indexed by Claim.Kind; nullptr for a kind that has no runner. */
static constexpr size_t RUNNER_COUNT = CLAIM__KIND__TASK + 1;
extern const struct runner *const runners[RUNNER_COUNT];

extern const struct runner mount_runner, command_runner;
/* Fails if no volume may be mounted at `path`. Does not access the file system. */
[[nodiscard]] int mount_runner_check_path(const char *path, const char *data_directory,
                                          struct error *err);
