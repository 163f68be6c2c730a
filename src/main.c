#include "cli/commands/verbs.h"
#include "cli/framework/dispatch.h"

/* In the order of the help output. Groups that share a noun must be adjacent. */
static const struct verb *const verb_groups[] = {
    /* Daemons */
    daemon_verbs,
    driver_verbs,

    /* Volumes */
    apply_verbs,
    run_verbs,
    volume_create_verbs,
    volume_status_verbs,
    volume_mount_verbs,
    volume_modify_verbs,
    volume_discover_verbs,
    snapshot_verbs,
    class_verbs,

    /* Cluster */
    job_verbs,
    node_verbs,
    plugin_verbs,
    plugin_check_verbs,
    token_verbs,
    event_verbs,
    ui_verbs,
    backup_verbs,
    restore_verbs,
    recover_verbs,

    /* Tools */
    doctor_verbs,
    completion_verbs,
    manual_verbs,
    mount_helper_verbs,
    version_verbs,
    nullptr,
};

int main(int argc, char **argv)
{
    return argc > 0 ? dispatch_command_line(verb_groups, argv) : 2;
}
