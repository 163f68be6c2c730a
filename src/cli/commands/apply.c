#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/commands/verbs.h"
#include "cli/framework/output.h"
#include "spec/spec.h"

static int read_spec_file(struct spec *spec, const char *path, const struct spec_options *options,
                          struct error *err)
{
    cleanup_free char *text = nullptr;
    size_t size;
    bool is_stdin = string_equal(path, "-");
    const char *name = is_stdin ? "standard input" : path;
    if ((is_stdin ? file_read_fd(STDIN_FILENO, name, SPEC_MAX_BYTES, &text, &size, err)
                  : file_read(path, SPEC_MAX_BYTES, &text, &size, err)) < 0) {
        err->code = ERROR_INVALID;
        return -1;
    }
    return spec_read(spec, name, text, size, options, err);
}

/* Parses all files before sending a request, so that an error in any file changes nothing. */
static int run_apply(const struct invocation *invocation, struct error *err)
{
    struct progress progress;
    if (progress_start(&progress, invocation, err) < 0)
        return -1;
    cleanup_spec struct spec spec = {};
    struct spec_options options = { .stateful_sets =
                                        invocation_has_flag(invocation, "stateful-sets") };
    pointers_each (const char, path, invocation->arguments, invocation->argument_count)
        if (read_spec_file(&spec, path, &options, err) < 0)
            return -1;
    if (spec_finish(&spec, &options, err) < 0)
        return -1;
    vector_each (const char, warning, &spec.warnings)
        output_print_warning("%s", warning);

    cleanup_message Changes *changes = MESSAGE_NEW(changes);
    if (changes_apply(invocation, &progress, spec.manifest, false, changes, err) < 0)
        return -1;
    if (!changes->n_changes && !spec.rejections.count)
        return error_set(err, ERROR_INVALID, "there is no volume, class or job to apply");
    int status = changes_finish(invocation, &progress, changes, true, err);
    vector_each (const char, rejection, &spec.rejections) {
        struct error rejection_error;
        error_fill(&rejection_error, ERROR_CONFLICT, "%s", rejection);
        output_print_error(&rejection_error);
    }
    return status ?: spec.rejections.count > 0;
}

const struct verb apply_verbs[] = {
    {
        .name = "apply",
        .arguments = "FILE...",
        .summary = "Create or update volumes, classes and jobs from files",
        .details =
            "Takes Nomad's volume and job files, and what Kubernetes and Nomad export. A "
            "FILE of - is standard input. Nothing is sent unless every file can be read.\n"
            "It reports for each volume whether it created a new, empty disk or adopted one. "
            "Applying the same files again changes nothing, and apply never deletes.",
        .examples = "berth apply volume.hcl job.hcl\n"
                    "kubectl get pv,pvc,sc,secret,volumeattachment,pod -A -o yaml | berth apply -",
        .flags =
            (const struct flag[]){
                { .name = "dry-run", .help = "print the plan and change nothing" },
                { .name = "stateful-sets",
                  .help = "import a claim such as data-db-0 as data-db[0]" },
                {},
            },
        .waits = true,
        .run = run_apply,
    },
    {},
};
