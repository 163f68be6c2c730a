/* Shell completion. The scripts only pass the words to `berth complete`, which reads the verb
 * table. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "cli/commands/verbs.h"
#include "cli/framework/output.h"
#include "proto/api.pb-c.h"

/* Output line that selects the shell's own path completion. */
#define COMPLETE_PATHS ":paths"

static const struct {
    const char *shell, *script;
} scripts[] = {
    { "bash", "_berth() {\n"
              "    local word line words=() current=${COMP_WORDS[COMP_CWORD]}\n"
              "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
              "        [[ $word == = ]] || words+=(\"$word\")\n"
              "    done\n"
              "    [[ $current == = ]] && current=\n"
              "    COMPREPLY=()\n"
              "    while IFS= read -r line; do\n"
              "        if [[ $line == " COMPLETE_PATHS " ]]; then\n"
              "            compopt -o default\n"
              "        else\n"
              "            printf -v line %q \"${line%%$'\\t'*}\"\n"
              "            COMPREPLY+=(\"$line\")\n"
              "        fi\n"
              "    done < <(berth complete \"${words[@]}\" \"${current//\\\\/}\" 2>/dev/null)\n"
              "}\n"
              "complete -F _berth berth\n" },
    { "zsh",
      "#compdef berth\n"
      "_berth() {\n"
      "    local -a lines\n"
      "    lines=(${(f)\"$(berth complete \"${(@Q)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
      "    if [[ $lines[1] == " COMPLETE_PATHS " ]]; then\n"
      "        _files\n"
      "    else\n"
      "        lines=(${lines/$'\\t'/:})\n"
      "        _describe berth lines\n"
      "    fi\n"
      "}\n"
      "if [[ $funcstack[1] == _berth ]]; then _berth \"$@\"; else compdef _berth berth; fi\n" },
    { "fish", "function __berth_complete\n"
              "    set -l current (commandline -ct)\n"
              "    set -l lines (berth complete (commandline -opc)[2..] \"$current\" 2>/dev/null)\n"
              "    if test \"$lines[1]\" = " COMPLETE_PATHS "\n"
              "        __fish_complete_path \"$current\"\n"
              "    else\n"
              "        string join \\n -- $lines\n"
              "    end\n"
              "end\n"
              "complete -c berth -f -a '(__berth_complete)'\n" },
};

static const struct {
    const char *placeholder, *collection;
    const ProtobufCMessageDescriptor *type;
} collections[] = {
    { "VOLUME", "volumes", &volume_list__descriptor },
    { "SNAPSHOT", "snapshots", &snapshot_list__descriptor },
    { "CLASS", "classes", &class_list__descriptor },
    { "JOB", "jobs", &job_list__descriptor },
    { "NODE", "nodes", &node_list__descriptor },
    { "PLUGIN", "plugins", &plugin_list__descriptor },
};

static void print_candidate(const char *current, const char *candidate, const char *description)
{
    if (!string_skip_prefix(candidate, current))
        return;
    output_print_text(stdout, STYLE_PLAIN, candidate);
    printf("%s%s\n", description ? "\t" : "", string_or_default(description, ""));
}

/* Completes the first word of a verb or, if `noun` is not nullptr, the second. */
static void complete_verb_name(const struct vector *verbs, const char *noun, const char *current)
{
    const struct verb *previous = nullptr;
    vector_each (const struct verb, verb, verbs) {
        cleanup_free char *first = xstrndup(verb->name, strcspn(verb->name, " "));
        if (noun && verb_get_action(verb, noun))
            print_candidate(current, verb_get_action(verb, noun), verb->summary);
        else if (!noun && !(previous && verb_get_action(previous, first)))
            print_candidate(current, first, verb_get_action(verb, first) ? nullptr : verb->summary);
        previous = verb;
    }
}

/* The deadline has already expired, so an unreachable daemon is not retried during completion. */
static void complete_object_name(size_t kind, const char *namespace, const char *current)
{
    cleanup_free char *path = client_format_path("/v1/%s?limit=500&namespace=%s&prefix=%s",
                                                 collections[kind].collection, namespace, current);
    struct client_request request = { .path = path,
                                      .response_type = collections[kind].type,
                                      .deadline_ms = clock_get_uptime_ms() };
    cleanup_response struct client_response response = {};
    if (client_call(&request, &response, &(struct error){}) < 0)
        return;
    struct vector items = client_get_items(response.message);
    vector_each (const ProtobufCMessage, item, &items)
        print_candidate(
            current, client_get_string_field(item, "name") ?: client_get_string_field(item, "id"),
            nullptr);
}

static void complete_value(const char *placeholder, const char *namespace, const char *current)
{
    static const char *const paths[] = { "FILE", "DIR", "PATH", "SOCKET", "COMMAND" };
    placeholder += strspn(placeholder, "[- ");
    cleanup_free char *kind = xstrndup(placeholder, strcspn(placeholder, " ].:"));
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        if (string_equal(kind, paths[i]))
            puts(COMPLETE_PATHS);
    for (size_t i = 0; i < ARRAY_SIZE(collections); i++)
        if (string_equal(kind, collections[i].placeholder))
            complete_object_name(i, namespace, current);
    for (size_t i = 0; i < ARRAY_SIZE(scripts) && string_equal(kind, "SHELL"); i++)
        print_candidate(current, scripts[i].shell, nullptr);
}

/* Returns the suffix of `synopsis` for argument `position`. A variadic placeholder matches all
 * later positions. */
static const char *get_placeholder(const char *synopsis, size_t position)
{
    for (; position && *synopsis; position--) {
        size_t length = strcspn(synopsis, " ");
        if (*synopsis == '-' || memmem(synopsis, length, "...", 3))
            break;
        synopsis += length + (synopsis[length] == ' ');
    }
    return synopsis;
}

static void complete_flag(const struct vector *flags, const char *current)
{
    vector_each (const struct flag, flag, flags) {
        cleanup_free char *option = xasprintf("--%s", flag->name);
        print_candidate(current, option, flag->help);
    }
}

static void complete_verb_argument(const struct verb *verb, char **words, size_t count,
                                   const char *current)
{
    cleanup_vector struct vector flags = verb_get_flags(verb);
    const struct flag *pending_flag = count ? flag_find_option(&flags, words[count - 1]) : nullptr;
    if (pending_flag && pending_flag->value)
        words[count - 1] = nullptr;
    [[gnu::cleanup(invocation_done)]] struct invocation invocation;
    invocation_parse(&invocation, verb, words, &(struct error){});
    if (!invocation.namespace)
        return;
    if (pending_flag && pending_flag->value)
        complete_value(pending_flag->value, invocation.namespace, current);
    else if (*current == '-')
        complete_flag(&flags, current);
    else
        complete_value(
            get_placeholder(string_or_default(verb->arguments, ""), invocation.argument_count),
            invocation.namespace, current);
}

/* The last argument is the word being completed. Prints one candidate per line, optionally followed
 * by a tab and a description. */
static int run_complete(const struct invocation *invocation, struct error *)
{
    char **words = invocation->arguments;
    size_t count = invocation->argument_count - 1;
    const char *current = TAKE(words[count]);
    const struct verb *verb = count ? verb_find(invocation->verbs, words[0], words[1]) : nullptr;
    size_t name_words = verb && strchr(verb->name, ' ') ? 2 : 1;
    if (verb)
        complete_verb_argument(verb, words + name_words, count - name_words, current);
    else if (count <= 1)
        complete_verb_name(invocation->verbs, words[0], current);
    return 0;
}

static int run_completion(const struct invocation *invocation, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
        if (string_equal(invocation->arguments[0], scripts[i].shell))
            return fputs(scripts[i].script, stdout) < 0;
    return error_set(err, ERROR_INVALID, "SHELL is bash, zsh or fish");
}

const struct verb completion_verbs[] = {
    {
        .name = "completion",
        .arguments = "SHELL",
        .summary = "Print the completion script for bash, zsh or fish",
        .details = "It completes commands, flags, and the names of volumes, snapshots, classes, "
                   "jobs, nodes and plugins. The Debian package installs all three.",
        .examples = "source <(berth completion bash)",
        .run = run_completion,
    },
    { .name = "complete",
      .arguments = "WORD...",
      .hidden = true,
      .raw = true,
      .run = run_complete },
    {},
};
