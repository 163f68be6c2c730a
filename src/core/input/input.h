/* Handlers for agents' messages. Users' requests are declared in request.h. */
#pragma once
#include "core/request.h"
#include "core/state/state.h"

/* ---- inventory.c ---- */
/* Corrects the records of `node` to the mounts and holders in `hello`. */
void inventory_apply(struct core *core, struct node *node, const Hello *hello);

/* ---- claim_request.c ---- */
void claim_handle_request(struct core *core, struct node *node, const Claim *request);
void claim_handle_release(struct core *core, struct node *node, const Report *report);

/* ---- volume_apply.c ---- */
int apply_result_set(struct apply_result *ret, enum applied applied, const char *detail);
