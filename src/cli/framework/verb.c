#include "cli/framework/verb.h"
#include "base/string_util.h"

const char *verb_get_action(const struct verb *verb, const char *noun)
{
    const char *suffix = string_skip_prefix(verb->name, noun);
    return suffix && *suffix == ' ' ? suffix + 1 : nullptr;
}

const struct verb *verb_find(const struct vector *verbs, const char *first, const char *second)
{
    vector_each (const struct verb, verb, verbs) {
        const char *action = verb_get_action(verb, first);
        if (action ? second && string_equal(action, second)
                   : !strchr(first, ' ') && string_equal(verb->name, first))
            return verb;
    }
    return nullptr;
}

int verb_get_failure_status(const struct error *err)
{
    bool is_bad_input = err->code == ERROR_INVALID || err->code == ERROR_TOO_LARGE;
    return is_bad_input ? STATUS_USAGE : STATUS_FAILED;
}
