/* Any manifest that the API can be sent is applied or refused, and a held volume stays mounted. */
#include "cluster.h"

static void apply_json(struct cluster *cluster, const char *json, size_t size)
{
    struct error err;
    cleanup_message Manifest *manifest =
        message_from_json(&manifest__descriptor, json, size, JSON_PLAIN, &err);
    if (!manifest)
        return;
    repeated_each (VolumeSpec, volume, manifest, volumes)
        field_set(&volume->namespace_, string_or_default(volume->namespace_, "default"));
    repeated_each (JobSpec, job, manifest, jobs)
        field_set(&job->namespace_, string_or_default(job->namespace_, "default"));
    cluster_apply(cluster, manifest);
    cluster_run(cluster, 20000);
    cluster_check_node_a(cluster);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cluster cluster;
    cluster_init(&cluster, data, size);
    apply_json(&cluster, (const char *)data, size);
    for (int round = 0; round < 4 && cluster.draw.size; round++) {
        cleanup_message Manifest *manifest = parse_sample(&manifest__descriptor, MANIFEST_JSON);
        draw_fields(&cluster.draw, manifest, 0);
        cleanup_free char *json = message_to_json(manifest, JSON_REVEAL | JSON_SPARSE);
        apply_json(&cluster, json, strlen(json));
    }
    cluster_done(&cluster);
    return 0;
}
