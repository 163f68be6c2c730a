#include "cli/client/change.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/show.h"
#include "model/name.h"
#include "model/pairs.h"

#include <sys/param.h>

static constexpr size_t BATCH_MAX_OBJECTS = 1000;
/* With ?progress, each step causes a response that lists every pending change, so it is used only
 * for this many. */
static constexpr size_t PROGRESS_MAX_CHANGES = 16;
static constexpr uint64_t TEARDOWN_TIMEOUT_MS = 600'000;

/* Returns a heap string: "volume data" or "volume poc/data". */
static char *format_object_name(const Change *change)
{
    if (string_equal(string_or_default(change->namespace_, DEFAULT_NAMESPACE), DEFAULT_NAMESPACE))
        return xasprintf("%s%s%s", change->kind, *change->name ? " " : "", change->name);
    return xasprintf("%s %s/%s", change->kind, change->namespace_, change->name);
}

static int report_wait_reason(struct progress *progress, const Change *first, size_t pending_count,
                              bool is_only_change, struct error *err)
{
    if (is_only_change || !*first->waiting)
        return progress_report(progress, first->waiting, err);
    cleanup_free char *reason = format_object_name(first);
    string_append(&reason, ": ", "%s", first->waiting);
    if (pending_count > 1)
        string_append(&reason, " ", "(and %zu more)", pending_count - 1);
    return progress_report(progress, reason, err);
}

static int wait_for_batch(struct progress *progress, Change **batch, size_t count,
                          bool with_progress, struct error *err)
{
    Changes body = CHANGES__INIT;
    body.n_changes = count;
    body.changes = batch;
    struct client_request request = { .method = "POST",
                                      .path = with_progress ? "/v1/wait?progress" : "/v1/wait",
                                      .body = &body,
                                      .response_type = &changes__descriptor };
    cleanup_response struct client_response response = {};
    if (progress_long_poll(progress, request, &response, err) < 0)
        return -1;
    Changes *latest = response.message;
    if (latest->n_changes != count)
        return error_set(err, ERROR_SYSTEM, "the daemon returned results for %zu changes, not %zu",
                         latest->n_changes, count);
    for (size_t i = 0; i < count; i++) {
        Change previous = *batch[i];
        *batch[i] = *latest->changes[i];
        *latest->changes[i] = previous;
    }
    return 0;
}

static int wait_for_changes(struct progress *progress, Changes *changes, struct error *err)
{
    for (;;) {
        cleanup_vector struct vector pending = {};
        repeated_each (Change, change, changes, changes)
            if (change->state == CHANGE__STATE__PENDING)
                vector_append(&pending, change);
        if (!pending.count)
            return 0;
        if (report_wait_reason(progress, pending.items[0], pending.count, changes->n_changes == 1,
                               err) < 0 ||
            wait_for_batch(progress, (Change **)pending.items,
                           MIN(pending.count, BATCH_MAX_OBJECTS),
                           pending.count <= PROGRESS_MAX_CHANGES, err) < 0)
            return -1;
    }
}

static void print_change(const Change *change, bool dry_run)
{
    cleanup_free char *name = format_object_name(change);
    bool pending = change->state == CHANGE__STATE__PENDING && !dry_run;
    bool unchanged = string_equal(change->action, "unchanged");
    const char *detail = change->detail;
    output_print_text(stdout, STYLE_PLAIN, name);
    fputs(unchanged ? " " : dry_run ? " would be " : pending ? " will be " : " ", stdout);
    output_print_text(stdout,
                      unchanged            ? STYLE_DIM
                      : pending || dry_run ? STYLE_WARNING
                                           : STYLE_OK,
                      change->action);
    output_print_line("%s%s%s%s", *detail ? ": " : "", detail,
                      pending && *change->waiting ? "; " : "", pending ? change->waiting : "");
}

/* Returns the exit status. */
static int print_failure(const Change *change)
{
    cleanup_free char *name = format_object_name(change);
    const char *text = change->error ? change->error->message : "failed";
    struct error err;
    error_fill(&err,
               change->error && change->error->code ? (enum error_code)change->error->code
                                                    : ERROR_SYSTEM,
               "%s", text);
    if (!string_skip_prefix(text, name))
        error_prefix(&err, "%s", name);
    output_print_error(&err);
    return verb_get_failure_status(&err);
}

int changes_finish(const struct invocation *invocation, struct progress *progress, Changes *changes,
                   bool as_array, struct error *err)
{
    bool dry_run = invocation_has_flag(invocation, "dry-run");
    bool has_wait_failed =
        !progress->detach && !dry_run && wait_for_changes(progress, changes, err) < 0;
    if (invocation->json && as_array)
        show_json_array(REPEATED(changes, changes));
    else if (invocation->json)
        show_json(changes->changes[0]);

    int status = 0;
    repeated_each (const Change, change, changes, changes) {
        if (change->state == CHANGE__STATE__FAILED) {
            int failure = print_failure(change);
            status = MAX(status, failure);
        } else if (!invocation->json &&
                   !(has_wait_failed && change->state == CHANGE__STATE__PENDING)) {
            print_change(change, dry_run);
        }
    }
    if (!has_wait_failed)
        return status;
    struct error cause = *err;
    return error_set(err, cause.code,
                     "%s\nthe request was accepted, and continues in the background", cause.text);
}

int change_submit(const struct invocation *invocation, struct client_request request,
                  struct error *err)
{
    struct progress progress;
    if (progress_start(&progress, invocation, err) < 0)
        return -1;
    request.response_type = &change__descriptor;
    request.is_idempotent = invocation->verb->idempotent;
    request.deadline_ms = progress.deadline_ms;
    if (progress.deadline_ms)
        request.wait_ms = MIN(request.wait_ms, progress.deadline_ms - progress.started_ms);
    cleanup_response struct client_response response = {};
    if (client_call(&request, &response, err) < 0)
        return -1;
    cleanup_message Changes *changes = MESSAGE_NEW(changes);
    repeated_add(changes, changes, TAKE(response.message));
    return changes_finish(invocation, &progress, changes, false, err);
}

int change_submit_action(const struct invocation *invocation, const char *collection,
                         const char *action, const void *body, struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, collection, action);
    return change_submit(
        invocation,
        (struct client_request){ .method = action ? "POST" : "DELETE", .path = path, .body = body },
        err);
}

int change_submit_teardown(const struct invocation *invocation, const char *collection,
                           const char *action, const void *body, struct error *err)
{
    cleanup_free char *path = show_make_object_path(invocation, collection, action);
    struct client_request request = { .method = action ? "POST" : "DELETE",
                                      .path = path,
                                      .body = body,
                                      .wait_ms = TEARDOWN_TIMEOUT_MS };
    return change_submit(invocation, request, err);
}

/* Selects up to `*limit` of `count` items, starting at `*skip`, and subtracts the items skipped and
 * selected from those. Returns the number selected. */
static size_t select_range(size_t count, size_t *skip, size_t *limit, size_t *ret_start)
{
    *ret_start = MIN(*skip, count);
    size_t selected_count = MIN(count - *ret_start, *limit);
    *skip -= *ret_start;
    *limit -= selected_count;
    return selected_count;
}

/* Returns a borrowed view of up to `limit` objects after the first `skip`, in dependency order. */
static Manifest slice_manifest(const Manifest *manifest, size_t skip, size_t limit)
{
    Manifest slice = MANIFEST__INIT;
    size_t start;
    if ((slice.n_classes = select_range(manifest->n_classes, &skip, &limit, &start)))
        slice.classes = manifest->classes + start;
    if ((slice.n_volumes = select_range(manifest->n_volumes, &skip, &limit, &start)))
        slice.volumes = manifest->volumes + start;
    if ((slice.n_jobs = select_range(manifest->n_jobs, &skip, &limit, &start)))
        slice.jobs = manifest->jobs + start;
    return slice;
}

/* Sets `change->detail`, if empty, to say whether the volume's data is new, copied or existing. */
static void describe_disk(Change *change, const VolumeSpec *spec)
{
    const char *snapshot = string_or_default(spec->from_snapshot, spec->snapshot_id);
    const char *source_volume = string_or_default(spec->clone, spec->clone_id);
    if (*change->detail)
        return;
    if (string_equal(change->action, "adopted"))
        field_take(&change->detail,
                   xasprintf("the existing disk %s, with its data", spec->external_id));
    else if (!string_equal(change->action, "created"))
        return;
    else if (*snapshot || *source_volume)
        field_take(&change->detail,
                   xasprintf("a new disk, copied from %s %s", *snapshot ? "snapshot" : "volume",
                             string_or_default(snapshot, source_volume)));
    else
        field_set(&change->detail, "a new, empty disk");
}

int changes_apply(const struct invocation *invocation, const struct progress *progress,
                  const Manifest *manifest, bool keep_existing, Changes *changes, struct error *err)
{
    cleanup_free char *path = client_format_path("/v1/apply?namespace=%s", invocation->namespace);
    client_add_query(&path, "dry_run", invocation_get_flag(invocation, "dry-run"));
    client_add_query(&path, "keep_existing", keep_existing ? "true" : nullptr);
    size_t total = manifest->n_classes + manifest->n_volumes + manifest->n_jobs;
    for (size_t applied_count = 0, batch = BATCH_MAX_OBJECTS; applied_count < total;) {
        batch = MIN(batch, total - applied_count);
        Manifest slice = slice_manifest(manifest, applied_count, batch);
        struct client_request request = { .method = "POST",
                                          .path = path,
                                          .body = &slice,
                                          .response_type = &changes__descriptor,
                                          .deadline_ms = progress->deadline_ms,
                                          .is_idempotent = true };
        cleanup_response struct client_response response = {};
        if (client_call(&request, &response, err) < 0) {
            if (err->code == ERROR_TOO_LARGE && (batch /= 2))
                continue;
            return applied_count ? error_wrap(err, "after %zu of %zu objects", applied_count, total)
                                 : -1;
        }
        if (response.was_retried)
            output_print_warning(
                "the request was retried, so objects that it created may be listed as unchanged");
        const Changes *results = response.message;
        if (results->n_changes != batch)
            return error_set(err, ERROR_SYSTEM,
                             "the daemon returned results for %zu objects, not %zu",
                             results->n_changes, batch);
        for (size_t i = 0; i < slice.n_volumes; i++)
            describe_disk(results->changes[slice.n_classes + i], slice.volumes[i]);
        repeated_each (const Change, change, results, changes)
            repeated_add(changes, changes, message_copy(change));
        applied_count += batch;
    }
    return 0;
}

int pairs_parse(const struct vector *items, const char *label, size_t *count, Pair ***pairs,
                struct error *err)
{
    vector_each (const char, item, items) {
        size_t length = strcspn(item, "=");
        if (!length || !item[length])
            return error_set(err, ERROR_INVALID, "%s takes the form KEY=VALUE, not \"%s\"", label,
                             item);
        cleanup_free char *key = xstrndup(item, length);
        if (pairs_get(*count, *pairs, key))
            return error_set(err, ERROR_INVALID, "%s sets %s twice", label, key);
        pairs_put(count, pairs, key, item + length + 1);
    }
    return 0;
}

int invocation_parse_pairs(const struct invocation *invocation, const char *flag, size_t *count,
                           Pair ***pairs, struct error *err)
{
    cleanup_vector struct vector items = invocation_get_flag_values(invocation, flag);
    cleanup_free char *label = xasprintf("--%s", flag);
    return pairs_parse(&items, label, count, pairs, err);
}
