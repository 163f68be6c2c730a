#include "agent/runner/docker_plugin/catalog_sync.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/name_conflict.h"
#include "agent/runner/docker_plugin/skipped_create.h"
#include "base/string_vector.h"
#include "model/message.h"
#include "proto/api.pb-c.h"

#include <event2/http.h>
#include <inttypes.h>

static constexpr uint64_t LONG_POLL_MS = 600'000;
static constexpr uint64_t RETRY_DELAY_MS = 1000;
/* The delay between polls scales with the list, which bounds the load per node on the leader. */
static constexpr uint64_t POLL_DELAY_PER_VOLUME_MS = 50;

static void finish_refresh(struct docker_request *request)
{
    vector_each (void, volume, &request->volumes)
        message_free(volume);
    vector_done(&request->volumes);
    request->volumes = (struct vector){};
    string_vector_done(&request->missing_names);
    request->missing_names = (struct vector){};
    request->next(request);
}

static void verify_missing_name(struct docker_request *request);

static void on_missing_status(struct docker_request *request, void *, const struct error *err)
{
    cleanup_free char *name = request->missing_names.items[--request->missing_names.count];
    if (err && err->code != ERROR_NOT_FOUND) {
        finish_refresh(request);
        return;
    }
    if (err)
        catalog_erase_stale(request->plugin, name, request->catalog_clock);
    verify_missing_name(request);
}

/* A leader whose records were rolled back lists too few volumes, and reports the rollback only in a
 * request for one volume. So a name is erased only on ERROR_NOT_FOUND. */
static void verify_missing_name(struct docker_request *request)
{
    struct vector *names = &request->missing_names;
    while (names->count) {
        const EngineName *entry = catalog_find(request->plugin, names->items[names->count - 1]);
        if (entry) {
            docker_request_get_volume_status(request, entry, LEADER_READ_TIMEOUT_MS,
                                             on_missing_status);
            return;
        }
        free(names->items[--names->count]);
    }
    finish_refresh(request);
}

static void on_page_response(struct docker_request *request, void *response,
                             const struct error *err);

static void request_page(struct docker_request *request, const char *query, uint64_t wait_ms)
{
    cleanup_free char *target = xasprintf("/v1/volumes?namespace=*&%s", query);
    docker_request_query_leader(request,
                                &(struct leader_query){ "GET", target, nullptr,
                                                        &volume_list__descriptor,
                                                        wait_ms + LEADER_READ_TIMEOUT_MS },
                                on_page_response);
}

static void on_page_response(struct docker_request *request, void *response,
                             const struct error *err)
{
    const VolumeList *page = response;
    if (err) {
        request->list_index = 0;
        finish_refresh(request);
        return;
    }
    request->list_index = request->list_index ?: page->index;
    repeated_each (VolumeSummary, volume, page, items)
        vector_append(&request->volumes, message_copy(volume));
    if (*page->next) {
        cleanup_free char *after = evhttp_encode_uri(page->next);
        cleanup_free char *query = xasprintf("after=%s", after);
        request_page(request, query, 0);
        return;
    }
    request->missing_names =
        catalog_update(request->plugin, &request->volumes, request->catalog_clock);
    name_conflict_start_check(request->plugin);
    skipped_create_resolve_all(request->plugin);
    verify_missing_name(request);
}

/* Long-polls if `request` has read the list before. */
void catalog_sync_refresh(struct docker_request *request, docker_request_fn *next)
{
    uint64_t wait_ms = request->list_index ? LONG_POLL_MS : 0;
    cleanup_free char *query =
        xasprintf("index=%" PRIu64 "&wait=%" PRIu64, request->list_index, wait_ms);
    request->list_index = 0;
    request->catalog_clock = request->plugin->catalog_clock;
    request->next = next;
    if (agent_is_connected(request->plugin->agent))
        request_page(request, query, wait_ms);
    else
        next(request);
}

static void schedule_poll(struct docker_request *request);

static void on_poll_timer(struct docker_request *request)
{
    catalog_sync_refresh(request, schedule_poll);
}

static void schedule_poll(struct docker_request *request)
{
    uint64_t delay_ms = POLL_DELAY_PER_VOLUME_MS * (map_get_count(&request->plugin->catalog) + 1);
    docker_request_set_timer(request, request->list_index ? delay_ms : RETRY_DELAY_MS,
                             on_poll_timer);
}

void catalog_sync_start_polling(struct docker_plugin *plugin)
{
    /* With no servers to join, the leader is in this process, so it is up whenever the plugin
     * is. */
    if (plugin->is_polling || !agent_get_settings(plugin->agent)->n_join)
        return;
    plugin->is_polling = true;
    docker_request_set_timer(docker_request_new(plugin, nullptr, false), 0, on_poll_timer);
}
