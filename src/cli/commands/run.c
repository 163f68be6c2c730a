/* berth run: executes a command with volumes in a private mount namespace. This process stays
 * outside the namespace, so the namespace is destroyed when the command's last process exits. */
#include "agent/system/bind.h"
#include "agent/system/namespace_tag.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "cli/client/holder.h"
#include "cli/commands/verbs.h"
#include "cli/framework/output.h"
#include "model/validate.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The exit statuses that shells use. */
static constexpr int STATUS_NOT_EXECUTABLE = 126;
static constexpr int STATUS_NOT_FOUND = 127;
static constexpr int STATUS_SIGNAL_BASE = 128;

static int parse_options(char *options, VolumeUse *use, struct error *err)
{
    for (const char *option; (option = strsep(&options, ","));) {
        if (string_equal(option, "ro")) {
            use->read_only = true;
        } else if (string_equal(option, "block")) {
            use->capability = use->capability ?: MESSAGE_NEW(capability);
            use->capability->attachment_mode = ATTACHMENT_MODE__BLOCK_DEVICE;
        } else if (!string_equal(option, "rw")) {
            return error_set(err, ERROR_INVALID, "unknown option \"%s\"; use ro, rw or block",
                             option);
        }
    }
    return 0;
}

/* NAME[/SUB-PATH]:DIR[:OPTION,...] */
static int parse_volume_use(const char *text, VolumeUse *use, struct error *err)
{
    cleanup_free char *copy = xstrdup(text);
    char *options = copy;
    char *sub_path = strsep(&options, ":");
    const char *directory = strsep(&options, ":");
    if (string_is_empty(directory))
        return error_set(err, ERROR_INVALID, "the mount path is missing, as in data:/mnt/data");
    field_set(&use->volume, strsep(&sub_path, "/"));
    field_set(&use->sub_path, sub_path);
    field_take(&use->path, holder_resolve_path(directory));
    return parse_options(options, use, err);
}

/* A directory sorts before its descendants, which is the required mount order. */
static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(VolumeUse *const *)a)->path, (*(VolumeUse *const *)b)->path);
}

static int parse_request(const struct invocation *invocation, HolderRequest *request,
                         struct error *err)
{
    cleanup_vector struct vector volumes = invocation_get_flag_values(invocation, "volume");
    if (!volumes.count)
        return error_set(err, ERROR_INVALID, "name a volume, as in -v data:/mnt/data");
    if (invocation_has_flag(invocation, "detach"))
        return error_set(err, ERROR_INVALID,
                         "run cannot detach; start it in the background or as a service");
    request->kind = CLAIM__KIND__COMMAND;
    request->yields = invocation_has_flag(invocation, "yield");
    field_set(&request->holder, basename(invocation->arguments[0]));
    vector_each (const char, text, &volumes)
        if (parse_volume_use(text, repeated_add(request, uses, MESSAGE_NEW(volume_use)), err) < 0)
            return error_wrap(err, "-v %s", text);
    qsort(request->uses, request->n_uses, sizeof(VolumeUse *), compare_paths);
    for (size_t i = 1; i < request->n_uses; i++)
        if (string_equal(request->uses[i - 1]->path, request->uses[i]->path))
            return error_set(err, ERROR_INVALID, "two volumes cannot both be mounted at %s",
                             request->uses[i]->path);
    return 0;
}

static int enter_namespace(const Holder *holder, pid_t parent, struct error *err)
{
    cleanup_free char *directory = getcwd(nullptr, 0);
    /* With MS_SLAVE, the host's unmounts of other volumes propagate into this namespace. */
    if (unshare(CLONE_NEWNS) < 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0)
        return error_errno(err, "create a mount namespace for the command");
    if (namespace_tag_create(holder->marker, holder->claim->id, err) < 0)
        return -1;
    /* If the parent exited before the namespace was tagged, the agent has released the volumes. */
    if (getppid() != parent)
        return error_set(err, ERROR_CONFLICT, "berth run ended before its command began");

    /* A bind mount may hide the source path of a later one, so all sources are opened first. */
    int bind_fds[GROUP_MAX_VOLUMES];
    VolumeUse *const *uses = holder->claim->uses;
    for (size_t i = 0; i < holder->n_sources; i++)
        if ((bind_fds[i] = bind_open(holder->sources[i], uses[i], err)) < 0)
            return -1;
    for (size_t i = 0; i < holder->n_sources; i++)
        if (bind_attach(bind_fds[i], uses[i]->path, err) < 0)
            return -1;
    /* Resolves the working directory again if a volume is now mounted over it. */
    for (size_t i = 0; directory && i < holder->n_sources; i++)
        if (string_skip_prefix(directory, uses[i]->path) && chdir(directory) < 0)
            return error_errno(err, "enter %s, which a volume now covers", directory);
    return 0;
}

[[noreturn]] static void exec_command(char **argv, const Holder *holder, pid_t parent,
                                      const sigset_t *mask)
{
    struct error err;
    int status = EXIT_FAILURE;
    if (enter_namespace(holder, parent, &err) == 0) {
        sigprocmask(SIG_SETMASK, mask, nullptr);
        execvp(argv[0], argv);
        status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
        error_fill_errno(&err, "run %s", argv[0]);
    }
    output_print_error(&err);
    _exit(status);
}

/* Reaps all exited children, and sets `*status` if `command` is one. Returns true if any remain. */
static bool reap_children(pid_t command, int *status)
{
    int wait_status;
    pid_t pid;
    while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0)
        if (pid == command)
            *status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                             : STATUS_SIGNAL_BASE + WTERMSIG(wait_status);
    return pid == 0;
}

/* Forwards `signals` until `command` exits. Returns true if child processes remain. */
static bool wait_for_command(pid_t command, const sigset_t *signals, int *status)
{
    bool has_children = true;
    for (*status = -1; *status < 0;) {
        siginfo_t info;
        int signal = sigwaitinfo(signals, &info);
        /* The terminal also sends its signals to the command, except SIGHUP. */
        if (signal == SIGCHLD)
            has_children = reap_children(command, status);
        else if (signal > 0 && (info.si_code != SI_KERNEL || signal == SIGHUP))
            kill(command, signal);
    }
    return has_children;
}

static void release_holder(const Holder *holder)
{
    cleanup_free char *path = client_format_path("/v1/holders/%s", holder->claim->id);
    cleanup_response struct client_response response = {};
    struct error err;
    int status = client_call(&(struct client_request){ .method = "DELETE",
                                                       .path = path,
                                                       .response_type = &holder__descriptor },
                             &response, &err);
    if (status < 0 && err.code != ERROR_NOT_FOUND)
        output_print_warning("the agent will release the volumes when it can: %s", err.text);
    else if (status == 0 && !string_is_empty(((Holder *)response.message)->error))
        output_print_note("berth: the command was stopped: %s",
                          ((Holder *)response.message)->error);
}

static int run_command(const struct invocation *invocation, struct error *err)
{
    cleanup_message HolderRequest *request = MESSAGE_NEW(holder_request);
    cleanup_message Holder *holder = nullptr;
    if (parse_request(invocation, request, err) < 0 ||
        holder_acquire(invocation, request, &holder, err) < 0)
        return -1;

    /* Job control stops and resumes this process together with the command. */
    sigset_t signals, mask;
    sigfillset(&signals);
    static const int job_control[] = { SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT };
    for (size_t i = 0; i < ARRAY_SIZE(job_control); i++)
        sigdelset(&signals, job_control[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t parent = getpid(), command = fork();
    if (command < 0)
        return error_errno(err, "start the command");
    if (command == 0)
        exec_command(invocation->arguments, holder, parent, &mask);

    int status;
    /* If processes remain, the agent finds them after this process exits and keeps the claim. */
    if (!wait_for_command(command, &signals, &status))
        release_holder(holder);
    return status;
}

const struct verb run_verbs[] = {
    {
        .name = "run",
        .arguments = "-- COMMAND...",
        .summary = "Run a command with volumes that only it sees",
        .details =
            "Waits for the volumes, mounts them in a mount namespace of the command's own, and "
            "returns the command's exit status. Signals are forwarded.\n"
            "The volumes are held until the command's last process exits, even one that "
            "outlives berth run.",
        .examples = "berth run -v data:/mnt/data -- sh -c 'echo hello > /mnt/data/note'\n"
                    "berth run -v site/public:/srv/www:ro -v logs:/var/log/www -- nginx",
        .flags =
            (const struct flag[]){
                { "volume", "NAME:DIR[:ro]",
                  "a volume and its mount path; NAME/PATH selects a subdirectory, and :block the "
                  "raw "
                  "device",
                  .short_name = 'v', .is_repeatable = true },
                { "yield", nullptr, .help = "let a drain stop the command" },
                {},
            },
        .waits = true,
        .run = run_command,
    },
    {},
};
