#include "base/memory.h"
#include "base/string_util.h"
#include "base/suggestion.h"
#include "cli/framework/verb.h"
#include "model/name.h"

static const struct flag wait_flags[] = {
    { .name = "timeout", .value = "DURATION", .help = "maximum time to wait, such as 30s" },
    { .name = "detach", .help = "return once the request is stored, without waiting" },
    {},
};

static const struct flag common_flags[] = {
    { .name = "namespace",
      .short_name = 'n',
      .value = "NAMESPACE",
      .help = "the namespace (default: $BERTH_NAMESPACE, or default)" },
    { .name = "json", .help = "print the result as JSON" },
    { .name = "help", .short_name = 'h', .help = "show this help" },
    {},
};

static const struct flag *find_flag(const struct vector *flags, const char *name)
{
    vector_each (const struct flag, flag, flags)
        if (string_equal(flag->name, name))
            return flag;
    return nullptr;
}

/* Skips names already in `all`, so that a verb's flag overrides a common flag. */
static void add_flags(struct vector *all, const struct flag *flags)
{
    for (; flags && flags->name; flags++)
        if (!find_flag(all, flags->name))
            vector_append(all, (void *)flags);
}

struct vector verb_get_flags(const struct verb *verb)
{
    struct vector all = {};
    if (verb->raw)
        return all;
    add_flags(&all, verb->flags);
    add_flags(&all, verb->get_extra_flags ? verb->get_extra_flags() : nullptr);
    add_flags(&all, verb->waits ? wait_flags : nullptr);
    add_flags(&all, common_flags);
    return all;
}

const char *invocation_get_flag(const struct invocation *invocation, const char *name)
{
    for (size_t i = 0; i < invocation->flag_count; i++)
        if (string_equal(invocation->flags[i].flag->name, name))
            return invocation->flags[i].value;
    return nullptr;
}

bool invocation_has_flag(const struct invocation *invocation, const char *name)
{
    return invocation_get_flag(invocation, name) != nullptr;
}

struct vector invocation_get_flag_values(const struct invocation *invocation, const char *name)
{
    struct vector values = {};
    for (size_t i = 0; i < invocation->flag_count; i++)
        if (string_equal(invocation->flags[i].flag->name, name))
            vector_append(&values, (void *)invocation->flags[i].value);
    return values;
}

/* The message omits the flag's value, which may be a secret. */
static int fail_unknown_flag(const struct vector *flags, const char *option, struct error *err)
{
    struct suggestion nearest = { .word = option + strspn(option, "-") };
    vector_each (const struct flag, flag, flags)
        suggestion_add_candidate(&nearest, flag->name);
    if (nearest.best)
        return error_set(err, ERROR_INVALID, "unknown flag %s; did you mean --%s?", option,
                         nearest.best);
    return error_set(err, ERROR_INVALID, "unknown flag %s", option);
}

const struct flag *flag_find_option(const struct vector *flags, const char *option)
{
    if (option[0] != '-')
        return nullptr;
    if (option[1] == '-')
        return find_flag(flags, option + 2);
    vector_each (const struct flag, flag, flags)
        if (flag->short_name && flag->short_name == option[1] && !option[2])
            return flag;
    return nullptr;
}

/* Returns the number of words consumed, or -1. */
static int parse_flag(struct invocation *invocation, const struct vector *flags, char **words,
                      struct error *err)
{
    size_t length = strcspn(words[0], "=");
    cleanup_free char *option = xstrndup(words[0], length);
    const char *inline_value = words[0][length] ? words[0] + length + 1 : nullptr;
    const struct flag *flag = flag_find_option(flags, option);
    if (!flag)
        return fail_unknown_flag(flags, option, err);
    if (!flag->is_repeatable && invocation_has_flag(invocation, flag->name))
        return error_set(err, ERROR_INVALID, "--%s is given twice", flag->name);
    if (!flag->value && inline_value)
        return error_set(err, ERROR_INVALID, "--%s takes no value", flag->name);

    const char *value = flag->value ? inline_value : "true";
    int consumed_count = value ? 1 : 2;
    if (!value && words[1] && !string_skip_prefix(words[1], "--"))
        value = words[1];
    /* An empty value is usually an unset shell variable, and must not select the default.
     * config_set validates the values of daemon settings. */
    if (!value || (!*value && !invocation->verb->get_extra_flags))
        return error_set(err, ERROR_INVALID, "--%s needs a value: --%s %s", flag->name, flag->name,
                         flag->value);
    invocation->flags[invocation->flag_count++] = (struct parsed_flag){ flag, value };
    return consumed_count;
}

static int check_argument_count(const struct invocation *invocation, struct error *err)
{
    const char *synopsis = string_or_default(invocation->verb->arguments, "");
    size_t position = 0;
    for (const char *word = synopsis; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (*word != '-' && position++ >= invocation->argument_count && *word != '[')
            return error_set(err, ERROR_INVALID, "%.*s is missing", (int)strcspn(word, " ."), word);
        word += length;
    }
    if (invocation->argument_count > position && !strstr(synopsis, "..."))
        return error_set(err, ERROR_INVALID, "unexpected argument \"%s\"",
                         invocation->arguments[position]);
    /* As for flags, an unset shell variable must not count as an omitted argument. */
    for (size_t i = 0;
         i < invocation->argument_count && !invocation->verb->raw && !strstr(synopsis, "-- "); i++)
        if (!*invocation->arguments[i])
            return error_set(err, ERROR_INVALID, "argument %zu is empty", i + 1);
    return 0;
}

static int parse_words(struct invocation *invocation, char **words, struct error *err)
{
    cleanup_vector struct vector flags = verb_get_flags(invocation->verb);
    bool takes_command =
        strstr(string_or_default(invocation->verb->arguments, ""), "-- ") != nullptr;
    size_t command_index = 0;
    for (const char *cursor = invocation->verb->arguments;
         takes_command && !string_skip_prefix(cursor, "-- "); cursor++)
        command_index += *cursor == ' ';

    bool flags_ended = invocation->verb->raw;
    while (*words) {
        int consumed_count = 1;
        if (flags_ended || (*words)[0] != '-' || !(*words)[1]) {
            invocation->arguments[invocation->argument_count++] = *words;
            flags_ended |= takes_command && invocation->argument_count > command_index;
        } else if (string_equal(*words, "--")) {
            flags_ended = true;
        } else if ((consumed_count = parse_flag(invocation, &flags, words, err)) < 0) {
            return -1;
        }
        words += consumed_count;
    }
    return 0;
}

int invocation_parse(struct invocation *invocation, const struct verb *verb, char **words,
                     struct error *err)
{
    size_t count = 0;
    while (words[count])
        count++;
    *invocation = (struct invocation){
        .verb = verb,
        .arguments = xcalloc(count + 2, sizeof *invocation->arguments),
        .flags = xcalloc(count + 1, sizeof *invocation->flags),
    };
    if (parse_words(invocation, words, err) < 0)
        return -1;
    invocation->json = invocation_has_flag(invocation, "json");
    invocation->namespace =
        string_or_default(invocation_get_flag(invocation, "namespace"),
                          string_or_default(getenv("BERTH_NAMESPACE"), DEFAULT_NAMESPACE));
    if (invocation_has_flag(invocation, "help"))
        return 0;
    if (!string_equal(invocation->namespace, "*") &&
        name_check("namespace", invocation->namespace, err) < 0)
        return -1;
    return check_argument_count(invocation, err);
}

void invocation_done(struct invocation *invocation)
{
    free(invocation->arguments);
    free(invocation->flags);
}
