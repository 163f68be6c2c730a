/* Users' requests. Each is an input (see core.h) that only records the intent: the object's status
 * shows its completion. On failure nothing has changed. The caller has authorized the request, and
 * found its object through query.h. */
#pragma once
#include "core/query.h"

enum applied {
    APPLIED_CREATED,
    APPLIED_ADOPTED,
    APPLIED_UPDATED,
    APPLIED_UNCHANGED,
};

struct apply_options {
    bool dry_run;
    bool keep_existing; /* an existing volume of that name is left unchanged, without an error */
    const char *near;   /* the caller's node, or nullptr */
};

struct apply_result {
    enum applied applied;
    char detail[256]; /* what changed, or how a kept volume differs from the request */
};

int class_apply(struct core *core, const VolumeSpec *spec, const struct apply_options *options,
                struct apply_result *ret, struct error *err);
void class_delete(struct core *core, struct class *class);

int volume_apply(struct core *core, const VolumeSpec *request, const struct apply_options *options,
                 struct apply_result *ret, struct error *err);
int volume_expand(struct core *core, struct volume *volume, int64_t bytes, struct error *err);
/* Sets the given mutable parameters and keeps the others. */
int volume_modify(struct core *core, struct volume *volume, size_t count, Pair *const *parameters,
                  struct error *err);
int volume_rename(struct core *core, struct volume *volume, const char *name, struct error *err);
void volume_set_protection(struct core *core, struct volume *volume, bool protect);

enum volume_service { VOLUME_RESUME, VOLUME_PAUSE, VOLUME_DRAIN };
void volume_set_service(struct core *core, struct volume *volume, enum volume_service service);

/* `handle` is nullptr, or the disk's id, which confirms the delete of a disk that berth did not
 * create. A delete that the driver refuses leaves the volume ready, with the error. */
int volume_delete(struct core *core, struct volume *volume, const char *handle, struct error *err);
/* Removes and frees `volume`, and keeps the disk. Fails with ERROR_UNAVAILABLE while a teardown or
 * a call is in progress: retry when the volume changes. */
int volume_deregister(struct core *core, struct volume *volume, struct error *err);

/* Operator override. Without `node`: asserts that no other orchestrator, or no node that a rollback
 * lost, has the disk. With `node`: revokes the volume's claims there and detaches it, even if the
 * attachment is unexpected. With `detached` too: marks a failing teardown step as complete. */
int volume_release(struct core *core, struct volume *volume, struct node *node, bool detached,
                   struct error *err);

/* Reads namespace, name, parameters, sensitive and each member's volume from request. */
int snapshot_create(struct core *core, const Snapshot *request, struct error *err);
int snapshot_delete(struct core *core, struct snapshot *snapshot, struct error *err);

int job_apply(struct core *core, const JobSpec *request, const struct apply_options *options,
              struct apply_result *ret, struct error *err);
/* The job is removed once its tasks have ended. */
void job_stop(struct core *core, struct job *job);

/* `force` also stops tasks that have no eligible node, and holders that are not tasks. */
void node_drain(struct core *core, struct node *node, bool force);
/* A forced drain that ends at the next boot, unless the node was already draining. */
void node_drain_until_reboot(struct core *core, struct node *node);
int node_undrain(struct core *core, struct node *node, struct error *err);
/* Runs the fence command. With `is_off`, accepts the operator's assertion instead. */
int node_fence(struct core *core, struct node *node, bool is_off, struct error *err);
/* Frees `node`. */
int node_remove(struct core *core, struct node *node, struct error *err);

/* Ends the recovery: the operator asserts that no node or volume is missing. Fails while a known
 * node has not reported. */
int recovery_finish(struct core *core, struct error *err);
