/* What a disk or an attachment is waiting for. */
#include "base/units.h"
#include "core/policy/policy.h"
#include "core/volume/volume.h"

char *attempt_append_failure(char *text, const struct attempt *attempt, Step step)
{
    if (attempt->step != step || !attempt->error)
        return text;
    string_append(&text, " ", "failed%s: %s", attempt->is_final ? "" : ", and is being retried",
                  attempt->error);
    return text;
}

char *attachment_get_wait_reason(const struct core *core, const struct attachment *attachment)
{
    Step step = attachment_get_next_step(core, attachment);
    const char *host = node_get_name(attachment->node);
    char *text = nullptr;
    bool can_retry = !attachment->attempt.call && !attachment->attempt.is_final;
    if (!step || (can_retry && !operation_can_start(core, attachment, step, &text)) ||
        (step_is_run_by_agent(step) && !node_is_responsive(attachment->node, &text)))
        return text;
    const char *where = step == STEP__ATTACH ? "to" : step == STEP__DETACH ? "from" : "on";
    text = attempt_append_failure(
        xasprintf("%s %s %s", operation_get_type(step)->progress_text, where, host),
        &attachment->attempt, step);
    if (step == STEP__DETACH && attachment->attempt.failure_count && !attachment->holder_count)
        string_append(&text, "; ",
                      "if it is in fact detached, run: berth volume release %s --node %s "
                      "--detached",
                      volume_format_argument(attachment->volume).text, host);
    return text;
}

char *disk_get_wait_reason(const struct core *core, const struct volume *volume)
{
    const Volume *record = volume->record;
    Step step = disk_get_next_step(core, volume);
    char *text = nullptr;
    if (record->state == VOLUME__STATE__FAILED)
        return xstrdup(record->error);
    if (!step && !string_is_empty(record->spec->held_elsewhere))
        return xasprintf("%s was still attached to %s when it was imported; once it is detached "
                         "there, run: berth volume release %s",
                         record->spec->name, record->spec->held_elsewhere,
                         volume_format_argument(volume).text);
    if (!step || (!volume->attempt.call && !operation_can_start(core, volume, step, &text)))
        return text;
    text = xstrdup(operation_get_type(step)->progress_text);
    if (step == STEP__EXPAND)
        string_append(&text, " ", "to %s", size_format(record->expand_bytes).text);
    if (step == STEP__CREATE && record->state == VOLUME__STATE__DELETING)
        string_append(&text, " ", "again, to learn which disk to delete,");
    return attempt_append_failure(text, &volume->attempt, step);
}
