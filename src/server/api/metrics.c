#include "server/api/metrics.h"

#include "base/string_util.h"
#include "core/query.h"
#include "grpc/stream.h"
#include "server/api/routes.h"
#include "server/api/views.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <sys/param.h>

static constexpr size_t BATCH_VOLUME_COUNT = 250;
static constexpr size_t CODE_COUNT = 17;

static const double bucket_seconds[] = { 0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300 };

/* Histogram and counters for one pair of plugin and step. */
struct step_series {
    uint64_t buckets[ARRAY_SIZE(bucket_seconds)], codes[CODE_COUNT], count, total_us;
    char labels[];
};

enum metric_family {
    LEADER,
    EPOCH,
    COMMITS,
    COMMIT_RECORDS,
    COMMIT_FAILURES,
    COMMIT_SECONDS,
    WRITABLE,
    BACKUP_FAILING,
    BACKUP_TIME,
    RECOVERING,
    NODES,
    PLUGIN_READY,
    UNKNOWN_DISKS,
    STEP_SECONDS,
    STEPS,
    VOLUMES,
    ABNORMAL,
    FINDING,
    WAITING,
    WAITING_SECONDS,
    SIZE_BYTES,
    USED_BYTES,
    INODES,
    USED_INODES,
    FAMILY_COUNT,
};

static const struct {
    const char *name, *type, *help;
} families[FAMILY_COUNT] = {
    [LEADER] = { "leader_info", "gauge", "The leader's address and version." },
    [EPOCH] = { "leader_epoch", "gauge",
                "Increases with each change of leader, and each restart." },
    [COMMITS] = { "commits_total", "counter", "Commits to the store." },
    [COMMIT_RECORDS] = { "commit_records_total", "counter", "Records written or erased." },
    [COMMIT_FAILURES] = { "commit_failures_total", "counter", "Commits that failed." },
    [COMMIT_SECONDS] = { "commit_seconds_total", "counter", "Time spent in commits." },
    [WRITABLE] = { "store_writable", "gauge", "Whether commits to the store succeed." },
    [BACKUP_FAILING] = { "backup_failing", "gauge", "Whether the last scheduled backup failed." },
    [BACKUP_TIME] = { "backup_last_success_timestamp_seconds", "gauge",
                      "When a scheduled backup was last written." },
    [RECOVERING] = { "recovering", "gauge", "Whether a rollback awaits berth recover." },
    [NODES] = { "nodes", "gauge", "Nodes in each phase." },
    [PLUGIN_READY] = { "controller_ready", "gauge", "Whether a plugin's controller is ready." },
    [UNKNOWN_DISKS] = { "unknown_disks", "gauge", "Disks in the last audit without a volume." },
    [STEP_SECONDS] = { "csi_step_duration_seconds", "histogram", "Time in the driver, by step." },
    [STEPS] = { "csi_steps_total", "counter", "Steps that ended, by their gRPC code." },
    [VOLUMES] = { "volumes", "gauge", "Volumes in each phase." },
    [ABNORMAL] = { "volume_abnormal", "gauge",
                   "Present while a driver reports a volume as abnormal." },
    [FINDING] = { "volume_audit_finding", "gauge", "Present while the audit reports on a volume." },
    [WAITING] = { "claims_waiting", "gauge", "Claims whose volumes are not all mounted yet." },
    [WAITING_SECONDS] = { "claim_oldest_wait_seconds", "gauge", "The age of the oldest of them." },
    [SIZE_BYTES] = { "volume_size_bytes", "gauge", "The size of a mounted volume." },
    [USED_BYTES] = { "volume_used_bytes", "gauge", "The space in use on a mounted volume." },
    [INODES] = { "volume_inodes", "gauge", "The inodes of a mounted volume." },
    [USED_INODES] = { "volume_used_inodes", "gauge", "The inodes in use on a mounted volume." },
};

struct metrics_scrape {
    struct evbuffer *samples[FAMILY_COUNT];
    struct topic cursor;
    struct map phases; /* uint64_t counts, by phase name */
    uint64_t waiting_count, oldest_wait_ms;
};

/* Label values have passed name_check, so they need no escaping. */
void metrics_record_event(struct api *api, const Event *event)
{
    if (event->step == STEP__NO_STEP)
        return;
    cleanup_free char *labels =
        xasprintf("plugin=\"%s\",step=\"%s\"", event->plugin, ENUM_NAME(step, event->step));
    struct step_series *series = map_get(&api->step_series, labels);
    if (!series) {
        series = xcalloc(1, sizeof *series + strlen(labels) + 1);
        memcpy(series->labels, labels, strlen(labels));
        map_put(&api->step_series, labels, series);
    }
    series->count++;
    series->total_us += event->duration_us;
    series->codes[event->code < CODE_COUNT ? event->code : GRPC_UNKNOWN]++;
    for (size_t i = 0; i < ARRAY_SIZE(bucket_seconds); i++)
        series->buckets[i] += (double)event->duration_us <= bucket_seconds[i] * 1e6;
}

static void free_values(struct map *map)
{
    map_each (void, value, map)
        free(value);
    map_done(map);
}

void metrics_reset(struct api *api)
{
    free_values(&api->step_series);
}

/* `format` produces the text between the family name and the value: a suffix and labels. */
PRINTF_LIKE(4)
static void add_sample(struct metrics_scrape *scrape, enum metric_family family, double value,
                       const char *format, ...)
{
    struct evbuffer *out = scrape->samples[family];
    va_list args;
    va_start(args, format);
    evbuffer_add_printf(out, "berth_%s", families[family].name);
    evbuffer_add_vprintf(out, format, args);
    evbuffer_add_printf(out, " %.16g\n", value);
    va_end(args);
}

static void add_unlabeled_sample(struct metrics_scrape *scrape, enum metric_family family,
                                 double value)
{
    add_sample(scrape, family, value, "%s", "");
}

static void count_phase(struct metrics_scrape *scrape, const char *phase)
{
    uint64_t *count = map_get(&scrape->phases, phase);
    if (!count)
        map_put(&scrape->phases, phase, count = xcalloc(1, sizeof *count));
    ++*count;
}

static void sample_phases(struct metrics_scrape *scrape, enum metric_family family)
{
    list_each (struct map_entry, entry, &scrape->phases.entries, link)
        add_sample(scrape, family, (double)*(uint64_t *)entry->value, "{phase=\"%s\"}", entry->key);
    free_values(&scrape->phases);
}

static void sample_steps(struct metrics_scrape *scrape, const struct step_series *series)
{
    const char *labels = series->labels;
    for (size_t i = 0; i < ARRAY_SIZE(bucket_seconds); i++)
        add_sample(scrape, STEP_SECONDS, (double)series->buckets[i], "_bucket{%s,le=\"%g\"}",
                   labels, bucket_seconds[i]);
    add_sample(scrape, STEP_SECONDS, (double)series->count, "_bucket{%s,le=\"+Inf\"}", labels);
    add_sample(scrape, STEP_SECONDS, (double)series->total_us / 1e6, "_sum{%s}", labels);
    add_sample(scrape, STEP_SECONDS, (double)series->count, "_count{%s}", labels);
    for (unsigned code = 0; code < CODE_COUNT; code++)
        if (series->codes[code])
            add_sample(scrape, STEPS, (double)series->codes[code], "{%s,code=\"%s\"}", labels,
                       grpc_get_code_name(code));
}

static void sample_cluster(const struct api_call *call, struct metrics_scrape *scrape)
{
    struct server *server = call->api->server;
    struct server_counters counters = server_get_counters(server);
    struct error err;
    add_sample(scrape, LEADER, 1, "{address=\"%s\",version=\"" BERTH_VERSION "\"}",
               string_or_default(server_get_leader_address(server), ""));
    add_unlabeled_sample(scrape, EPOCH, (double)counters.epoch);
    add_unlabeled_sample(scrape, COMMITS, (double)counters.store.commits);
    add_unlabeled_sample(scrape, COMMIT_RECORDS, (double)counters.store.records);
    add_unlabeled_sample(scrape, COMMIT_FAILURES, (double)counters.store.failures);
    add_unlabeled_sample(scrape, COMMIT_SECONDS, (double)counters.store.duration_us / 1e6);
    add_unlabeled_sample(scrape, WRITABLE, server_check_writable(server, &err) == 0);
    struct backup_status backup = server_get_backup_status(server);
    if (backup.is_scheduled) {
        add_unlabeled_sample(scrape, BACKUP_FAILING, backup.error != nullptr);
        add_unlabeled_sample(scrape, BACKUP_TIME, (double)backup.last_success_ms / 1e3);
    }
    add_unlabeled_sample(scrape, RECOVERING, core_is_recovering(call->core));
    map_each (const struct node, node, core_get_objects(call->core, KIND_NODE))
        count_phase(scrape, node_get_phase(node));
    sample_phases(scrape, NODES);
    map_each (const struct controller, controller, core_get_objects(call->core, KIND_CONTROLLER)) {
        const char *id = controller->config->id;
        add_sample(scrape, PLUGIN_READY, controller->plugin->ready, "{plugin=\"%s\"}", id);
        add_sample(scrape, UNKNOWN_DISKS, (double)controller->unknown_disks, "{plugin=\"%s\"}", id);
    }
    map_each (const struct step_series, series, &call->api->step_series)
        sample_steps(scrape, series);
}

static bool is_claim_waiting(const struct claim *claim)
{
    vector_each (const struct volume, volume, &claim->volumes) {
        const struct attachment *attachment = attachment_find(volume, claim->node);
        if (!attachment || attachment->record->mounted != STEP_STATE__PRESENT)
            return true;
    }
    return !claim->record->granted;
}

static void sample_volume(const struct core *core, struct metrics_scrape *scrape,
                          const struct volume *volume)
{
    count_phase(scrape, view_get_volume_phase(volume));
    vector_each (const struct claim, claim, &volume->claims) {
        if (claim->volumes.items[0] != volume || !is_claim_waiting(claim))
            continue;
        uint64_t since_ms = MIN(claim->record->created_ms, core_get_wall_ms(core));
        scrape->waiting_count++;
        scrape->oldest_wait_ms = MAX(scrape->oldest_wait_ms, core_get_wall_ms(core) - since_ms);
    }

    const Health *health = view_get_volume_health(volume);
    if (!health && !volume->drift_text && !view_get_volume_condition(volume))
        return;
    const VolumeSpec *spec = volume->record->spec;
    cleanup_free char *labels =
        xasprintf("{namespace=\"%s\",volume=\"%s\"}", spec->namespace_, spec->name);
    if (view_get_volume_condition(volume))
        add_sample(scrape, ABNORMAL, 1, "%s", labels);
    if (volume->drift_text)
        add_sample(scrape, FINDING, 1, "%s", labels);
    if (health) {
        add_sample(scrape, SIZE_BYTES, (double)health->total_bytes, "%s", labels);
        add_sample(scrape, USED_BYTES, (double)health->used_bytes, "%s", labels);
        add_sample(scrape, INODES, (double)health->total_inodes, "%s", labels);
        add_sample(scrape, USED_INODES, (double)health->used_inodes, "%s", labels);
    }
}

/* Does not wait for a commit, so that metrics stay available while the store is failing. */
static int send_scrape(struct api_call *call, struct metrics_scrape *scrape)
{
    sample_phases(scrape, VOLUMES);
    add_unlabeled_sample(scrape, WAITING, (double)scrape->waiting_count);
    add_unlabeled_sample(scrape, WAITING_SECONDS, (double)scrape->oldest_wait_ms / 1e3);
    sample_cluster(call, scrape);
    struct evbuffer *text = evbuffer_new();
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        evbuffer_add_printf(text, "# HELP berth_%s %s\n# TYPE berth_%s %s\n", families[i].name,
                            families[i].help, families[i].name, families[i].type);
        evbuffer_add_buffer(text, scrape->samples[i]);
    }
    call_respond_body(call, evbuffer_pullup(text, -1), evbuffer_get_length(text));
    evbuffer_free(text);
    return 0;
}

static int scrape_batch(struct api_call *call, struct error *)
{
    struct metrics_scrape *scrape = call->context;
    const char *topic = sorted_set_seek(&call->api->catalog, scrape->cursor.text);
    for (size_t count = 0; topic; topic = sorted_set_get_next(topic), count++) {
        struct topic_parts parts;
        topic_parse(topic, &parts);
        if (parts.resource != &resource_types[RESOURCE_VOLUME])
            break;
        if (count == BATCH_VOLUME_COUNT) {
            scrape->cursor = topic_format(parts.resource, parts.namespace, parts.name);
            return call_yield(call, scrape_batch);
        }
        const struct volume *volume = volume_find(call->core, parts.namespace, parts.name);
        if (volume && caller_can_access(&call->caller, parts.namespace))
            sample_volume(call->core, scrape, volume);
    }
    return send_scrape(call, scrape);
}

static void free_scrape(void *context)
{
    struct metrics_scrape *scrape = context;
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        evbuffer_free(scrape->samples[i]);
    free_values(&scrape->phases);
    free(scrape);
}

int serve_metrics(struct api_call *call, struct error *err)
{
    struct metrics_scrape *scrape = call->context = xcalloc(1, sizeof *scrape);
    call->free_context = free_scrape;
    scrape->cursor = topic_format(&resource_types[RESOURCE_VOLUME], "", "");
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        scrape->samples[i] = evbuffer_new();
    return scrape_batch(call, err);
}
