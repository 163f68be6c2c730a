/* Events for `berth events` and the log. */
#include "core/runtime/runtime.h"

#include <stdarg.h>
#include <stdio.h>

void emit_event(struct core *core, const struct object *subject, Event *event)
{
    struct object_identity identity = object_get_identity(core, subject);
    event->time_ms = core->wall_ms;
    event->kind = (char *)core->object_types[subject->kind].name;
    event->namespace_ = identity.namespace;
    event->name = identity.name;
    emit_effect(core, EFFECT_EVENT, "", event);
}

static void emit_formatted_event(struct core *core, const struct object *subject,
                                 const struct node *node, bool problem, const char *format,
                                 va_list args)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, args);
    Event event = EVENT__INIT;
    event.node = node ? node->record->host->name : nullptr;
    event.text = text;
    event.problem = problem;
    emit_event(core, subject, &event);
}

void emit_info_event(struct core *core, const struct object *subject, const struct node *node,
                     const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit_formatted_event(core, subject, node, false, format, args);
    va_end(args);
}

void emit_warning_event(struct core *core, const struct object *subject, const struct node *node,
                        const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit_formatted_event(core, subject, node, true, format, args);
    va_end(args);
}
