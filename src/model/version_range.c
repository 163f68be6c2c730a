#include "model/version_range.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <ctype.h>

static constexpr int VERSION_MAX_PARTS = 8;

struct parsed_version {
    unsigned long parts[VERSION_MAX_PARTS];
    size_t count;
    char prerelease[64];
};

/* Which results of a comparison an operator accepts. */
enum version_order { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, SAME_SERIES = 8 };

struct version_bound {
    unsigned accepts;
    struct parsed_version version;
};

static bool parse_version(const char **cursor, struct parsed_version *version)
{
    *version = (struct parsed_version){ .count = 0 };
    const char *c = *cursor + strspn(*cursor, " ");
    c += *c == 'v';
    for (;; c++) {
        if (!isdigit((unsigned char)*c) || version->count == VERSION_MAX_PARTS)
            return false;
        char *end;
        version->parts[version->count++] = strtoul(c, &end, 10);
        c = end;
        if (*c != '.')
            break;
    }
    c += *c == '-';
    size_t length = strcspn(c, "+, ");
    if (length >= sizeof version->prerelease)
        return false;
    memcpy(version->prerelease, c, length);
    c += strcspn(c, ", ");
    *cursor = c + strspn(c, " ");
    return true;
}

static bool parse_bound(const char **cursor, struct version_bound *bound)
{
    static const struct {
        const char *symbol;
        unsigned accepts;
    } operators[] = {
        { "~>", ORDER_EQUAL | ORDER_GREATER | SAME_SERIES },
        { ">=", ORDER_EQUAL | ORDER_GREATER },
        { "<=", ORDER_EQUAL | ORDER_LESS },
        { "!=", ORDER_LESS | ORDER_GREATER },
        { ">", ORDER_GREATER },
        { "<", ORDER_LESS },
        { "=", ORDER_EQUAL },
        { "", ORDER_EQUAL },
    };
    const char *start = *cursor + strspn(*cursor, " ");
    size_t i = 0;
    while (!(*cursor = string_skip_prefix(start, operators[i].symbol)))
        i++;
    bound->accepts = operators[i].accepts;
    return parse_version(cursor, &bound->version) && (**cursor == ',' || !**cursor);
}

static int compare_parts(const struct parsed_version *a, const struct parsed_version *b,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a->parts[i] != b->parts[i])
            return a->parts[i] < b->parts[i] ? -1 : 1;
    return 0;
}

static bool is_within_bound(const struct parsed_version *version, const struct version_bound *bound,
                            bool any_prerelease)
{
    const struct parsed_version *limit = &bound->version;
    int order = compare_parts(version, limit, VERSION_MAX_PARTS);
    bool is_prerelease = *version->prerelease, is_limit_prerelease = *limit->prerelease;
    if (is_prerelease && !any_prerelease && (order != 0 || !is_limit_prerelease))
        return bound->accepts == (ORDER_LESS | ORDER_GREATER);
    if (order == 0)
        order = is_prerelease && is_limit_prerelease
                    ? strverscmp(version->prerelease, limit->prerelease)
                    : is_limit_prerelease - is_prerelease;
    if (bound->accepts & SAME_SERIES && compare_parts(version, limit, limit->count - 1) != 0)
        return false;
    return bound->accepts & (order < 0 ? ORDER_LESS : order > 0 ? ORDER_GREATER : ORDER_EQUAL);
}

bool version_range_is_valid(const char *range)
{
    struct version_bound bound;
    while (parse_bound(&range, &bound))
        if (!*range++)
            return true;
    return false;
}

bool version_is_in_range(const char *version, const char *range, bool any_prerelease)
{
    struct parsed_version actual;
    struct version_bound bound;
    if (!parse_version(&version, &actual))
        return false;
    while (parse_bound(&range, &bound) && is_within_bound(&actual, &bound, any_prerelease))
        if (!*range++)
            return true;
    return false;
}
