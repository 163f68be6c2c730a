/* One ordered connection for each host. A partition holds its packets back. */
#include "sim.h"

static void enqueue_packet(struct sim *sim, struct list *queue, void *message)
{
    struct sim_packet *packet = xcalloc(1, sizeof *packet);
    packet->due_ms = sim->now_ms + sim_draw_below(sim, sim_draw_chance(sim, 2) ? 300 : 3);
    packet->message = message;
    list_append(queue, &packet->link);
    sim->event_count++;
}

void network_send_to_leader(struct sim *sim, struct sim_host *host, ToServer *message)
{
    enqueue_packet(sim, &host->up, message);
}

void network_send_to_agent(struct sim *sim, struct sim_host *host, ToAgent *message)
{
    enqueue_packet(sim, &host->down, message);
}

static void clear_queue(struct list *queue)
{
    list_each (struct sim_packet, packet, queue, link) {
        list_remove(&packet->link);
        message_free(packet->message);
        free(packet);
    }
}

void network_clear(struct sim_host *host)
{
    clear_queue(&host->up);
    clear_queue(&host->down);
}

void network_disconnect_agent(struct sim *sim, struct sim_host *host)
{
    if (!host->session)
        return;
    sim_trace(sim, "%s disconnects", host->name);
    host->session = 0;
    host->connect_ms = sim->now_ms + 50 + sim_draw_below(sim, 500);
    clear_queue(&host->down);
    network_send_to_leader(sim, host, nullptr);
    cloud_untrack_calls(sim, host);
    if (agent_begin_input(sim, host)) {
        agent_core_handle_disconnect(host->agent_core);
        agent_run(sim, host);
    }
}

static void connect_agent(struct sim *sim, struct sim_host *host)
{
    host->connect_ms = sim->now_ms + 50 + sim_draw_below(sim, 500);
    if (host->partitioned || !sim->core)
        return;
    network_clear(host);
    host->session = host->packet_session = ++sim->next_id;
    host->hello_received = false;
    host->heard_ms = sim->now_ms;
    host->heartbeat_ms = NODE_TIMEOUT_MS / 6;
    agent_core_handle_connect(host->agent_core);
    agent_run(sim, host);
}

static void leader_receive(struct sim *sim, struct sim_host *host, const ToServer *message)
{
    struct error err;
    if (message && !host->hello_received) {
        host->hello_received = true;
        if (!store_check_hello(sim, message->hello))
            return;
        if (core_connect(sim->core, message->hello, &err) == 0) {
            host->leader_session = host->packet_session;
        } else {
            sim_trace(sim, "%s is rejected: %s", host->name, err.text);
            network_send_to_agent(sim, host, nullptr);
        }
    } else if (host->leader_session == host->packet_session && message) {
        core_handle_agent_message(sim->core, host->name, message);
    } else if (host->leader_session == host->packet_session) {
        host->leader_session = 0;
        core_disconnect(sim->core, host->name);
    }
    leader_run(sim);
}

static void agent_receive(struct sim *sim, struct sim_host *host, const ToAgent *message)
{
    host->heard_ms = sim->now_ms;
    if (!message) {
        network_disconnect_agent(sim, host);
    } else if (message->body_case == TO_AGENT__BODY_HEARTBEAT) {
        ToServer *reply = MESSAGE_NEW(to_server);
        reply->body_case = TO_SERVER__BODY_HEARTBEAT;
        reply->heartbeat = MESSAGE_NEW(empty);
        network_send_to_leader(sim, host, reply);
    } else if (message->body_case != TO_AGENT__BODY_PREPARE) {
        agent_core_handle_message(host->agent_core, message);
        agent_run(sim, host);
    }
}

static struct sim_packet *take_due_packet(struct sim *sim, struct list *queue, uint64_t *next_ms)
{
    struct sim_packet *packet = list_first(queue, struct sim_packet, link);
    if (!packet || !sim_is_due(sim, packet->due_ms, next_ms))
        return nullptr;
    list_remove(&packet->link);
    return packet;
}

static void deliver_packets(struct sim *sim, struct sim_host *host, uint64_t *next_ms)
{
    if (!sim->core || leader_begin_input(sim)) {
        cleanup_free struct sim_packet *packet = take_due_packet(sim, &host->up, next_ms);
        cleanup_message ToServer *message = packet ? packet->message : nullptr;
        if (packet && sim->core)
            leader_receive(sim, host, message);
        else if (packet)
            host->hello_received = true;
    }
    cleanup_free struct sim_packet *packet = take_due_packet(sim, &host->down, next_ms);
    cleanup_message ToAgent *message = packet ? packet->message : nullptr;
    if (packet && host->session && agent_begin_input(sim, host))
        agent_receive(sim, host, message);
}

void network_poll(struct sim *sim, struct sim_host *host, uint64_t *next_ms)
{
    if (!host->partitioned)
        deliver_packets(sim, host, next_ms);
    if (!agent_begin_input(sim, host))
        return;
    if (!host->session && sim_is_due(sim, host->connect_ms, next_ms))
        connect_agent(sim, host);
    if (host->session && sim_is_due(sim, host->heard_ms + 3 * host->heartbeat_ms + 500, next_ms))
        network_disconnect_agent(sim, host);
}
