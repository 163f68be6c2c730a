/* String helpers for status and error messages. */
#include "core/state/state.h"

#include <stdio.h>

bool replace_string(char **field, char *text)
{
    bool changed = !string_equal(string_or_default(*field, ""), string_or_default(text, ""));
    free(*field);
    *field = text;
    return changed;
}

struct name_argument format_name_argument(const char *namespace, const char *name)
{
    const char *quote = strchr(name, '[') ? "'" : "";
    bool is_default = string_equal(namespace, DEFAULT_NAMESPACE);
    struct name_argument argument;
    snprintf(argument.text, sizeof argument.text, "%s%s%s%s%s", quote, name, quote,
             is_default ? "" : " --namespace ", is_default ? "" : namespace);
    return argument;
}

struct name_argument volume_format_argument(const struct volume *volume)
{
    return format_name_argument(volume->record->spec->namespace_, volume_get_name(volume));
}
