/* Messages to agents, other than operations. */
#include "core/runtime/runtime.h"

void claim_send_update(struct core *core, const struct node *node, ToAgent__BodyCase kind,
                       const char *claim_id, const char *text, enum error_code failure)
{
    ClaimUpdate update = CLAIM_UPDATE__INIT;
    update.claim_id = (char *)claim_id;
    update.text = (char *)text;
    update.failed = failure != ERROR_NONE;
    update.code = failure;
    ToAgent message = TO_AGENT__INIT;
    message.body_case = kind;
    message.waiting = &update; /* a union with revoke and released */
    emit_agent_message(core, node, &message);
}

void claim_send_record(struct core *core, const struct claim *claim, ToAgent__BodyCase kind)
{
    ToAgent message = TO_AGENT__INIT;
    message.body_case = kind;
    message.grant = claim->record; /* a union with prepare */
    emit_agent_message(core, claim->node, &message);
}

void claim_send_grant(struct core *core, const struct claim *claim)
{
    claim_send_record(core, claim, TO_AGENT__BODY_GRANT);
}

void node_send_empty_message(struct core *core, const struct node *node, ToAgent__BodyCase kind)
{
    Empty empty = EMPTY__INIT;
    ToAgent message = TO_AGENT__INIT;
    message.body_case = kind;
    message.heartbeat = &empty; /* a union with the resync request */
    emit_agent_message(core, node, &message);
}

void node_request_resync(struct core *core, const struct node *node)
{
    node_send_empty_message(core, node, TO_AGENT__BODY_RESYNC);
}
