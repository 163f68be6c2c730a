/* The built-in driver stores each volume's name and settings with its disk, so that the volume can
 * be recovered from the pool alone. They are sent with the create call. A later change is written
 * when the volume has no other pending step. */
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/local_driver.h"
#include "model/pairs.h"

/* After an upgrade every volume needs an update, and mounts share the driver's threads. */
static constexpr size_t CONCURRENT_CALLS_MAX = 2;
static constexpr uint32_t AWAITED_FAILURES_MAX = 3;
static constexpr uint64_t NAME_RELEASE_TIMEOUT_MS = 10000;

void disk_metadata_add_to_create(const struct core *core, struct volume *volume, VolumeSpec *holder)
{
    Volume *record = volume->record;
    if (!string_equal(plugin_get_driver(core, record->spec->plugin), DRIVER_NAME))
        return;
    cleanup_free char *json = disk_metadata_format_json(record);
    pairs_set(holder, parameters, NAME_PARAMETER, disk_metadata_format_name(record).text);
    pairs_set(holder, parameters, SPEC_PARAMETER, json);
    field_set(&record->disk_name, disk_metadata_format_name(record).text);
    /* The disk keeps the settings of whichever attempt created it. */
    uint64_t hash = disk_metadata_compute_hash(record);
    bool is_first_try = !volume->attempt.is_repeat && !record->in_doubt;
    record->disk_metadata_hash = is_first_try || record->disk_metadata_hash == hash ? hash : 0;
}

void disk_metadata_adopt(struct volume *volume, const Disk *disk)
{
    Volume *record = volume->record;
    if (!string_equal(record->driver, DRIVER_NAME))
        return;
    field_set(&record->disk_name, disk_metadata_get_name(disk));
    cleanup_message DiskMetadata *metadata = disk_metadata_parse(disk);
    if (!metadata)
        return;
    record->used_as = record->used_as ?: metadata->used_as;
    record->recovered = metadata->created_by_berth &&
                        string_equal(record->disk_name, disk_metadata_format_name(record).text);
}

void disk_metadata_confirm_name(struct volume *volume)
{
    volume->metadata.name_state = DISK_NAME_WRITABLE;
}

static bool has_metadata(const Volume *record)
{
    return record->state == VOLUME__STATE__READY && string_equal(record->driver, DRIVER_NAME);
}

static bool is_metadata_stale(const struct volume *volume)
{
    const Volume *record = volume->record;
    enum disk_name_state name_state = volume->metadata.name_state;
    if (!has_metadata(record) || name_state == DISK_NAME_RELEASED)
        return false;
    return name_state == DISK_NAME_RELEASING ||
           record->disk_metadata_hash != disk_metadata_compute_hash(record) ||
           (name_state != DISK_NAME_NEWER &&
            !string_equal(record->disk_name, disk_metadata_format_name(record).text));
}

bool disk_metadata_is_updating(const struct core *core, const struct volume *volume)
{
    return is_metadata_stale(volume) && controller_can_serve_volume(core, volume, nullptr) &&
           disk_get_next_step(core, volume) == STEP__NO_STEP && !volume->attempt.is_final &&
           volume->attempt.failure_count < AWAITED_FAILURES_MAX;
}

bool disk_metadata_release_name(struct core *core, struct volume *volume)
{
    struct disk_metadata_state *state = &volume->metadata;
    if (!has_metadata(volume->record) || state->name_state == DISK_NAME_RELEASED)
        return false;
    state->name_state = DISK_NAME_RELEASING;
    state->release_deadline_ms = core->now_ms + NAME_RELEASE_TIMEOUT_MS;
    object_enqueue(core, &volume->object);
    return disk_metadata_is_updating(core, volume);
}

static struct volume *end_call(struct core *core, const struct driver_call *call)
{
    struct volume *volume = (struct volume *)call->owner;
    core->metadata_call_count--;
    volume_notify_call_ended(core, volume);
    object_mark_status_changed(core, &volume->object);
    return volume;
}

static void on_metadata_read(struct core *core, const struct driver_call *call,
                             const OperationResult *result)
{
    struct volume *volume = end_call(core, call);
    if (result->n_disks && volume->metadata.name_state == DISK_NAME_UNCHECKED)
        volume->metadata.name_state = disk_metadata_has_newer_name(volume, result->disks[0])
                                          ? DISK_NAME_NEWER
                                          : DISK_NAME_WRITABLE;
}

static void on_metadata_written(struct core *core, const struct driver_call *call,
                                const OperationResult *result)
{
    struct volume *volume = end_call(core, call);
    struct disk_metadata_state *state = &volume->metadata;
    cleanup_free char *sent_name = TAKE(state->sent_name);
    if (result->status != OPERATION_RESULT__STATUS__OK)
        return;
    if (sent_name && !*sent_name) {
        if (state->name_state == DISK_NAME_RELEASING)
            state->name_state = DISK_NAME_RELEASED;
        return;
    }
    if (sent_name)
        field_set(&volume->record->disk_name, sent_name);
    volume->record->disk_metadata_hash = state->sent_hash;
    object_mark_dirty(core, &volume->object);
}

/* Sets holder->mutable_parameters for a write, and stores that the write's result is unknown. */
static void prepare_write(struct core *core, struct volume *volume, VolumeSpec *holder)
{
    Volume *record = volume->record;
    struct disk_metadata_state *state = &volume->metadata;
    cleanup_free char *json = disk_metadata_format_json(record);
    pairs_set(holder, mutable_parameters, SPEC_PARAMETER, json);
    state->sent_hash = disk_metadata_compute_hash(record);
    if (state->name_state != DISK_NAME_NEWER) {
        state->sent_name = xstrdup(
            state->name_state == DISK_NAME_RELEASING ? "" : disk_metadata_format_name(record).text);
        pairs_set(holder, mutable_parameters, NAME_PARAMETER, state->sent_name);
    }
    if (record->disk_metadata_hash)
        object_mark_dirty(core, &volume->object);
    record->disk_metadata_hash = 0;
}

static void start_call(struct core *core, struct volume *volume, Step step)
{
    cleanup_message VolumeSpec *holder = MESSAGE_NEW(volume_spec);
    if (step == STEP__MODIFY)
        prepare_write(core, volume, holder);
    Sensitive sensitive;
    Operation operation = operation_init_for_volume(core, volume, step, &sensitive);
    repeated_borrow(&operation, mutable_parameters, holder, mutable_parameters);
    struct driver_call call = { .type = operation_get_type(step),
                                .owner = &volume->object,
                                .attempt = &volume->attempt,
                                .done =
                                    step == STEP__GET ? on_metadata_read : on_metadata_written };
    volume->attempt.is_repeat = false;
    core->metadata_call_count++;
    call_start(core, &call, &operation);
}

static void start_call_if_due(struct core *core, struct volume *volume)
{
    enum disk_name_state name_state = volume->metadata.name_state;
    Step step = name_state == DISK_NAME_UNCHECKED ? STEP__GET : STEP__MODIFY;
    if (!attempt_is_due(core, &volume->object, &volume->attempt, step) ||
        !controller_can_serve_volume(core, volume, nullptr))
        return;
    if (core->metadata_call_count < CONCURRENT_CALLS_MAX || name_state == DISK_NAME_RELEASING)
        start_call(core, volume, step);
    else
        list_append(&core->metadata_queue, &volume->metadata.queue_link);
}

static void expire_name_release(struct core *core, struct volume *volume)
{
    struct disk_metadata_state *state = &volume->metadata;
    if (state->name_state < DISK_NAME_RELEASING)
        return;
    if (core->now_ms < state->release_deadline_ms)
        object_arm_timer(core, &volume->object, state->release_deadline_ms);
    else
        state->name_state = DISK_NAME_UNCHECKED;
}

bool disk_metadata_reconcile(struct core *core, struct volume *volume, bool is_idle)
{
    expire_name_release(core, volume);
    bool needs_update = is_metadata_stale(volume);
    if (needs_update && is_idle)
        start_call_if_due(core, volume);
    /* Each volume that leaves the queue enqueues the next, until the calls reach the limit. */
    struct volume *next = list_first(&core->metadata_queue, struct volume, metadata.queue_link);
    if (next && core->metadata_call_count < CONCURRENT_CALLS_MAX) {
        list_remove(&next->metadata.queue_link);
        object_enqueue(core, &next->object);
    }
    return needs_update;
}
