#include "agent/runner/task/setup.h"

#include "agent/runner/task/ephemeral_disk.h"
#include "agent/system/bind.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

/* A task may run as any user. The disk's parent directories deny access to other processes, and the
 * sticky bit keeps a task from replacing one of these directories with a symlink. */
static constexpr mode_t MODE_ROOT_WRITABLE = 0755;
static constexpr mode_t MODE_STICKY = 01777;
static constexpr mode_t MODE_WORLD_WRITABLE = 0777;

struct task_mount setup_get_task_mount(const struct task_directories *directories,
                                       const Holder *holder, const TaskSpec *task, size_t index)
{
    const VolumeMount *mount = task->mounts[index];
    size_t use_index = 0;
    while (use_index < holder->claim->n_uses &&
           !string_equal(holder->claim->uses[use_index]->label, mount->volume))
        use_index++;
    assert(use_index < holder->n_sources);
    cleanup_free char *run_directory = directories_get_run_path(directories, holder->claim->id);
    return (struct task_mount){
        .path = xasprintf("%s/%s.%zu", run_directory, task->name, index),
        .source = holder->sources[use_index],
        .read_only = mount->read_only || holder->claim->uses[use_index]->read_only,
    };
}

typedef int bind_fn(const HolderSource *source, const VolumeUse *use, const char *path,
                    struct error *err);

static int visit_binds(const struct task_directories *directories, const Holder *holder,
                       bind_fn *visit, struct error *err)
{
    repeated_each (TaskSpec, task, holder->claim->work->group, tasks) {
        for (size_t i = 0; i < task->n_mounts; i++) {
            struct task_mount mount = setup_get_task_mount(directories, holder, task, i);
            cleanup_free char *path = mount.path;
            VolumeUse use = VOLUME_USE__INIT;
            use.volume = task->mounts[i]->volume;
            use.sub_path = task->mounts[i]->sub_path;
            use.read_only = mount.read_only;
            if (visit(mount.source, &use, path, err) < 0)
                return error_wrap(err, "volume %s", use.volume);
        }
    }
    return 0;
}

static int remove_bind(const HolderSource *source, const VolumeUse *use, const char *path,
                       struct error *err)
{
    if (bind_remove(source, use, path, err) < 0)
        return -1;
    return remove(path) < 0 && errno != ENOENT ? error_errno(err, "remove %s", path) : 0;
}

/* Leaves an existing entry unchanged: tasks control it, so it may be a symlink. */
static int create_directory(const char *parent, const char *leaf, mode_t mode, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", parent, leaf);
    if (mkdir(path, 0700) < 0)
        return errno == EEXIST ? 0 : error_errno(err, "create %s", path);
    if (chmod(path, mode) == 0)
        return 0;
    error_fill_errno(err, "set the mode of %s", path);
    rmdir(path); /* a retry would otherwise keep the wrong mode */
    return -1;
}

static int create_disk(const char *allocation_directory, const GroupSpec *group, struct error *err)
{
    if (create_directory(allocation_directory, "logs", MODE_ROOT_WRITABLE, err) < 0 ||
        create_directory(allocation_directory, "disk", MODE_ROOT_WRITABLE, err) < 0 ||
        create_directory(allocation_directory, "disk/tasks", MODE_ROOT_WRITABLE, err) < 0 ||
        create_directory(allocation_directory, "disk/alloc", MODE_STICKY, err) < 0 ||
        create_directory(allocation_directory, "disk/alloc/data", MODE_WORLD_WRITABLE, err) < 0 ||
        create_directory(allocation_directory, "disk/alloc/tmp", MODE_WORLD_WRITABLE, err) < 0)
        return -1;
    repeated_each (TaskSpec, task, group, tasks) {
        cleanup_free char *directory =
            xasprintf("%s/disk/tasks/%s", allocation_directory, task->name);
        if (create_directory(directory, "", MODE_STICKY, err) < 0 ||
            create_directory(directory, "local", MODE_WORLD_WRITABLE, err) < 0 ||
            create_directory(directory, "secrets", MODE_WORLD_WRITABLE, err) < 0)
            return -1;
    }
    return 0;
}

int setup_create(struct task_directories *directories, const Holder *holder, struct error *err)
{
    const AllocationSpec *allocation_spec = holder->claim->work;
    cleanup_free char *allocation_directory =
        directories_get_allocation_path(directories, allocation_spec->allocation_id, "");
    cleanup_free char *run_directory = directories_get_run_path(directories, holder->claim->id);
    /* Created now, since the disk may be full when the run ends. */
    cleanup_free char *trash = xasprintf("%s/trash", directories->root);
    if (file_make_directories(trash, 0700, err) < 0 ||
        file_make_directories(allocation_directory, 0700, err) < 0 ||
        file_make_directories(run_directory, 0700, err) < 0 ||
        ephemeral_disk_discard_stale(directories, holder->claim, err) < 0 ||
        create_disk(allocation_directory, allocation_spec->group, err) < 0)
        return -1;
    /* An agent that crashed may have left some of the binds. */
    if (visit_binds(directories, holder, remove_bind, err) < 0)
        return -1;
    return visit_binds(directories, holder, bind_create, err);
}

/* Frees `path`. */
static void discard_or_log(struct task_directories *directories, char *path)
{
    struct error err;
    if (directories_move_to_trash(directories, path, &err) < 0)
        log_warning("%s", err.text);
    free(path);
}

int setup_remove(struct task_directories *directories, const Holder *holder, struct error *err)
{
    if (visit_binds(directories, holder, remove_bind, err) < 0)
        return -1;
    const AllocationSpec *allocation_spec = holder->claim->work;
    discard_or_log(directories, directories_get_run_path(directories, holder->claim->id));
    if (directories_touch_allocation(directories, allocation_spec->allocation_id, err) < 0)
        log_warning("%s", err->text);
    if (!ephemeral_disk_is_kept(allocation_spec))
        discard_or_log(directories, directories_get_allocation_path(
                                        directories, allocation_spec->allocation_id, "disk"));
    repeated_each (TaskSpec, spec, allocation_spec->group, tasks) {
        cleanup_free char *secrets = xasprintf("disk/tasks/%s/secrets", spec->name);
        discard_or_log(directories, directories_get_allocation_path(
                                        directories, allocation_spec->allocation_id, secrets));
    }
    return 0;
}
