#include "server/api/change.h"

#include "base/log.h"
#include "base/string_util.h"
#include "server/api/routes.h"

static constexpr size_t LOGGED_CHANGES_MAX = 20;

struct change_wait {
    Changes *changes;
    size_t pending_count;
};

Change *change_new(const struct resource_type *resource, const char *namespace, const char *name)
{
    Change *change = MESSAGE_NEW(change);
    field_set(&change->kind, resource->kind);
    field_set(&change->namespace_, resource->is_namespaced ? namespace : "");
    field_set(&change->name, name);
    return change;
}

void change_fail(Change *change, enum error_code code, const char *message)
{
    Failure failure = FAILURE__INIT;
    failure.code = (Failure__Code)code;
    failure.message = (char *)message;
    field_set_message(&change->error, &failure);
    field_set(&change->waiting, nullptr);
    change->state = CHANGE__STATE__FAILED;
}

void change_set_wait_reason(Change *change, char *wait_reason)
{
    if (!wait_reason)
        change->state = CHANGE__STATE__DONE;
    field_take(&change->waiting, wait_reason);
}

static void evaluate_change(const struct api_call *call, Change *change)
{
    const struct resource_type *resource = resource_find_type(change->kind);
    if (change->goal == CHANGE__GOAL__RECORDED)
        return change_set_wait_reason(change, nullptr);
    const void *object = resource->find(call->api, change->namespace_, change->name);
    if (object)
        return resource->evaluate_change(call, object, change);
    if (change->goal == CHANGE__GOAL__GONE)
        return change_set_wait_reason(change, nullptr);
    struct error err;
    resource_set_not_found(resource, change->namespace_, change->name, &err);
    change_fail(change, err.code, err.text);
}

/* Returns true if the state or the wait reason of `change` changed. */
static bool update_change(const struct api_call *call, struct change_wait *wait, Change *change)
{
    if (change->state != CHANGE__STATE__PENDING)
        return false;
    cleanup_free char *previous_reason = xstrdup(change->waiting);
    evaluate_change(call, change);
    if (change->state == CHANGE__STATE__PENDING)
        return !string_equal(previous_reason, change->waiting);
    wait->pending_count--;
    return true;
}

static int respond_or_sleep(struct api_call *call, bool has_progress);

static int update_triggered_changes(struct api_call *call, struct error *)
{
    bool has_progress = false;
    for (Change *change; (change = call_pop_triggered_tag(call));)
        has_progress |= update_change(call, call->context, change);
    return respond_or_sleep(call, has_progress);
}

static int respond_or_sleep(struct api_call *call, bool has_progress)
{
    struct change_wait *wait = call->context;
    if (wait->pending_count && !(has_progress && call->progress) && call_can_wait(call))
        return call_sleep(call, update_triggered_changes, 0);
    /* A wait reason that refers to another object can change without triggering a watch. */
    repeated_each (Change, change, wait->changes, changes)
        update_change(call, wait, change);
    if (call->route->response == &changes__descriptor)
        return call_respond(call, TAKE(wait->changes));
    return call_respond(call, message_copy(wait->changes->changes[0]));
}

static void free_change_wait(void *context)
{
    struct change_wait *wait = context;
    message_free(wait->changes);
    free(wait);
}

static int wait_for_changes(struct api_call *call, Changes *changes)
{
    struct change_wait *wait = call->context = xcalloc(1, sizeof *wait);
    call->free_context = free_change_wait;
    wait->changes = changes;

    bool has_progress = false, can_wait = call_can_wait(call);
    repeated_each (Change, change, changes, changes) {
        wait->pending_count += change->state == CHANGE__STATE__PENDING;
        has_progress |= update_change(call, wait, change);
        if (can_wait && change->state == CHANGE__STATE__PENDING)
            call_watch_topic(
                call,
                topic_format(resource_find_type(change->kind), change->namespace_, change->name)
                    .text,
                change);
    }
    return respond_or_sleep(call, has_progress);
}

/* Adds an event for each change, and logs the first LOGGED_CHANGES_MAX of them and a count. */
static int record_and_wait(struct api_call *call, struct error *)
{
    Changes *changes = TAKE(call->context);
    size_t count = 0;
    repeated_each (const Change, change, changes, changes) {
        if (change->state != CHANGE__STATE__PENDING || string_equal(change->action, "unchanged"))
            continue;
        bool is_immediate = change->goal == CHANGE__GOAL__RECORDED;
        cleanup_free char *description =
            xasprintf(is_immediate ? "%s" : "to be %s, as requested", change->action);
        timeline_record_action(call, change->kind, change->namespace_, change->name, description);
        if (count++ < LOGGED_CHANGES_MAX)
            log_info("%s %s%s%s %s by %s", change->kind, change->namespace_,
                     *change->namespace_ ? "/" : "", change->name, description, call->caller.label);
    }
    if (count > LOGGED_CHANGES_MAX)
        log_info("%zu more objects changed by %s", count - LOGGED_CHANGES_MAX, call->caller.label);
    return wait_for_changes(call, changes);
}

int change_track_all(struct api_call *call)
{
    return call_await_commit(call, record_and_wait);
}

int change_track_one(struct api_call *call, const char *name, const char *action, Change__Goal goal)
{
    Changes *changes = call->context = MESSAGE_NEW(changes);
    call->free_context = message_free;
    Change *change =
        repeated_add(changes, changes, change_new(call->route->resource, call->namespace, name));
    field_set(&change->action, action);
    change->goal = goal;
    return change_track_all(call);
}

static int check_awaitable(const struct api_call *call, const Change *change, struct error *err)
{
    const struct resource_type *resource = resource_find_type(change->kind);
    if (!resource || !resource->evaluate_change)
        return error_set(err, ERROR_INVALID,
                         "kind must be volume, snapshot, job or node, not \"%.32s\"", change->kind);
    return resource->is_namespaced ? caller_check_namespace(&call->caller, change->namespace_, err)
                                   : 0;
}

int serve_changes_wait(struct api_call *call, struct error *err)
{
    const Changes *changes = call->body;
    repeated_each (const Change, change, changes, changes)
        if (change->state == CHANGE__STATE__PENDING && check_awaitable(call, change, err) < 0)
            return -1;
    return wait_for_changes(call, TAKE(call->body));
}
