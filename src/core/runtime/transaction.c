/* Dirty records accumulate in one transaction, and all other effects queue behind it. */
#include "core/runtime/runtime.h"
#include "model/validate.h"

#include <assert.h>

/* A transaction that has reached either limit ends at the next transaction_split_if_full. */
static constexpr size_t TRANSACTION_SOFT_MAX_RECORDS = 32;
static constexpr size_t TRANSACTION_SOFT_MAX_BYTES = 256 << 10;
static constexpr size_t ETCD_REQUEST_MAX_BYTES = 3 << 19;

static_assert(TRANSACTION_SOFT_MAX_RECORDS + CLAIM_USES_MAX + 2 <= TRANSACTION_MAX_RECORDS,
              "a claim, its volumes and its allocation must fit in a transaction that is not full");

static_assert(GROUP_MAX_VOLUMES <= CLAIM_USES_MAX, "a group's volumes must fit in one claim");

static_assert(TRANSACTION_SOFT_MAX_BYTES + TRANSACTION_MAX_BYTES < ETCD_REQUEST_MAX_BYTES,
              "the largest record must fit in a transaction that is not full");

static_assert(2 * JOB_MAX_BYTES <= TRANSACTION_MAX_BYTES,
              "a job and a claim with a copy of its group can be saved together");

/* Longer than the gaps between the transactions of one mount or hand-over, with a fast driver. */
static constexpr uint64_t BUSY_MS = 10;

struct object_path {
    char text[16 + sizeof(struct name_key)];
};

struct object_identity object_get_identity(const struct core *core, const struct object *object)
{
    return core->object_types[object->kind].get_identity(object);
}

static struct object_path format_path(const char *kind, const char *namespace, const char *name)
{
    struct object_path path;
    char *end = stpcpy(stpcpy(path.text, kind), "/");
    if (namespace)
        end = stpcpy(mempcpy(end, namespace, strnlen(namespace, NAME_MAX_BYTES)), "/");
    *(char *)mempcpy(end, name, strnlen(name, NAME_MAX_BYTES)) = '\0';
    return path;
}

static struct object_path format_store_key(const char *kind, const struct object_identity *identity)
{
    return identity->id ? format_path(kind, nullptr, identity->id)
                        : format_path(kind, identity->namespace, identity->name);
}

static void append_effect(struct list *queue, enum effect_kind kind, const char *target,
                          const void *message)
{
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    size_t target_size = strlen(target) + 1;
    struct effect *effect = arena_allocate(sizeof *effect + size + target_size);
    *effect = (struct effect){ .kind = kind, .size = size };
    effect->target = memcpy(effect->data + size, target, target_size);
    if (message)
        protobuf_c_message_pack(message, effect->data);
    list_append(queue, &effect->link);
}

void emit_effect(struct core *core, enum effect_kind kind, const char *target, const void *message)
{
    append_effect(&core->pending_effects, kind, target, message);
}

void emit_agent_message(struct core *core, const struct node *node, const ToAgent *message)
{
    if (node->is_connected)
        emit_effect(core, EFFECT_SEND, node_get_name(node), message);
}

void object_notify_watchers(struct core *core, const struct object *object)
{
    struct object_identity identity = object_get_identity(core, object);
    if (identity.name)
        emit_effect(
            core, EFFECT_CHANGED,
            format_path(core->object_types[object->kind].name, identity.namespace, identity.name)
                .text,
            nullptr);
}

void object_mark_status_changed(struct core *core, struct object *object)
{
    object->index = ++core->index;
    list_append(&core->changed_objects, &object->transaction_link);
}

void object_mark_dirty(struct core *core, struct object *object)
{
    object->is_dirty = true;
    object->is_size_counted = false; /* the record may have grown */
    object_mark_status_changed(core, object);
}

void object_erase(struct core *core, struct object *object)
{
    struct object_identity identity = object_get_identity(core, object);
    core->index++;
    append_effect(&core->pending_erases, EFFECT_ERASE,
                  format_store_key(core->object_types[object->kind].name, &identity).text, nullptr);
    object_notify_watchers(core, object);
    list_remove(&object->transaction_link);
    list_remove(&object->run_queue_link);
    object_cancel_timer(core, object);
}

static void move_effects(struct list *to, struct list *from)
{
    list_each (struct effect, effect, from, link) {
        list_remove(&effect->link);
        list_append(to, &effect->link);
    }
}

void transaction_end(struct core *core)
{
    size_t before = core->effects.count;
    move_effects(&core->effects, &core->pending_erases);
    list_each (struct object, object, &core->changed_objects, transaction_link) {
        struct object_identity identity = object_get_identity(core, object);
        if (object->is_dirty)
            append_effect(&core->effects, EFFECT_SAVE,
                          format_store_key(core->object_types[object->kind].name, &identity).text,
                          identity.record);
        object->is_dirty = object->is_size_counted = false;
        object_notify_watchers(core, object);
        list_remove(&object->transaction_link);
    }
    core->transaction_bytes = 0;
    size_t records = core->effects.count - before;
    assert(records <= TRANSACTION_MAX_RECORDS);
    if (records) {
        append_effect(&core->effects, EFFECT_COMMIT, "", nullptr);
        core->busy_until_ms = core->now_ms + BUSY_MS;
    }
    move_effects(&core->effects, &core->pending_effects);
}

bool core_is_busy(const struct core *core)
{
    return core->now_ms < core->busy_until_ms;
}

void transaction_split_if_full(struct core *core)
{
    list_each (struct object, object, &core->changed_objects, transaction_link) {
        if (object->is_dirty && !object->is_size_counted)
            core->transaction_bytes +=
                protobuf_c_message_get_packed_size(object_get_identity(core, object).record);
        object->is_size_counted = object->is_dirty;
    }
    if (core->changed_objects.count + core->pending_erases.count >= TRANSACTION_SOFT_MAX_RECORDS ||
        core->transaction_bytes >= TRANSACTION_SOFT_MAX_BYTES)
        transaction_end(core);
}

struct core *core_begin_input(struct core *core)
{
    transaction_split_if_full(core);
    return core;
}

struct effect *core_take_effect(struct core *core)
{
    struct effect *effect = list_first(&core->effects, struct effect, link);
    if (effect)
        list_remove(&effect->link);
    return effect;
}
