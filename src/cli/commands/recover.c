#include "cli/client/change.h"
#include "cli/client/recovery.h"
#include "cli/commands/verbs.h"
#include "cli/commands/volume/recover_pool.h"
#include "cli/framework/output.h"

static int run_recover(const struct invocation *invocation, struct error *err)
{
    struct progress progress;
    cleanup_message Changes *changes = MESSAGE_NEW(changes);
    if (progress_start(&progress, invocation, err) < 0 ||
        recover_pool_volumes(invocation, &progress, changes, err) < 0)
        return -1;
    if (!changes->n_changes && !invocation->json)
        output_print_note("berth knows every volume in its pools.");
    int status = changes_finish(invocation, &progress, changes, true, err);
    if (status < 0 || invocation_has_flag(invocation, "dry-run") || progress.detach ||
        (status != 0 && !invocation_has_flag(invocation, "force")))
        return status;
    return recovery_end(invocation, err) < 0 ? -1 : status;
}

const struct verb recover_verbs[] = {
    {
        .name = "recover",
        .summary = "Recover after berth's records were lost or rolled back",
        .details =
            "It registers the volumes that the built-in driver has and the records lack. "
            "Each returns with its name, namespace and settings, except secrets and "
            "mount flags. One that was renamed after the records were saved gets its newer "
            "name, and one that was protected gets its protection.\n"
            "A disk that has no name, or whose name is taken, is listed with the command "
            "that registers it. No data is changed, and a second run changes nothing.\n"
            "It then ends the recovery, during which berth creates and deletes no disk and places "
            "no task. Running it confirms that berth node list shows every running node.",
        .examples = "berth recover --dry-run\n"
                    "berth recover",
        .flags =
            (const struct flag[]){
                { .name = "dry-run", .help = "print the plan and change nothing" },
                { .name = "force",
                  .help =
                      "end the recovery although a driver has unknown disks, or cannot list them" },
                {},
            },
        .waits = true,
        .run = run_recover,
    },
    {},
};
