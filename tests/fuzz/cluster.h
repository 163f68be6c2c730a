/* A core with two nodes, each with a mounted volume and a task, and a driver that always succeeds.
 */
#pragma once
#include "draw.h"
#include "fuzz.h"

#include "base/string_util.h"
#include "core/request.h"
#include "core/state/state.h"
#include "model/json.h"

#define PLUGIN_JSON                                                                                \
    "{'id':'p','driver':'p.example','ready':true,'max_volumes':4,'features':{'controller':true,"   \
    "'create':true,'attach':true,'stage':true,'expand':true,'expand_online':true,'clone':true,"    \
    "'node_expand':true,'snapshot':true,'modify':true}}"

#define MANIFEST_JSON                                                                              \
    "{'classes':[{'name':'c','plugin':'p'}],'volumes':[{'namespace':'default','name':'a',"         \
    "'sensitive':{'provision_secrets':{'k':'v'}}},"                                                \
    "{'namespace':'default','name':'b','auto_grow':"                                               \
    "{'at_percent':80,'by_percent':50,'max_bytes':9000000000}},"                                   \
    "{'namespace':'default','name':'free','group':'g'}],"                                          \
    "'jobs':[{'namespace':'default','name':'j','groups':[{'name':'g','count':2,'volumes':"         \
    "[{'label':'v','source':'v','per_alloc':true,'create':{}}],"                                   \
    "'tasks':[{'name':'t','command':'/bin/true'}]}]}]}"

struct cluster {
    struct core *core;
    struct draw draw;
    struct map store; /* the effects that saved the records */
    uint64_t now_ms;
    const char *fuzzed_node;   /* whose messages the fuzzer generates */
    bool completes_operations; /* otherwise the fuzzer generates their results */
    size_t pending_count;
};

/* JSON with single quotes. */
static inline void *parse_sample(const ProtobufCMessageDescriptor *type, const char *text)
{
    cleanup_free char *json = xstrdup(text);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    struct error err;
    void *message = message_from_json(type, json, strlen(json), JSON_PLAIN, &err);
    assert(message);
    return message;
}

static inline void cluster_execute_operation(struct cluster *cluster, const char *host,
                                             const Operation *operation)
{
    assert(!host || !operation->sensitive || !operation->sensitive->n_provision_secrets);
    Disk disk = DISK__INIT, *disks[] = { &disk };
    disk.handle = (char *)string_or_default(operation->name, operation->handle);
    disk.ready = true;
    OperationResult result = OPERATION_RESULT__INIT;
    result.id = operation->id;
    result.status = OPERATION_RESULT__STATUS__OK;
    result.bytes = disk.bytes = operation->bytes;
    result.n_disks = 1;
    result.disks = disks;
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_RESULT;
    message.result = &result;
    if (!host)
        core_handle_result(cluster->core, &result);
    else if (cluster->completes_operations || !string_equal(host, cluster->fuzzed_node))
        core_handle_agent_message(cluster->core, host, &message);
    else
        cluster->draw.numbers[cluster->pending_count++ % 4] = operation->id;
}

static inline void cluster_execute_effect(struct cluster *cluster, struct effect *effect)
{
    if (effect->kind == EFFECT_SAVE || effect->kind == EFFECT_ERASE)
        arena_free(map_remove(&cluster->store, effect->target));
    if (effect->kind == EFFECT_SAVE) {
        map_put(&cluster->store, effect->target, effect);
        return;
    }
    if (effect->kind == EFFECT_CALL) {
        cleanup_message Operation *operation =
            message_unpack(&operation__descriptor, effect->data, effect->size);
        cluster_execute_operation(cluster, nullptr, operation);
    } else if (effect->kind == EFFECT_SEND) {
        cleanup_message ToAgent *message =
            message_unpack(&to_agent__descriptor, effect->data, effect->size);
        ToServer heartbeat = TO_SERVER__INIT;
        if (message->body_case == TO_AGENT__BODY_OPERATION)
            cluster_execute_operation(cluster, effect->target, message->operation);
        else if (message->body_case == TO_AGENT__BODY_HEARTBEAT)
            core_handle_agent_message(cluster->core, effect->target, &heartbeat);
    }
    arena_free(effect);
}

static inline void cluster_read_wait_reasons(const struct core *core)
{
    map_each (struct volume, volume, &core->volumes)
        free(volume_get_wait_reason(core, volume));
    map_each (struct claim, claim, &core->claims)
        free(claim_get_wait_reason(core, claim));
    map_each (struct job, job, &core->jobs)
        free(job_get_wait_reason(core, job));
    map_each (struct node, node, &core->nodes)
        free(node_get_wait_reason(core, node));
}

static inline void cluster_run(struct cluster *cluster, uint64_t elapsed_ms)
{
    cluster->now_ms += elapsed_ms;
    core_set_time(cluster->core, cluster->now_ms, cluster->now_ms);
    for (bool busy = true; busy;) {
        core_run(cluster->core);
        busy = false;
        for (struct effect *effect; (effect = core_take_effect(cluster->core)); busy = true)
            cluster_execute_effect(cluster, effect);
    }
    cluster_read_wait_reasons(cluster->core);
}

/* Starts a leader on the stored records. */
static inline void cluster_start_leader(struct cluster *cluster)
{
    core_free(cluster->core);
    struct core_config config = { .random = { { 1, ++cluster->now_ms } },
                                  .epoch = 5,
                                  .node_timeout_ms = 30000,
                                  .sweep_every_ms = 60000 };
    cluster->core = core_new(&config);
    core_set_time(cluster->core, cluster->now_ms, cluster->now_ms);
    PluginConfig controller = PLUGIN_CONFIG__INIT;
    controller.id = "p";
    core_add_controller(cluster->core, &controller);
    struct error err;
    map_each (struct effect, saved, &cluster->store)
        assert(core_load(cluster->core, saved->target, saved->data, saved->size, &err) == 0);
    core_start(cluster->core, false);
    cleanup_message Plugin *plugin = parse_sample(&plugin__descriptor, PLUGIN_JSON);
    core_handle_controller_status(cluster->core, plugin);
    cluster_run(cluster, 0);
}

static inline Hello *cluster_make_hello(const char *host)
{
    Hello *hello = parse_sample(
        &hello__descriptor, "{'protocol':1,'host':{'boot_id':'1','datacenter':'dc1','attributes':"
                            "{'driver.raw_exec':'1'},'plugins':[" PLUGIN_JSON "]}}");
    field_set(&hello->host->name, host);
    field_set(&hello->host->plugins[0]->node_id, host);
    return hello;
}

/* Returns how many objects were refused. */
static inline size_t cluster_apply(struct cluster *cluster, const Manifest *manifest)
{
    struct apply_options options = {};
    struct apply_result result;
    struct error err;
    size_t refused = 0;
    repeated_each (VolumeSpec, class, manifest, classes)
        refused += class_apply(core_begin_input(cluster->core), class, &options, &result, &err) < 0;
    repeated_each (VolumeSpec, volume, manifest, volumes)
        refused +=
            volume_apply(core_begin_input(cluster->core), volume, &options, &result, &err) < 0;
    repeated_each (JobSpec, job, manifest, jobs)
        refused += job_apply(core_begin_input(cluster->core), job, &options, &result, &err) < 0;
    cluster_run(cluster, 0);
    return refused;
}

static inline void cluster_fill_dictionary(struct cluster *cluster)
{
    static const char *const fixed[] = { "",      "default", "a", "b",       "free", "v[0]",
                                         "v[1]",  "v",       "j", "group:g", "g",    "t",
                                         "/data", "p",       "c", "1",       "2",    "dc1" };
    struct vector *words = &cluster->draw.words;
    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
        vector_append(words, xstrdup(fixed[i]));
    list_each (struct map_entry, entry, &cluster->store.entries, link)
        vector_append(words, xstrdup(strrchr(entry->key, '/') + 1));
}

/* Node a mounts the volume a under the claim a, and likewise b. */
static inline void cluster_init(struct cluster *cluster, const uint8_t *data, size_t size)
{
    *cluster = (struct cluster){
        .draw = { data, size,
                  .numbers = { [4] = 100,
                               60000,
                               1 << 30,
                               INT32_MAX,
                               UINT32_MAX,
                               1ULL << 31,
                               1ULL << 40,
                               INT64_MAX / 2,
                               INT64_MAX,
                               1ULL << 63,
                               UINT64_MAX - 1,
                               UINT64_MAX } },
        .now_ms = 1000000,
        .fuzzed_node = "b",
        .completes_operations = true,
    };
    cluster_start_leader(cluster);
    const char *nodes[] = { "a", "b" };
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
        cleanup_message Hello *hello = cluster_make_hello(nodes[i]);
        assert(core_connect(cluster->core, hello, &err) == 0);
    }
    cleanup_message Manifest *manifest = parse_sample(&manifest__descriptor, MANIFEST_JSON);
    assert(cluster_apply(cluster, manifest) == 0);
    for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
        cleanup_free char *text =
            xasprintf("{'claim':{'id':'%s','uses':[{'volume':'%s'}]}}", nodes[i], nodes[i]);
        cleanup_message ToServer *message = parse_sample(&to_server__descriptor, text);
        core_handle_agent_message(cluster->core, nodes[i], message);
    }
    cluster_run(cluster, 0);
    assert(map_get_count(&cluster->core->claims) == 4);
    cluster_fill_dictionary(cluster);
}

static inline void cluster_check_node_a(const struct cluster *cluster)
{
    const struct claim *claim = map_get(&cluster->core->claims, "a");
    assert(claim && string_equal(claim->record->node, "a"));
    assert(claim->record->granted && !claim->record->revoked);
    const struct attachment *attachment = attachment_find(claim->volumes.items[0], claim->node);
    assert(attachment->record->attached == STEP_STATE__PRESENT &&
           attachment->record->mounted == STEP_STATE__PRESENT);
}

/* The next leader must be able to load the stored records. */
static inline void cluster_done(struct cluster *cluster)
{
    cluster_start_leader(cluster);
    core_free(cluster->core);
    map_each (struct effect, saved, &cluster->store)
        arena_free(saved);
    map_done(&cluster->store);
    vector_each (char, word, &cluster->draw.words)
        free(word);
    vector_done(&cluster->draw.words);
}
