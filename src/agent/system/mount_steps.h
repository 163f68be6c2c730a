/* The mount steps that run on a worker thread; agent_core.h describes each. All may block. */
#pragma once
#include "base/error.h"
#include "proto/journal.pb-c.h"

/* A step's measurements. Initialize it with DEVICE__INIT and HEALTH__INIT. */
struct mount_probe {
    Device device;
    Health health;
};

typedef int mount_step_fn(const MountStep *step, struct mount_probe *probe, struct error *err);

/* mount_step_verify fails with ERROR_NOT_FOUND if the target is not a mount point. */
mount_step_fn mount_step_prepare, mount_step_verify, mount_step_evict, mount_step_verify_unused;
