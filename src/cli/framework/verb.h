/* A verb is one command. Its entry drives dispatch, argument count checks, help, manual pages and
 * completion. Entries are defined next to their code, in arrays terminated by {}; main.c lists the
 * arrays. */
#pragma once
#include "base/error.h"
#include "base/vector.h"

constexpr int STATUS_FAILED = 1;
constexpr int STATUS_USAGE = 2;

struct flag {
    const char *name;  /* without the dashes */
    const char *value; /* value placeholder, such as "SIZE"; nullptr for a boolean flag */
    const char *help;
    char short_name;    /* short option, or 0 */
    bool is_repeatable; /* if false, a second occurrence is an error */
};

struct invocation;

struct verb {
    const char *name; /* one word or two: "volume create" */
    /* Synopsis, which also defines the argument count: "NAME [DIR]", "FILE...", "-- COMMAND...".
     * The first word of COMMAND ends flag parsing. VOLUME, SNAPSHOT, JOB, NODE, PLUGIN and CLASS
     * complete to existing names; FILE, DIR and SOCKET to paths. */
    const char *arguments;
    const char *summary;  /* one short line, with no full stop */
    const char *details;  /* one paragraph per line, wrapped by help; or nullptr */
    const char *examples; /* one command per line; or nullptr */

    const struct flag *flags;                    /* terminated by {}; or nullptr */
    const struct flag *(*get_extra_flags)(void); /* returns generated flags; or nullptr */
    bool waits;                                  /* accepts --timeout and --detach */
    bool idempotent; /* the request is retried if the response is lost */
    bool hidden;     /* internal: not in help, manuals or completion */
    bool raw;        /* no flag parsing: every word is an argument */

    /* Returns the exit status, or -1 with `err` set. The dispatcher prints `err` and exits with
     * verb_get_failure_status(err). */
    int (*run)(const struct invocation *invocation, struct error *err);
};

/* One occurrence of a flag. The value of a boolean flag is "true". */
struct parsed_flag {
    const struct flag *flag;
    const char *value;
};

/* A parsed command line. Borrows its strings from argv. */
struct invocation {
    const struct verb *verb;
    const struct vector *verbs; /* every verb that is not hidden, in help order */
    char **arguments;           /* null-terminated, so an omitted optional argument is nullptr */
    size_t argument_count;
    struct parsed_flag *flags; /* in command line order */
    size_t flag_count;
    const char *namespace; /* --namespace, else $BERTH_NAMESPACE, else "default" */
    bool json;
};

/* Parses `words`, the null-terminated arguments after the verb's name. Call invocation_done even
 * after a failure. With --help, the argument count is not checked. */
int invocation_parse(struct invocation *invocation, const struct verb *verb, char **words,
                     struct error *err);
void invocation_done(struct invocation *invocation);

/* Returns the value of the flag `name`, or nullptr if it is absent. */
const char *invocation_get_flag(const struct invocation *invocation, const char *name);
bool invocation_has_flag(const struct invocation *invocation, const char *name);
/* Returns all values of a repeatable flag. Release with vector_done. */
struct vector invocation_get_flag_values(const struct invocation *invocation, const char *name);

/* Returns the verb's own flags, followed by the common ones. Release with vector_done. */
struct vector verb_get_flags(const struct verb *verb);
/* Returns the flag that matches `option`, such as "--json" or "-n", or nullptr. */
const struct flag *flag_find_option(const struct vector *flags, const char *option);

/* Returns STATUS_USAGE for ERROR_INVALID and ERROR_TOO_LARGE, otherwise STATUS_FAILED. */
int verb_get_failure_status(const struct error *err);

/* Returns the second word of the verb's name if the first is `noun`, otherwise nullptr. */
const char *verb_get_action(const struct verb *verb, const char *noun);
/* Returns the verb named `first` or `first second`, or nullptr. `second` may be nullptr. */
const struct verb *verb_find(const struct vector *verbs, const char *first, const char *second);
