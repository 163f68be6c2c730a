/* Classifies a call's gRPC status: whether the call took effect, and whether it may be retried. */
#include "base/string_util.h"
#include "csi/internal.h"
#include "model/redact.h"

#define CODE(name) (1U << GRPC_##name)

static const unsigned indeterminate_codes =
    CODE(CANCELLED) | CODE(DEADLINE_EXCEEDED) | CODE(UNAVAILABLE) | CODE(ABORTED);
static const unsigned final_codes =
    CODE(INVALID_ARGUMENT) | CODE(PERMISSION_DENIED) | CODE(UNAUTHENTICATED) | CODE(UNIMPLEMENTED);
static const unsigned retryable_refusal_codes =
    CODE(NOT_FOUND) | CODE(ALREADY_EXISTS) | CODE(FAILED_PRECONDITION) | CODE(OUT_OF_RANGE);

/* Further codes that CSI forbids retrying until the cause is fixed. Each is a refusal. */
static const unsigned final_codes_by_rpc[CSI_RPC_COUNT] = {
    [CSI_CREATE_VOLUME] = CODE(ALREADY_EXISTS) | CODE(OUT_OF_RANGE) | CODE(RESOURCE_EXHAUSTED),
    [CSI_VALIDATE] = CODE(NOT_FOUND),
    [CSI_ATTACH] = CODE(ALREADY_EXISTS),
    [CSI_EXPAND] = CODE(OUT_OF_RANGE),
    [CSI_CREATE_SNAPSHOT] = CODE(ALREADY_EXISTS) | CODE(RESOURCE_EXHAUSTED),
    [CSI_CREATE_GROUP_SNAPSHOT] =
        CODE(ALREADY_EXISTS) | CODE(FAILED_PRECONDITION) | CODE(RESOURCE_EXHAUSTED),
    [CSI_STAGE] = CODE(ALREADY_EXISTS),
    [CSI_PUBLISH] = CODE(ALREADY_EXISTS),
    [CSI_NODE_EXPAND] = CODE(FAILED_PRECONDITION) | CODE(OUT_OF_RANGE),
};

/* What each code means, for a status that has no message. */
static const char *const code_descriptions[GRPC_CODE_COUNT] = {
    [GRPC_CANCELLED] = "the call was cancelled",
    [GRPC_UNKNOWN] = "the driver failed without giving a reason; see its log",
    [GRPC_INVALID_ARGUMENT] = "the driver rejects a parameter, capability or secret; see its log",
    [GRPC_DEADLINE_EXCEEDED] = "the call timed out",
    [GRPC_NOT_FOUND] = "the driver has no volume with this ID; check the ID and the plugin",
    [GRPC_ALREADY_EXISTS] = "the driver already has it, with different settings",
    [GRPC_PERMISSION_DENIED] = "the driver was denied access; check its credentials",
    [GRPC_RESOURCE_EXHAUSTED] = "the storage is out of capacity, quota or attach slots",
    [GRPC_FAILED_PRECONDITION] = "the volume's state does not allow this call; it may be in use",
    [GRPC_ABORTED] = "the driver has another operation in progress on the volume",
    [GRPC_OUT_OF_RANGE] = "the driver does not support the requested size",
    [GRPC_UNIMPLEMENTED] = "the driver does not support this call",
    [GRPC_INTERNAL] = "the driver had an internal error; see its log",
    [GRPC_UNAVAILABLE] = "the driver or its storage is temporarily unavailable",
    [GRPC_DATA_LOSS] = "the driver reports lost or corrupt data; see its log",
    [GRPC_UNAUTHENTICATED] = "the driver has no valid credentials; check the secrets",
};

static const char *describe_code(enum csi_rpc rpc, enum grpc_code code)
{
    if (code == GRPC_NOT_FOUND && rpc == CSI_CREATE_VOLUME)
        return "the driver cannot find the source volume or snapshot";
    if (code == GRPC_NOT_FOUND && (rpc == CSI_ATTACH || rpc == CSI_DETACH))
        return "the driver cannot find the volume or the node";
    if (code == GRPC_NOT_FOUND && (rpc == CSI_DELETE_SNAPSHOT || rpc == CSI_DELETE_GROUP_SNAPSHOT))
        return "the driver has no snapshot with this ID";
    return code_descriptions[code] ?: code_descriptions[GRPC_UNKNOWN];
}

char *csi_format_error(enum csi_rpc rpc, const struct grpc_status *status,
                       const Sensitive *sensitive)
{
    cleanup_free char *text = redact_text(status->message, sensitive);
    return xasprintf("%s: %s: %s", csi_get_rpc_name(rpc), grpc_get_code_name(status->code),
                     *text ? text : describe_code(rpc, status->code));
}

static void set_failure(struct csi_exchange *exchange, OperationResult__Status result_class,
                        bool final, const struct grpc_status *status)
{
    char *message = csi_format_error(exchange->rpc, status, exchange->sensitive);
    vector_append(&exchange->allocations, message);
    operation_result__init(&exchange->result);
    exchange->result.status = result_class;
    exchange->result.code = status->code;
    exchange->result.final = final;
    exchange->result.message = message;
}

static void classify_failure(struct csi_exchange *exchange, const struct grpc_status *status)
{
    unsigned code = 1U << status->code;
    bool final = code & (final_codes | final_codes_by_rpc[exchange->rpc]);
    if (!status->sent)
        set_failure(exchange, OPERATION_RESULT__STATUS__UNSENT,
                    status->code == GRPC_INVALID_ARGUMENT, status);
    else if (code & indeterminate_codes)
        set_failure(exchange, OPERATION_RESULT__STATUS__UNCERTAIN, false, status);
    else if (status->is_from_peer && (final || (code & retryable_refusal_codes)))
        set_failure(exchange, OPERATION_RESULT__STATUS__REFUSED, final, status);
    else
        set_failure(exchange, OPERATION_RESULT__STATUS__FAILED, false, status);
}

/* Drivers echo only part of what they confirm, so the confirmed fields are not compared. */
static void check_validation_response(struct csi_exchange *exchange,
                                      const Csi__ValidateVolumeCapabilitiesResponse *response)
{
    if (response->confirmed)
        return;
    cleanup_free char *text = xasprintf("the driver does not confirm these capabilities%s%s",
                                        *response->message ? ": " : "", response->message);
    set_failure(exchange, OPERATION_RESULT__STATUS__REFUSED, true,
                &(struct grpc_status){ .code = GRPC_INVALID_ARGUMENT, .message = text });
}

static void check_response(struct csi_exchange *exchange, const void *response)
{
    const char *reason = csi_exchange_read_response(exchange, response);
    if (!reason)
        return;
    cleanup_free char *text = xasprintf("the driver's response is invalid: %s", reason);
    set_failure(exchange, OPERATION_RESULT__STATUS__FAILED, false,
                &(struct grpc_status){ .code = GRPC_INTERNAL, .message = text });
}

void csi_exchange_set_result(struct csi_exchange *exchange, const void *response,
                             const struct grpc_status *status)
{
    operation_result__init(&exchange->result);
    health__init(&exchange->health);
    exchange->result.status = OPERATION_RESULT__STATUS__OK;
    bool validation = exchange->rpc == CSI_VALIDATE;
    if (response && validation)
        check_validation_response(exchange, response);
    else if (response)
        check_response(exchange, response);
    else if (!validation || status->code != GRPC_UNIMPLEMENTED)
        classify_failure(exchange, status);
}
