/* Makes one CSI call for a test: csi-call SOCKET NAME JSON. Prints the reply as JSON, or the
 * status's name and message with exit status 1. */
#include "base/memory.h"
#include "base/string_util.h"
#include "csi/method.h"
#include "grpc/client.h"
#include "model/json.h"

#include <stdio.h>

static void on_call_done(void *context, const void *reply, const struct grpc_status *status)
{
    cleanup_free char *text =
        reply ? message_to_json(reply, JSON_PLAIN)
              : xasprintf("%s %s", grpc_get_code_name(status->code), status->message);
    puts(text);
    *(int *)context = !reply;
}

int main(int argc, char **argv)
{
    enum csi_rpc rpc = 0;
    while (argc == 4 && rpc < CSI_RPC_COUNT && !string_equal(csi_get_rpc_name(rpc), argv[2]))
        rpc++;
    struct error err = { .text = "usage: csi-call SOCKET NAME JSON" };
    cleanup_message void *request = argc == 4 && rpc < CSI_RPC_COUNT
                                        ? message_from_json(csi_methods[rpc].request, argv[3],
                                                            strlen(argv[3]), JSON_PLAIN, &err)
                                        : nullptr;
    if (!request) {
        puts(err.text);
        return 2;
    }
    struct event_base *loop = event_base_new();
    struct grpc_client *client =
        grpc_client_new(loop, &(struct grpc_client_config){ .address = argv[1] });
    int status = -1;
    grpc_call(client, &csi_methods[rpc], request, nullptr, on_call_done, &status);
    while (status < 0)
        event_base_loop(loop, EVLOOP_ONCE);
    grpc_client_free(client);
    event_base_free(loop);
    return status;
}
