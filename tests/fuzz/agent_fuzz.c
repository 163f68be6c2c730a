/* No message from node b or a new node c crashes the leader or affects node a's claims. */
#include "cluster.h"

static void send_hello(struct cluster *cluster, Hello *hello)
{
    struct error err;
    if (!hello || !hello->host)
        return;
    field_set(&hello->host->name,
              cluster->fuzzed_node); /* the server checks it against the certificate */
    (void)core_connect(cluster->core, hello, &err);
}

static void send_raw_bytes(struct cluster *cluster)
{
    size_t length = draw_length(&cluster->draw);
    cleanup_message ToServer *message =
        message_unpack(&to_server__descriptor, cluster->draw.data, length);
    cleanup_message Hello *hello = message_unpack(&hello__descriptor, cluster->draw.data, length);
    draw_skip(&cluster->draw, length);
    if (message)
        core_handle_agent_message(cluster->core, cluster->fuzzed_node, message);
    send_hello(cluster, hello);
}

static void send_random_input(struct cluster *cluster)
{
    uint8_t choice = draw_byte(&cluster->draw) % 10;
    if (choice == 0) {
        send_raw_bytes(cluster);
    } else if (choice == 1) {
        core_disconnect(cluster->core, cluster->fuzzed_node);
    } else if (choice == 2) {
        cleanup_message Hello *hello = cluster_make_hello(cluster->fuzzed_node);
        draw_fields(&cluster->draw, hello, 0);
        send_hello(cluster, hello);
    } else if (choice == 3) {
        cluster->completes_operations = !cluster->completes_operations;
    } else if (choice == 4) {
        cluster_run(cluster, 20000);
    } else if (choice == 8) {
        cluster->fuzzed_node = string_equal(cluster->fuzzed_node, "b") ? "c" : "b";
    } else {
        cleanup_message ToServer *message = MESSAGE_NEW(to_server);
        draw_fields(&cluster->draw, message, 0);
        core_handle_agent_message(cluster->core, cluster->fuzzed_node, message);
    }
}

static const struct claim *get_task_of_node_a(const struct cluster *cluster)
{
    const struct node *node = map_get(&cluster->core->nodes, "a");
    assert(node->tasks.count > 0);
    return list_first(&node->tasks, struct claim, task_link);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cluster cluster;
    cluster_init(&cluster, data, size);
    cleanup_message Claim *task = message_copy(get_task_of_node_a(&cluster)->record);
    while (cluster.draw.size) {
        send_random_input(&cluster);
        cluster_run(&cluster, 1);
        cluster_check_node_a(&cluster);
        assert(message_equal(task, get_task_of_node_a(&cluster)->record));
    }
    cluster_done(&cluster);
    return 0;
}
