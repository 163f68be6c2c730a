#include "model/owner.h"

#include <ctype.h>
#include <stdlib.h>

/* Advances *text past the number. */
static bool parse_id(const char **text, int64_t *ret)
{
    if (!isdigit((unsigned char)**text))
        return false;
    *ret = strtoll(*text, (char **)text, 10);
    return true;
}

bool owner_parse(const char *text, Ownership *ownership)
{
    ownership->gid = -1;
    bool is_valid = parse_id(&text, &ownership->uid);
    if (is_valid && *text == ':') {
        text++;
        is_valid = parse_id(&text, &ownership->gid);
    }
    return is_valid && !*text;
}
