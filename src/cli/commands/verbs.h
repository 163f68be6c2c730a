/* The verb groups, each an array terminated by {}. main.c lists them. */
#pragma once
#include "cli/framework/verb.h"

extern const struct verb apply_verbs[];
extern const struct verb backup_verbs[];
extern const struct verb class_verbs[];
extern const struct verb completion_verbs[];
extern const struct verb daemon_verbs[];
extern const struct verb doctor_verbs[];
extern const struct verb driver_verbs[];
extern const struct verb event_verbs[];
extern const struct verb job_verbs[];
extern const struct verb manual_verbs[];
extern const struct verb mount_helper_verbs[];
extern const struct verb node_verbs[];
extern const struct verb plugin_check_verbs[];
extern const struct verb plugin_verbs[];
extern const struct verb recover_verbs[];
extern const struct verb restore_verbs[];
extern const struct verb run_verbs[];
extern const struct verb snapshot_verbs[];
extern const struct verb token_verbs[];
extern const struct verb ui_verbs[];
extern const struct verb version_verbs[];
extern const struct verb volume_modify_verbs[];
extern const struct verb volume_create_verbs[];
extern const struct verb volume_discover_verbs[];
extern const struct verb volume_mount_verbs[];
extern const struct verb volume_status_verbs[];
