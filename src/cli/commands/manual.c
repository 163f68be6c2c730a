/* Generates manual pages from the verb table: berth(1), and one for each verb. */
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/commands/verbs.h"
#include "cli/framework/help.h"

#include <stdio.h>

static const char common_sections[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B BERTH_ADDR\nThe daemon: a socket's path or an https URL. The default is "
    "/run/berth/berth.sock.\n"
    ".TP\n.B BERTH_TOKEN\nThe token for an https address. It also identifies the cluster's "
    "servers.\n"
    ".TP\n.B BERTH_NAMESPACE\nThe namespace, if \\-\\-namespace is not given.\n"
    ".TP\n.B NO_COLOR\nIf set, output has no color.\n"
    ".SH EXIT STATUS\n"
    "0 when done, 1 after a failure or a timeout, 2 for bad usage or input.\n"
    ".SH FILES\n"
    ".TP\n.I /etc/berth/berth.hcl\nThe settings of the packaged services.\n"
    ".TP\n.I /var/lib/berth\nThe daemons' state, and the built-in driver's disks.\n";

/* Writes `text` escaped for roff, with each inner newline replaced by `line_break`. */
static void write_text(FILE *page, const char *text, const char *line_break)
{
    fputs("\\&", page);
    for (; *text; text++) {
        if (*text == '\n' && text[1])
            fprintf(page, "%s\\&", line_break);
        else if (strchr("\\-'", *text))
            fputs(*text == '\\' ? "\\e" : *text == '-' ? "\\-" : "\\(aq", page);
        else if (*text != '\n')
            fputc(*text, page);
    }
    fputc('\n', page);
}

static void write_section(FILE *page, const char *heading, const char *text)
{
    fprintf(page, ".SH %s\n", heading);
    write_text(page, text, "\n.PP\n");
}

static void write_item(FILE *page, const char *term, const char *text)
{
    fputs(".TP\n.B\n", page);
    write_text(page, term, " ");
    write_text(page, text, " ");
}

static void write_examples(FILE *page, const char *examples)
{
    fputs(".SH EXAMPLES\n.EX\n", page);
    write_text(page, examples, "\n");
    fputs(".EE\n", page);
}

/* Returns a heap string such as "berth-volume-create", or "berth" if `verb` is nullptr. */
static char *make_page_name(const struct verb *verb)
{
    char *name = verb ? xasprintf("berth-%s", verb->name) : xstrdup("berth");
    if (strchr(name, ' '))
        *strchr(name, ' ') = '-';
    return name;
}

static void write_overview(FILE *page, const struct vector *verbs)
{
    fputs("volumes of any CSI driver on any Linux host\n", page);
    write_section(page, "SYNOPSIS", "berth COMMAND [ARGUMENT]... [flags]");
    write_section(page, "DESCRIPTION",
                  HELP_DESCRIPTION
                  "\nA command that makes a change waits until the change is complete.");
    fputs(".SH COMMANDS\n", page);
    vector_each (const struct verb, verb, verbs) {
        cleanup_free char *reference = make_page_name(verb);
        string_append(&reference, "", "(1)");
        write_item(page, reference, verb->summary);
    }
    write_examples(page, HELP_QUICKSTART);
    fputs(common_sections, page);
}

static void write_verb(FILE *page, const struct verb *verb)
{
    cleanup_free char *usage = help_format_usage(verb);
    write_text(page, verb->summary, " ");
    write_section(page, "SYNOPSIS", usage);
    if (verb->details)
        write_section(page, "DESCRIPTION", verb->details);
    fputs(".SH OPTIONS\n", page);
    cleanup_vector struct vector flags = verb_get_flags(verb);
    vector_each (const struct flag, flag, &flags) {
        cleanup_free char *synopsis = help_format_flag(flag);
        write_item(page, synopsis, flag->help);
    }
    if (verb->examples)
        write_examples(page, verb->examples);
    fputs(".SH SEE ALSO\n.BR berth (1)\n", page);
}

static int write_page(const struct invocation *invocation, const struct verb *verb,
                      struct error *err)
{
    cleanup_free char *name = make_page_name(verb);
    cleanup_free char *path = xasprintf("%s/%s.1", invocation->arguments[0], name);
    FILE *page = fopen(path, "we");
    if (!page)
        return error_errno(err, "create %s", path);
    fprintf(page, ".TH %s 1 \"\" \"berth " BERTH_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", name,
            name);
    if (verb)
        write_verb(page, verb);
    else
        write_overview(page, invocation->verbs);
    bool has_failed = ferror(page);
    return fclose(page) == 0 && !has_failed ? 0 : error_errno(err, "write %s", path);
}

static int run_manual(const struct invocation *invocation, struct error *err)
{
    vector_each (const struct verb, verb, invocation->verbs)
        if (write_page(invocation, verb, err) < 0)
            return -1;
    return write_page(invocation, nullptr, err);
}

const struct verb manual_verbs[] = {
    { .name = "manual",
      .arguments = "DIR",
      .summary = "Write the manual pages into DIR",
      .hidden = true,
      .run = run_manual },
    {},
};
