/* A run queue for each kind of object, and a binary heap of timers. */
#include "core/runtime/runtime.h"

static uint64_t get_claim_sequence(const struct object *object)
{
    return ((const struct claim *)object)->record->sequence;
}

void object_enqueue(struct core *core, struct object *object)
{
    struct list *queue = &core->run_queues[object->kind];
    if (object->run_queue_link.list)
        return;
    if (object->kind == KIND_CLAIM && queue->last &&
        get_claim_sequence(CONTAINER_OF(queue->last, struct object, run_queue_link)) >
            get_claim_sequence(object))
        core->claims_unsorted = true;
    list_append(queue, &object->run_queue_link);
}

static int compare_claim_sequences(const void *a, const void *b)
{
    uint64_t first = get_claim_sequence(*(struct object *const *)a);
    uint64_t second = get_claim_sequence(*(struct object *const *)b);
    return (first > second) - (first < second);
}

/* Claims are reconciled oldest first. */
static void sort_claim_queue(struct core *core)
{
    cleanup_vector struct vector claims = {};
    list_each (struct object, object, &core->run_queues[KIND_CLAIM], run_queue_link) {
        vector_append(&claims, object);
        list_remove(&object->run_queue_link);
    }
    vector_sort(&claims, compare_claim_sequences);
    vector_each (struct object, object, &claims)
        list_append(&core->run_queues[KIND_CLAIM], &object->run_queue_link);
    core->claims_unsorted = false;
}

struct object *scheduler_dequeue_object(struct core *core)
{
    for (enum object_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (kind == KIND_CLAIM && core->claims_unsorted)
            sort_claim_queue(core);
        struct object *object = list_first(&core->run_queues[kind], struct object, run_queue_link);
        if (object) {
            list_remove(&object->run_queue_link);
            return object;
        }
    }
    return nullptr;
}

static struct object *get_heap_entry(const struct core *core, size_t index)
{
    return core->timer_heap.items[index - 1];
}

static void set_heap_entry(struct core *core, size_t index, struct object *object)
{
    core->timer_heap.items[index - 1] = object;
    object->timer_heap_index = index;
}

/* Moves `object` to its heap position, starting from the vacant `index`. */
static void sift_heap_entry(struct core *core, size_t index, struct object *object)
{
    for (; index > 1 && get_heap_entry(core, index / 2)->timer_ms > object->timer_ms; index /= 2)
        set_heap_entry(core, index, get_heap_entry(core, index / 2));
    for (size_t child; (child = 2 * index) <= core->timer_heap.count; index = child) {
        if (child < core->timer_heap.count &&
            get_heap_entry(core, child + 1)->timer_ms < get_heap_entry(core, child)->timer_ms)
            child++;
        if (get_heap_entry(core, child)->timer_ms >= object->timer_ms)
            break;
        set_heap_entry(core, index, get_heap_entry(core, child));
    }
    set_heap_entry(core, index, object);
}

void object_arm_timer(struct core *core, struct object *object, uint64_t at_ms)
{
    if (object->timer_heap_index && object->timer_ms <= at_ms)
        return;
    if (!object->timer_heap_index) {
        vector_append(&core->timer_heap, object);
        object->timer_heap_index = core->timer_heap.count;
    }
    object->timer_ms = at_ms;
    sift_heap_entry(core, object->timer_heap_index, object);
}

void object_cancel_timer(struct core *core, struct object *object)
{
    if (!object->timer_heap_index)
        return;
    struct object *last = get_heap_entry(core, core->timer_heap.count--);
    if (last != object)
        sift_heap_entry(core, object->timer_heap_index, last);
    object->timer_heap_index = 0;
}

uint64_t core_get_next_timer_ms(const struct core *core)
{
    return core->timer_heap.count ? get_heap_entry(core, 1)->timer_ms : UINT64_MAX;
}

void scheduler_fire_timers(struct core *core)
{
    while (core_get_next_timer_ms(core) <= core->now_ms) {
        struct object *object = get_heap_entry(core, 1);
        object_cancel_timer(core, object);
        object_enqueue(core, object);
    }
}
