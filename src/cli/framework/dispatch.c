#include "cli/framework/dispatch.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/suggestion.h"
#include "cli/framework/help.h"
#include "cli/framework/output.h"

static struct vector collect_verbs(const struct verb *const *groups, bool include_hidden)
{
    struct vector verbs = {};
    for (; *groups; groups++)
        for (const struct verb *verb = *groups; verb->name; verb++)
            if (include_hidden || !verb->hidden)
                vector_append(&verbs, (void *)verb);
    return verbs;
}

static bool is_noun(const struct vector *verbs, const char *word)
{
    vector_each (const struct verb, verb, verbs)
        if (verb_get_action(verb, word))
            return true;
    return false;
}

/* Maps the command names of other tools to berth's. */
static const char *resolve_synonym(const char *word)
{
    static const char *const synonyms[][2] = {
        { "ls", "list" },        { "rm", "delete" },   { "remove", "delete" },
        { "inspect", "status" }, { "show", "status" }, { "describe", "status" },
        { "resize", "expand" },  { "grow", "expand" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
        if (string_equal(word, synonyms[i][0]))
            return synonyms[i][1];
    return word;
}

static int report_unknown_verb(const struct vector *verbs, const char *noun, const char *word)
{
    struct suggestion nearest = { .word = resolve_synonym(word) };
    cleanup_string_vector struct vector names = {};
    vector_each (const struct verb, verb, verbs) {
        const char *name = noun ? verb_get_action(verb, noun) : verb->name;
        if (name)
            vector_append(&names, xstrndup(name, strcspn(name, " ")));
    }
    vector_each (char, name, &names)
        suggestion_add_candidate(&nearest, name);

    cleanup_free char *prefix = noun ? xasprintf("berth %s", noun) : xstrdup("berth");
    struct error err;
    if (nearest.best)
        error_fill(&err, ERROR_INVALID, "unknown command \"%s\"; did you mean \"%s %s\"?", word,
                   prefix, nearest.best);
    else
        error_fill(&err, ERROR_INVALID, "unknown command \"%s\"; \"%s --help\" lists them", word,
                   prefix);
    output_print_error(&err);
    return STATUS_USAGE;
}

static int run_verb(const struct vector *verbs, const struct verb *verb, char **words)
{
    [[gnu::cleanup(invocation_done)]] struct invocation invocation;
    struct error err = {};
    if (invocation_parse(&invocation, verb, words, &err) < 0) {
        cleanup_free char *usage = help_format_usage(verb);
        output_print_error(&err);
        output_print_note("  usage: %s (see --help)", usage);
        return STATUS_USAGE;
    }
    if (invocation_has_flag(&invocation, "help")) {
        help_print_verb(verb);
        return 0;
    }
    invocation.verbs = verbs;
    int status = verb->run(&invocation, &err);
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = error_errno(&err, "write the output");
    if (status >= 0)
        return status;
    output_print_error(&err);
    return verb_get_failure_status(&err);
}

static bool is_help_argument(const char *word)
{
    return string_equal(word, "help") || string_equal(word, "--help") || string_equal(word, "-h");
}

/* Skips the common flags, which may precede the verb's name. */
static char **skip_common_flags(char **words)
{
    for (; *words; words++) {
        if ((string_equal(*words, "--namespace") || string_equal(*words, "-n")) && words[1])
            words++;
        else if (!string_equal(*words, "--json") && !string_skip_prefix(*words, "--namespace="))
            break;
    }
    return words;
}

static void remove_word(char **word)
{
    for (; *word; word++)
        word[0] = word[1];
}

int dispatch_command_line(const struct verb *const *groups, char **argv)
{
    cleanup_vector struct vector verbs = collect_verbs(groups, false);
    cleanup_vector struct vector all_verbs = collect_verbs(groups, true);
    /* If argv[0] names a hidden verb, such as mount.berth, that verb runs. */
    const struct verb *verb = verb_find(&all_verbs, basename(argv[0]), nullptr);
    if (verb && verb->hidden)
        return run_verb(&verbs, verb, argv + 1);

    char **first = skip_common_flags(argv + 1);
    bool is_help_requested = !*first || is_help_argument(*first);
    if (is_help_requested && *first)
        first++;
    if (is_help_requested && !*first) {
        help_print_overview(&verbs);
        return 0;
    }
    char **second = skip_common_flags(first + 1);
    verb = verb_find(&all_verbs, string_equal(*first, "--version") ? "version" : *first, *second);
    if (verb && is_help_requested) {
        help_print_verb(verb);
        return 0;
    }
    if (verb) {
        if (strchr(verb->name, ' '))
            remove_word(second);
        remove_word(first);
        return run_verb(&verbs, verb, argv + 1);
    }
    if (!is_noun(&verbs, *first))
        return report_unknown_verb(&verbs, nullptr, *first);
    if (*second && !is_help_argument(*second))
        return report_unknown_verb(&verbs, *first, *second);
    is_help_requested |= *second != nullptr;
    help_print_noun(is_help_requested ? stdout : stderr, &verbs, *first);
    return is_help_requested ? 0 : STATUS_USAGE;
}
