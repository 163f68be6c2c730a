/* The plugins whose controller socket this server has. */
#include "base/string_vector.h"
#include "core/object/object.h"

static struct audit *create_audit(void)
{
    struct audit *audit = xcalloc(1, sizeof *audit);
    audit->next_ms = UINT64_MAX;
    return audit;
}

void zone_capacities_free(struct vector *zone_capacities)
{
    vector_each (struct zone_capacity, capacity, zone_capacities) {
        message_free(capacity->topology);
        free(capacity);
    }
    vector_done(zone_capacities);
}

static void free_audit(struct audit *audit)
{
    zone_capacities_free(&audit->zone_capacities);
    string_vector_done(&audit->lookup_queue);
    free(audit->page_token);
    free(audit->lookup_id);
    free(audit->attempt.error);
    free(audit);
}

void core_add_controller(struct core *core, const PluginConfig *config)
{
    struct controller *controller = xcalloc(1, sizeof *controller);
    controller->object = (struct object){ .kind = KIND_CONTROLLER, .index = core->index };
    controller->config = message_copy(config);
    controller->plugin = MESSAGE_NEW(plugin);
    controller->plugin->features = MESSAGE_NEW(features);
    field_set(&controller->plugin->id, config->id);
    controller->audit = create_audit();
    map_put(&core->controllers, config->id, controller);
}

void controller_free(void *object)
{
    struct controller *controller = object;
    message_free(controller->config);
    message_free(controller->plugin);
    free_audit(controller->audit);
    vector_done(&controller->zones);
    free(controller->audit_error);
    free(controller);
}

Plugin *plugin_merge(const Plugin *before, const Plugin *now)
{
    Plugin *merged = message_copy(before && !now->ready ? before : now);
    merged->ready = now->ready;
    field_set(&merged->error, now->error);
    if (!merged->features)
        merged->features = MESSAGE_NEW(features);
    if (!before && !now->ready)
        field_set(&merged->driver, nullptr); /* ignore an incomplete probe */
    return merged;
}
