#include "agent/runner/docker_plugin/name_encoding.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"
#include "model/name.h"

#include <ctype.h>

/* Returns the start of the digits if `name` is a nonempty base, `prefix`, digits and `suffix`;
 * otherwise nullptr. */
static const char *find_index(const char *name, const char *prefix, const char *suffix)
{
    size_t length = strlen(name);
    if (length < strlen(suffix) || !string_equal(name + length - strlen(suffix), suffix))
        return nullptr;
    const char *end = name + length - strlen(suffix), *digits = end;
    while (digits > name && isdigit((unsigned char)digits[-1]))
        digits--;
    bool has_prefix = (size_t)(digits - name) > strlen(prefix) &&
                      string_skip_prefix(digits - strlen(prefix), prefix);
    return has_prefix && digits < end ? digits : nullptr;
}

EngineName *name_encoding_decode(const char *name, struct error *err)
{
    cleanup_message EngineName *parsed = MESSAGE_NEW(engine_name);
    const char *separator = strstr(name, ".."), *volume = separator ? separator + 2 : name;
    const char *index = find_index(volume, "--", "");
    field_set(&parsed->name, name);
    field_take(&parsed->namespace_,
               separator ? xstrndup(name, (size_t)(separator - name)) : xstrdup(DEFAULT_NAMESPACE));
    field_take(&parsed->volume,
               index ? xasprintf("%.*s[%s]", (int)(index - volume) - 2, volume, index)
                     : xstrdup(volume));
    if (name_check("namespace", parsed->namespace_, err) < 0 ||
        name_check("volume", parsed->volume, err) < 0)
        return nullptr;
    return TAKE(parsed);
}

char *name_encoding_encode(const char *namespace, const char *volume)
{
    cleanup_free char *name = nullptr;
    if (!string_equal(namespace, DEFAULT_NAMESPACE) || strstr(volume, ".."))
        string_append(&name, "", "%s..", namespace);
    const char *index = find_index(volume, "[", "]");
    if (index)
        string_append(&name, "", "%.*s--%.*s", (int)(index - volume) - 1, volume,
                      (int)strlen(index) - 1, index);
    else
        string_append(&name, "", "%s", volume);

    struct error ignored;
    cleanup_message EngineName *parsed = name_encoding_decode(name, &ignored);
    bool is_reversible = parsed && string_equal(parsed->namespace_, namespace) &&
                         string_equal(parsed->volume, volume);
    return is_reversible && isalnum((unsigned char)*name) && !strpbrk(name, "[]") ? TAKE(name)
                                                                                  : nullptr;
}

bool name_encoding_is_alias(const EngineName *entry)
{
    struct error ignored;
    cleanup_message EngineName *parsed = name_encoding_decode(entry->name, &ignored);
    return !parsed || !string_equal(parsed->namespace_, entry->namespace_) ||
           !string_equal(parsed->volume, entry->volume);
}
