/* Blocking calls to the driver under check. Each is timed and becomes a step of the report. */
#pragma once
#include "check/check.h"
#include "csi/plugin.h"

struct check_session {
    const struct check_config *config;
    struct event_base *loop;
    struct event *signals[2];
    struct csi_plugin *controller, *node;
    CheckReport *report;
    unsigned plugin_change_count;
    bool interrupted;
    OperationResult *result; /* of the last call */
};

/* Call check_session_close even after a failure. */
[[nodiscard]] int check_session_open(struct check_session *session,
                                     const struct check_config *config, struct error *err);
void check_session_close(struct check_session *session);

/* Each returns whether the step passed. */
bool check_record_step(struct check_session *session, const char *name, uint64_t duration_us,
                       const char *error);
bool check_call_controller(struct check_session *session, const char *name, Step step,
                           Operation *operation);
bool check_call_node(struct check_session *session, const char *name, const Operation *operation,
                     struct csi_node_call call);
/* Repeats a snapshot's call until the snapshot is ready. */
bool check_create_snapshot(struct check_session *session, Operation *operation);

/* Whether the last call may have taken effect. */
bool check_last_call_may_have_acted(const struct check_session *session);
