/* One round reads each zone's capacity, then every page of disks, then looks up each volume with
 * unconfirmed drift. */
#include "core/audit/audit.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/grpc_code.h"
#include "model/local_driver.h"

static constexpr size_t ZONES_MAX = 64;
static constexpr size_t PAGES_MAX = 20000; /* bounds a listing whose page tokens never end */
static constexpr uint64_t PAGE_PAUSE_MS =
    20; /* while the core is busy, since a page delays both it and the driver */

/* Rebuilds the zone list from the nodes' current topologies, keeping known capacities. */
static void refresh_zone_list(const struct core *core, struct controller *controller)
{
    struct vector before = controller->audit->zone_capacities, now = {};
    map_each (const struct node, node, &core->nodes) {
        const Plugin *plugin = node_find_plugin(node, controller->config->id);
        if (!plugin || !plugin->topology || now.count == ZONES_MAX ||
            zone_capacities_find(&now, plugin->topology))
            continue;
        const struct zone_capacity *known = zone_capacities_find(&before, plugin->topology);
        struct zone_capacity *capacity = xmalloc(sizeof *capacity);
        *capacity =
            (struct zone_capacity){ message_copy(plugin->topology), known ? known->bytes : -1 };
        vector_append(&now, capacity);
    }
    zone_capacities_free(&before);
    controller->audit->zone_capacities = now;
}

static void begin_round(struct core *core, struct controller *controller)
{
    struct audit *audit = controller->audit;
    audit->phase = AUDIT_READING_CAPACITY;
    audit->next_ms = core->now_ms + controller->config->audit_every_ms;
    audit->measured_count = audit->page_count = audit->unknown_disks = 0;
    audit->next_page_ms = 0;
    replace_string(&audit->page_token, nullptr);
    if (controller->plugin->features->capacity)
        refresh_zone_list(core, controller);
}

static void on_capacity_done(struct core *, const struct driver_call *call,
                             const OperationResult *result)
{
    struct audit *audit = ((struct controller *)call->owner)->audit;
    struct zone_capacity *capacity = audit->zone_capacities.items[audit->measured_count++];
    capacity->bytes = result->status == OPERATION_RESULT__STATUS__OK ? result->bytes : -1;
}

/* The built-in driver lists every image, so each volume that it omitted is looked up. */
static void queue_unlisted_volumes(struct core *core, struct controller *controller)
{
    if (!string_equal(controller->plugin->driver, DRIVER_NAME))
        return;
    map_each (struct volume, volume, &core->volumes) {
        if (!string_equal(volume->record->spec->plugin, controller->config->id))
            continue;
        volume->is_unlisted = !volume->was_listed && volume->record->state == VOLUME__STATE__READY;
        volume->was_listed = false;
        if (volume->is_unlisted)
            vector_append(&controller->audit->lookup_queue, xstrdup(volume->record->id));
    }
}

static void end_listing(struct core *core, struct controller *controller, const char *error)
{
    controller->audit->phase = AUDIT_CONFIRMING;
    replace_string(&controller->audit_error, error ? xstrdup(error) : nullptr);
    if (!error) {
        controller->audited_ms = core->wall_ms;
        queue_unlisted_volumes(core, controller);
        verification_handle_controller(core, controller, true);
        if (controller->audit->unknown_disks > controller->unknown_disks)
            emit_info_event(core, &controller->object, nullptr,
                            "has %zu disks that berth does not know: see berth volume discover",
                            controller->audit->unknown_disks);
        controller->unknown_disks = controller->audit->unknown_disks;
    }
    object_mark_status_changed(core, &controller->object);
}

/* Pages may have gaps, so a disk's absence from the listing is not treated as drift. */
static void on_list_done(struct core *core, const struct driver_call *call,
                         const OperationResult *result)
{
    struct controller *controller = (struct controller *)call->owner;
    struct audit *audit = controller->audit;
    audit->next_page_ms = core_is_busy(core) ? core->now_ms + PAGE_PAUSE_MS : 0;
    repeated_each (Disk, disk, result, disks) {
        struct volume *volume =
            volume_find_by_handle(core, controller->plugin->driver, disk->handle);
        audit->unknown_disks += !volume;
        if (!volume || !string_equal(volume->record->spec->plugin, controller->config->id))
            continue;
        volume->was_listed = true;
        drift_compare_disk(core, volume, disk, call->index);
        if (volume->drift_unconfirmed)
            vector_append(&audit->lookup_queue, xstrdup(volume->record->id));
        transaction_split_if_full(core);
    }
    if (result->status != OPERATION_RESULT__STATUS__OK)
        end_listing(core, controller, result->message);
    else if (string_is_empty(result->page_token))
        end_listing(core, controller, nullptr);
    else if (!replace_string(&audit->page_token, xstrdup(result->page_token)) ||
             ++audit->page_count == PAGES_MAX)
        end_listing(core, controller, "the driver's list of disks does not end");
}

static void on_lookup_done(struct core *core, const struct driver_call *call,
                           const OperationResult *result)
{
    const struct controller *controller = (struct controller *)call->owner;
    repeated_each (Disk, disk, result, disks) {
        struct volume *volume =
            volume_find_by_handle(core, controller->plugin->driver, disk->handle);
        if (volume)
            drift_compare_disk(core, volume, disk, call->index);
    }
    struct volume *missing = map_get(&core->volumes, controller->audit->lookup_id);
    if (result->code == GRPC_NOT_FOUND && missing && missing->is_unlisted &&
        missing->record->state == VOLUME__STATE__READY) {
        cleanup_free char *condition = xasprintf(
            "its image %s is missing from the pool; put a copy of it back, or delete the volume",
            missing->record->handle);
        Disk disk = DISK__INIT;
        disk.condition = condition;
        drift_compare_disk(core, missing, &disk, call->index);
    }
}

static void start_read(struct core *core, struct controller *controller, Operation *operation,
                       void (*done)(struct core *, const struct driver_call *,
                                    const OperationResult *))
{
    operation->plugin = controller->config->id;
    struct driver_call call = { .type = operation_get_type(operation->step),
                                .owner = &controller->object,
                                .attempt = &controller->audit->attempt,
                                .done = done };
    call_start(core, &call, operation);
}

static bool read_next_capacity(struct core *core, struct controller *controller)
{
    struct audit *audit = controller->audit;
    if (audit->measured_count == audit->zone_capacities.count)
        return false;
    Operation operation = OPERATION__INIT;
    operation.step = STEP__CAPACITY;
    operation.n_requisite = 1;
    operation.requisite =
        &((struct zone_capacity *)audit->zone_capacities.items[audit->measured_count])->topology;
    start_read(core, controller, &operation, on_capacity_done);
    return true;
}

static bool list_next_page(struct core *core, struct controller *controller)
{
    if (!controller->plugin->features->list)
        return false;
    if (core->now_ms < controller->audit->next_page_ms) {
        object_arm_timer(core, &controller->object, controller->audit->next_page_ms);
        return true;
    }
    Operation operation = OPERATION__INIT;
    operation.step = STEP__LIST;
    operation.page_token = controller->audit->page_token;
    start_read(core, controller, &operation, on_list_done);
    return true;
}

static bool look_up_next_volume(struct core *core, struct controller *controller)
{
    struct vector *lookup_queue = &controller->audit->lookup_queue;
    while (lookup_queue->count) {
        cleanup_free char *id = lookup_queue->items[--lookup_queue->count];
        const struct volume *volume = map_get(&core->volumes, id);
        if (!volume || (!volume->drift_unconfirmed && !volume->is_unlisted))
            continue;
        if (!controller->plugin->features->get) {
            audit_schedule_within(core, controller->config->id, AUDIT_RELIST_MS);
            continue;
        }
        Sensitive sensitive;
        Operation operation = operation_init_for_volume(core, volume, STEP__GET, &sensitive);
        replace_string(&controller->audit->lookup_id, xstrdup(id));
        start_read(core, controller, &operation, on_lookup_done);
        return true;
    }
    return false;
}

void audit_reconcile(struct core *core, void *object)
{
    struct controller *controller = object;
    struct audit *audit = controller->audit;
    if (audit->attempt.call || !controller->plugin->ready)
        return;
    if (audit->phase == AUDIT_IDLE && core->now_ms >= audit->next_ms)
        begin_round(core, controller);
    if (audit->phase == AUDIT_READING_CAPACITY && !read_next_capacity(core, controller))
        audit->phase = AUDIT_LISTING;
    if (audit->phase == AUDIT_LISTING && !list_next_page(core, controller))
        audit->phase = AUDIT_CONFIRMING;
    if (audit->phase == AUDIT_CONFIRMING && !look_up_next_volume(core, controller))
        audit->phase = AUDIT_IDLE;
    if (audit->phase == AUDIT_IDLE && audit->next_ms != UINT64_MAX)
        object_arm_timer(core, &controller->object, audit->next_ms);
}
