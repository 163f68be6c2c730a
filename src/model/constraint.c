#include "model/constraint.h"

#include "base/map.h"
#include "base/string_util.h"
#include "model/pairs.h"
#include "model/version_range.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static constexpr int OPERAND_MAX_BYTES = 4096;
static constexpr int MATCH_MAX_STEPS = 10000;

const char *host_get_attribute(const Host *host, const char *name)
{
    const char *label = string_skip_prefix(name, "meta."),
               *attribute = string_skip_prefix(name, "attr.");
    if (!string_is_empty(label))
        return host ? pairs_get(REPEATED(host, labels), label) : "";
    if (!string_is_empty(attribute))
        return host ? pairs_get(REPEATED(host, attributes), attribute) : "";
    if (string_equal(name, "node.unique.name") || string_equal(name, "node.unique.id"))
        return host ? host->name : "";
    if (string_equal(name, "node.datacenter"))
        return host ? host->datacenter : "";
    if (string_equal(name, "node.class"))
        return host ? string_or_default(pairs_get(REPEATED(host, labels), "class"), "") : "";
    return nullptr;
}

/* An operand is one ${...} reference or a literal. Returns nullptr if the attribute is unset. */
static const char *resolve_operand(const char *operand, const Host *host)
{
    const char *reference = string_skip_prefix(operand, "${");
    if (!reference)
        return operand;
    size_t length = strcspn(reference, "}");
    cleanup_free char *name = xstrndup(reference, length);
    return string_equal(reference + length, "}") ? host_get_attribute(host, name) : nullptr;
}

static bool parse_number(const char *text, long double *ret)
{
    char *end;
    *ret = strtold(text, &end);
    return end != text && !*end && !text[strspn(text, "+-.0123456789eE")];
}

/* Compares numerically if both are numbers, and otherwise lexically. */
static int compare_operands(const char *left, const char *right)
{
    long double a, b;
    if (parse_number(left, &a) && parse_number(right, &b))
        return (a > b) - (a < b);
    return strcmp(left, right);
}

static bool is_less(const char *left, const char *right)
{
    return compare_operands(left, right) < 0;
}

static bool is_greater(const char *left, const char *right)
{
    return compare_operands(left, right) > 0;
}

static bool is_less_or_equal(const char *left, const char *right)
{
    return compare_operands(left, right) <= 0;
}

static bool is_greater_or_equal(const char *left, const char *right)
{
    return compare_operands(left, right) >= 0;
}

static bool is_not_equal(const char *left, const char *right)
{
    return !string_equal(left, right);
}

/* PCRE2's syntax is compatible with Nomad's and, unlike regcomp, it can limit backtracking. */
static pcre2_code *compile_pattern(const char *pattern, struct error *err)
{
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &code, &offset, nullptr);
    if (compiled)
        return compiled;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    error_fill(err, ERROR_INVALID, "\"%.128s\" is not a regular expression: %s", pattern, reason);
    return nullptr;
}

static bool is_pattern_match(const char *left, const char *right)
{
    pcre2_code *pattern = compile_pattern(right, &(struct error){});
    pcre2_match_data *match = pcre2_match_data_create(1, nullptr);
    pcre2_match_context *limits = pcre2_match_context_create(nullptr);
    if (!match || !limits)
        abort(); /* out of memory */
    pcre2_set_match_limit(limits, MATCH_MAX_STEPS);
    bool found =
        pattern && pcre2_match(pattern, (PCRE2_SPTR)left, strlen(left), 0, 0, match, limits) >= 0;
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(pattern);
    return found;
}

/* Returns the next member of a list such as "a, b", which is split in place, or nullptr at its end.
 */
static char *split_next_member(char **rest)
{
    char *member = strsep(rest, ",");
    if (!member)
        return nullptr;
    member += strspn(member, " ");
    for (char *end = strchr(member, '\0'); end > member && end[-1] == ' ';)
        *--end = '\0';
    return member;
}

/* Returns true if any member of `required` is in `set` or, if `is_present` is false, is not in
 * it. */
static bool has_any_member(const char *set, const char *required, bool is_present)
{
    cleanup_free char *set_copy = xstrdup(set), *required_copy = xstrdup(required);
    struct map members = {};
    for (char *rest = set_copy, *member; (member = split_next_member(&rest));)
        map_put(&members, member, member);
    bool found = false;
    for (char *rest = required_copy, *member; !found && (member = split_next_member(&rest));)
        found = (map_get(&members, member) != nullptr) == is_present;
    map_done(&members);
    return found;
}

static bool has_all_of(const char *left, const char *right)
{
    return !has_any_member(left, right, false);
}

static bool has_any_of(const char *left, const char *right)
{
    return has_any_member(left, right, true);
}

static bool is_in_version_range(const char *left, const char *right)
{
    return version_is_in_range(left, right, false);
}

static bool is_in_semver_range(const char *left, const char *right)
{
    return version_is_in_range(left, right, true);
}

static int check_pattern(const char *value, struct error *err)
{
    pcre2_code *pattern = compile_pattern(value, err);
    int result = pattern ? 0 : -1;
    pcre2_code_free(pattern);
    return result;
}

static int check_range(const char *value, struct error *err)
{
    if (version_range_is_valid(value))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "\"%.64s\" is not a version range: write it like \">= 1.2, < 2\"", value);
}

static const struct constraint_operator {
    const char *name;
    bool (*evaluate)(const char *left, const char *right); /* nullptr if unary */
    int (*check)(const char *value, struct error *err);
    bool result_if_unset;
} operators[] = {
    { "=", .evaluate = string_equal },
    { "==", .evaluate = string_equal },
    { "is", .evaluate = string_equal },
    { "!=", is_not_equal, .result_if_unset = true },
    { "not", is_not_equal, .result_if_unset = true },
    { "<", .evaluate = is_less },
    { "<=", .evaluate = is_less_or_equal },
    { ">", .evaluate = is_greater },
    { ">=", .evaluate = is_greater_or_equal },
    { "regexp", is_pattern_match, .check = check_pattern },
    { "set_contains", .evaluate = has_all_of },
    { "set_contains_all", .evaluate = has_all_of },
    { "set_contains_any", .evaluate = has_any_of },
    { "version", is_in_version_range, .check = check_range },
    { "semver", is_in_semver_range, .check = check_range },
    { "is_set", .result_if_unset = false },
    { "is_not_set", .result_if_unset = true },
};

static const struct constraint_operator *find_operator(const Constraint *constraint)
{
    for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
        if (string_equal(operators[i].name, string_or_default(constraint->operator_, "=")))
            return &operators[i];
    return nullptr;
}

bool constraint_is_satisfied(const Constraint *constraint, const Host *host)
{
    const struct constraint_operator *operator = find_operator(constraint);
    if (!operator)
        return string_equal(constraint->operator_, DISTINCT_HOSTS);
    const char *left = resolve_operand(constraint->attribute, host);
    if (!operator->evaluate)
        return left ? !operator->result_if_unset : operator->result_if_unset;
    const char *right = resolve_operand(constraint->value, host);
    if (!left || !right)
        return operator->result_if_unset && (left || right);
    return operator->evaluate(left, right);
}

static int check_operand(const char *operand, struct error *err)
{
    if (strlen(operand) > OPERAND_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "a constraint is over the limit of %d bytes",
                         OPERAND_MAX_BYTES);
    const char *value = resolve_operand(operand, nullptr);
    if (value && !strstr(value, "${"))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "a constraint cannot use \"%.128s\": use one of ${node.unique.name}, "
                     "${node.datacenter}, ${node.class}, ${meta.LABEL} and ${attr.NAME}, by itself",
                     operand);
}

static int reject_operator(const char *name, struct error *err)
{
    cleanup_free char *known = nullptr;
    for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
        string_append(&known, ", ", "%s", operators[i].name);
    return error_set(err, ERROR_INVALID, "\"%.64s\" is not a constraint operator: use %s or %s",
                     name, known, DISTINCT_HOSTS);
}

int constraint_check(const Constraint *constraint, struct error *err)
{
    const char *attribute = constraint->attribute, *value = constraint->value;
    if (string_equal(constraint->operator_, DISTINCT_HOSTS))
        return string_equal(string_or_default(value, "true"), "true")
                   ? 0
                   : error_set(err, ERROR_INVALID, "distinct_hosts takes only the value true");
    const struct constraint_operator *operator = find_operator(constraint);
    if (!operator)
        return reject_operator(constraint->operator_, err);
    if (check_operand(attribute, err) < 0 || check_operand(value, err) < 0)
        return -1;
    if (!string_skip_prefix(attribute, "${") && !string_skip_prefix(value, "${"))
        return error_set(err, ERROR_INVALID,
                         "a constraint needs an attribute such as ${meta.rack}, not \"%.64s\"",
                         attribute);
    if (!operator->evaluate && *value)
        return error_set(err, ERROR_INVALID, "the operator %s takes no value", operator->name);
    return operator->check && !string_skip_prefix(value, "${") ? operator->check(value, err) : 0;
}
