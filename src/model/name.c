#include "model/name.h"

#include "base/string_util.h"

#include <ctype.h>
#include <stdio.h>

int name_check(const char *kind, const char *name, struct error *err)
{
    if (string_is_empty(name))
        return error_set(err, ERROR_INVALID, "the %s needs a name", kind);
    if (strnlen(name, NAME_MAX_BYTES + 1) > NAME_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "the %s name is over the limit of %d bytes", kind,
                         NAME_MAX_BYTES);
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(c == name ? "_" : "-_.[]", *c))
            return error_set(err, ERROR_INVALID,
                             "\"%s\" is not a valid %s name: use letters, digits and - _ . [ ], "
                             "and start with a letter or digit",
                             name, kind);
    return 0;
}

struct name_key name_make_key(const char *namespace, const char *name)
{
    struct name_key key;
    snprintf(key.text, sizeof key.text, "%.*s/%.*s", NAME_MAX_BYTES + 1, namespace,
             NAME_MAX_BYTES + 1, name);
    return key;
}
