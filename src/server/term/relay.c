/* Transfers relayed by the leader: an ephemeral disk from a task's previous node to its new node,
 * and a task's log to the API. */
#include "base/string_util.h"
#include "core/query.h"
#include "server/internal.h"

static constexpr size_t TRANSFERS_MAX = 65'536;
static constexpr size_t TRANSFER_ID_MAX_BYTES = 128;

struct relay_transfer {
    struct term *term;
    char *id, *source;
    char *fetcher; /* nullptr for a log */
    server_relay_fn *received;
    void *context;
};

static struct relay_transfer *create_transfer(struct term *term, const char *id, const char *source)
{
    struct relay_transfer *transfer = xmalloc(sizeof *transfer);
    *transfer =
        (struct relay_transfer){ .term = term, .id = xstrdup(id), .source = xstrdup(source) };
    map_put(&term->transfers, id, transfer);
    return transfer;
}

static void free_transfer(struct relay_transfer *transfer)
{
    map_remove(&transfer->term->transfers, transfer->id);
    free(transfer->id);
    free(transfer->source);
    free(transfer->fetcher);
    free(transfer);
}

static bool forward_message(struct term *term, const char *from, const char *to, const Relay *relay)
{
    Relay message = *relay;
    message.peer = (char *)string_or_default(from, "");
    return session_send_relay(term, to, &message);
}

static Relay make_end_message(const char *id, const char *error)
{
    Relay relay = RELAY__INIT;
    relay.kind = RELAY__KIND__END;
    relay.id = (char *)id;
    relay.error = (char *)error;
    return relay;
}

/* Sends `end` to the fetcher, and frees `transfer`. */
static void finish_transfer(struct relay_transfer *transfer, const Relay *end)
{
    if (transfer->fetcher)
        forward_message(transfer->term, transfer->source, transfer->fetcher, end);
    else
        transfer->received(transfer->context, end);
    free_transfer(transfer);
}

static void abort_transfer(struct relay_transfer *transfer, const char *reason)
{
    Relay end = make_end_message(transfer->id, reason);
    forward_message(transfer->term, transfer->fetcher, transfer->source, &end);
    finish_transfer(transfer, &end);
}

static bool can_fetch_disk(const struct term *term, const char *node, const Relay *relay)
{
    const struct node *fetcher = node_find(term->core, node);
    if (!fetcher || map_get(&term->transfers, relay->id) ||
        strlen(relay->id) > TRANSFER_ID_MAX_BYTES ||
        map_get_count(&term->transfers) >= TRANSFERS_MAX)
        return false;
    list_each (struct claim, claim, &fetcher->claims, node_link) {
        const AllocationSpec *spec = claim->record->work;
        if (spec && string_equal(spec->allocation_id, relay->allocation_id) &&
            string_equal(spec->previous_node, relay->peer) && !string_equal(relay->peer, node))
            return true;
    }
    return false;
}

static void fetch_disk(struct term *term, const char *node, const Relay *relay)
{
    bool is_allowed = can_fetch_disk(term, node, relay);
    if (is_allowed && forward_message(term, node, relay->peer, relay)) {
        create_transfer(term, relay->id, relay->peer)->fetcher = xstrdup(node);
        return;
    }
    Relay end = make_end_message(
        relay->id, is_allowed ? "that node is not connected"
                              : "no allocation on this node has an ephemeral disk on that node");
    end.disk_lost = is_allowed && !node_find(term->core, relay->peer);
    if (end.disk_lost)
        end.error = "that node was removed";
    forward_message(term, relay->peer, node, &end);
}

void relay_handle_message(struct term *term, const char *node, const Relay *relay)
{
    struct relay_transfer *transfer = map_get(&term->transfers, relay->id);
    bool from_source = transfer && string_equal(node, transfer->source);
    bool from_fetcher = transfer && string_equal(node, string_or_default(transfer->fetcher, ""));
    if (relay->kind == RELAY__KIND__FETCH_DISK) {
        fetch_disk(term, node, relay);
    } else if (from_source && relay->kind == RELAY__KIND__END) {
        finish_transfer(transfer, relay);
    } else if (from_source && relay->kind == RELAY__KIND__DATA && transfer->fetcher) {
        if (!forward_message(term, node, transfer->fetcher, relay))
            abort_transfer(transfer, "the receiver is disconnected or its send backlog is full");
    } else if (from_fetcher && relay->kind == RELAY__KIND__MORE) {
        forward_message(term, node, transfer->source, relay);
    } else if (from_fetcher && relay->kind == RELAY__KIND__END) {
        forward_message(term, node, transfer->source, relay);
        free_transfer(transfer);
    } else if (!transfer && relay->kind == RELAY__KIND__MORE) {
        Relay end = make_end_message(relay->id, "the transfer was interrupted");
        forward_message(term, relay->peer, node, &end);
    }
}

void relay_abort_transfers(struct term *term, const char *node)
{
    cleanup_free char *reason = xasprintf("node %s lost its connection to the leader", node);
    map_each (struct relay_transfer, transfer, &term->transfers)
        if (string_equal(node, transfer->source) ||
            string_equal(node, string_or_default(transfer->fetcher, "")))
            abort_transfer(transfer, reason);
}

int server_fetch_log(struct server *server, const char *node, const Relay *request,
                     server_relay_fn *received, void *context, struct error *err)
{
    char id[ID_SIZE];
    random_generate_id(&server->random, id);
    Relay fetch = *request;
    fetch.kind = RELAY__KIND__FETCH_LOG;
    fetch.id = id;
    if (!forward_message(server->term, nullptr, node, &fetch))
        return error_set(err, ERROR_UNAVAILABLE, "node %s, which has the log, is not connected",
                         node);
    struct relay_transfer *transfer = create_transfer(server->term, id, node);
    transfer->received = received;
    transfer->context = context;
    return 0;
}
