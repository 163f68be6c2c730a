#include "cli/framework/help.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/framework/output.h"

static constexpr int LINE_WIDTH = 96;

char *help_format_usage(const struct verb *verb)
{
    const char *arguments = string_or_default(verb->arguments, "");
    if (string_skip_prefix(arguments, "-- "))
        return xasprintf("berth %s [flags] %s", verb->name, arguments);
    char *usage = xasprintf("berth %s%s%s", verb->name, *arguments ? " " : "", arguments);
    if (!verb->raw && !strstr(arguments, "-- "))
        string_append(&usage, " ", "[flags]");
    return usage;
}

char *help_format_flag(const struct flag *flag)
{
    char *synopsis = flag->short_name ? xasprintf("-%c,", flag->short_name) : nullptr;
    string_append(&synopsis, " ", "--%s", flag->name);
    if (flag->value)
        string_append(&synopsis, " ", "%s%s", flag->value, flag->is_repeatable ? "..." : "");
    return synopsis;
}

/* Word-wraps `text` at LINE_WIDTH. The cursor is at column `indent`, where later lines start
 * too. */
static void print_wrapped_text(const char *text, int indent)
{
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (*text == '\n' && text[1])
            column = printf("\n\n%*s", indent, "") - 2;
        text += strspn(text, " \n");
    }
    putchar('\n');
}

static void print_flags(const struct verb *verb)
{
    cleanup_vector struct vector flags = verb_get_flags(verb);
    int width = 0;
    vector_each (const struct flag, flag, &flags) {
        cleanup_free char *synopsis = help_format_flag(flag);
        if ((int)strlen(synopsis) > width)
            width = (int)strlen(synopsis);
    }
    if (flags.count)
        output_print_heading(stdout, "Flags");
    vector_each (const struct flag, flag, &flags) {
        cleanup_free char *synopsis = help_format_flag(flag);
        print_wrapped_text(flag->help, printf("  %-*s  ", width, synopsis));
    }
}

static void print_examples(const char *examples)
{
    cleanup_free char *copy = xstrdup(examples);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n")) && *line;)
        printf("  %s\n", line);
}

void help_print_verb(const struct verb *verb)
{
    cleanup_free char *usage = help_format_usage(verb);
    printf("%s\n", verb->summary);
    output_print_heading(stdout, "Usage");
    printf("  %s\n", usage);
    if (verb->details) {
        putchar('\n');
        print_wrapped_text(verb->details, 0);
    }
    print_flags(verb);
    if (verb->examples) {
        output_print_heading(stdout, "Examples");
        print_examples(verb->examples);
    }
}

/* Prints one line per noun, with the names of its verbs. */
static void print_commands(const struct vector *verbs)
{
    output_print_heading(stdout, "Commands");
    for (size_t i = 0; i < verbs->count;) {
        const struct verb *first = verbs->items[i];
        cleanup_free char *noun = xstrndup(first->name, strcspn(first->name, " "));
        cleanup_free char *actions = nullptr;
        for (; i < verbs->count && verb_get_action(verbs->items[i], noun); i++)
            string_append(&actions, ", ", "%s", verb_get_action(verbs->items[i], noun));
        i += !actions;
        print_wrapped_text(actions ?: first->summary, printf("  %-11s ", noun));
    }
}

void help_print_noun(FILE *stream, const struct vector *verbs, const char *noun)
{
    fprintf(stream, "Usage: berth %s COMMAND\n", noun);
    output_print_heading(stream, "Commands");
    vector_each (const struct verb, verb, verbs)
        if (verb_get_action(verb, noun))
            fprintf(stream, "  %-11s %s\n", verb_get_action(verb, noun), verb->summary);
    fprintf(stream, "\nFor flags and examples: berth %s COMMAND --help\n", noun);
}

void help_print_overview(const struct vector *verbs)
{
    puts(HELP_DESCRIPTION);
    print_commands(verbs);
    output_print_heading(stdout, "Getting started");
    print_examples(HELP_QUICKSTART);
    puts("\nFor flags and examples: berth COMMAND --help");
}
