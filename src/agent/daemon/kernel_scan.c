#include "agent/daemon/kernel_scan.h"

#include "agent/runner/orphan_task.h"
#include "agent/system/block_device.h"
#include "agent/system/namespace_scan.h"
#include "agent/system/namespace_tag.h"
#include "agent/system/path_status.h"
#include "agent/system/volume_link.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

struct scanned_volume {
    KernelMount *mount;         /* in the scan's state */
    struct mount_source source; /* of the target path */
    struct libmnt_fs *entry;    /* the host's mount at the target path, or nullptr */
    bool is_entry_visited;      /* scan_host_mount has reached `entry` */
    bool has_container;
};

struct kernel_scan {
    const struct agent *agent;
    KernelState *state;
    struct libmnt_table *table; /* the host's */
    char *volumes_directory, *mounts_directory, *runs_directory,
        *tag_directory; /* without symbolic links */
    struct mount_source host_root, allocations;
    struct vector volumes;
    struct map mount_points; /* of the host's mounts of volumes, by get_mount_point_key */
    struct map peer_groups;  /* of the host's mounts visited so far */
    struct map holder_binds; /* Holder, by the id of the mount at its path */
    struct map users;        /* KernelUser of a command or a task, by holder id */
};

struct mount_key {
    char text[32];
};

static struct mount_key get_mount_key(uint64_t mount_id)
{
    struct mount_key key;
    snprintf(key.text, sizeof key.text, "%llu", (unsigned long long)mount_id);
    return key;
}

static struct libmnt_fs *find_parent(struct libmnt_table *table, struct libmnt_fs *mount)
{
    mount_table_each (parent, table)
        if (mnt_fs_get_id(parent) == mnt_fs_get_parent_id(mount))
            return parent;
    return nullptr;
}

/* Equal for a mount and its copies in other namespaces, at whatever path those show it. The caller
 * frees it. */
static char *get_mount_point_key(struct libmnt_fs *parent, struct libmnt_fs *mount)
{
    struct mount_source point = mount_source_get(parent, mnt_fs_get_target(mount));
    cleanup_free char *path = point.root;
    return xasprintf("%ju %ju %s", (uintmax_t)mnt_fs_get_devno(mount), (uintmax_t)point.device,
                     string_or_default(path, mnt_fs_get_target(mount)));
}

/* Returns the first component of `path` below `directory`, or nullptr. The caller frees it. */
static char *get_child_name(const char *path, const char *directory)
{
    const char *rest = directory ? path_skip_prefix(path, directory) : nullptr;
    return string_is_empty(rest) ? nullptr : xstrndup(rest + 1, strcspn(rest + 1, "/"));
}

/* A file system that has been shut down fails statx, and is identified by the mount table alone. */
static int read_target(struct kernel_scan *scan, struct scanned_volume *volume, const char *target,
                       struct error *err)
{
    struct path_status status = {};
    if (path_get_status(AT_FDCWD, target, &status) < 0 && !volume->entry)
        return errno == ENOENT || errno == ENOTDIR ? 0 : error_errno(err, "stat %s", target);
    volume->mount->block = S_ISBLK(status.mode);
    volume->mount->published = volume->entry || volume->mount->block;
    if (volume->mount->published)
        volume->mount->device->number = status.device;
    /* A driver may publish a raw device as a symbolic link. */
    cleanup_free char *path = volume->entry ? xstrdup(target) : realpath(target, nullptr);
    if (!path)
        return error_errno(err, "resolve %s", target);
    volume->source = mount_source_find(scan->table, path);
    return 0;
}

/* For a mount without a device link. A network or FUSE file system has no disk and is not opened.
 */
static int identify_disk(const struct scanned_volume *volume, const MountRecord *paths,
                         struct error *err)
{
    const KernelMount *mount = volume->mount;
    if (!mount->device->number || mount->device->disk ||
        !(mount->block ||
          string_skip_prefix(string_or_default(mnt_fs_get_source(volume->entry), ""), "/dev/")) ||
        (volume->entry && string_skip_prefix(mnt_fs_get_fstype(volume->entry), "fuse")))
        return 0;
    Capability capability = CAPABILITY__INIT;
    capability.attachment_mode = mount->block ? ATTACHMENT_MODE__BLOCK_DEVICE : 0;
    MountRecord record = *paths;
    record.capability = &capability;
    cleanup_close int fd =
        open(record.target_path, (mount->block ? O_PATH : O_RDONLY | O_DIRECTORY) | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "open %s", record.target_path);
    return block_device_identify(&record, fd, mount->device, err);
}

static int scan_volume(struct kernel_scan *scan, const char *volume_id, struct error *err)
{
    struct scanned_volume *volume = xcalloc(1, sizeof *volume);
    vector_append(&scan->volumes, volume);
    KernelMount *mount = volume->mount =
        repeated_add(scan->state, mounts, MESSAGE_NEW(kernel_mount));
    field_set(&mount->volume_id, volume_id);
    mount->device = MESSAGE_NEW(device);
    cleanup_free char *directory = xasprintf("%s/%s", scan->volumes_directory, volume_id);
    cleanup_free char *target = xasprintf("%s/" TARGET_NAME, directory);
    cleanup_free char *staging = xasprintf("%s/" STAGING_NAME, directory);
    mount_table_each (entry, scan->table) {
        mount->staged |= path_skip_prefix(mnt_fs_get_target(entry), staging) != nullptr;
        if (string_equal(mnt_fs_get_target(entry), target))
            volume->entry = entry;
    }
    MountRecord paths = MOUNT_RECORD__INIT;
    paths.directory = directory;
    paths.target_path = target;
    paths.boot_id = scan->agent->boot_id;
    const MountRecord *record = agent_core_get_mount(scan->agent->core, volume_id);
    if (read_target(scan, volume, target, err) < 0 ||
        volume_link_read_identity(directory, mount, err) < 0 ||
        volume_link_read_device(&paths, mount->device, err) < 0)
        return -1;
    if (record && record->device && record->device->number == mount->device->number &&
        !record->device->disk)
        return 0; /* the holders' binds would now change the disk's classification */
    paths.device = record ? record->device : nullptr;
    return identify_disk(volume, &paths, err);
}

/* A holder's path may contain symbolic links, so its bind is found by mount id. */
static int find_holder_binds(struct kernel_scan *scan, struct error *err)
{
    cleanup_vector struct vector holders = agent_core_list_holders(scan->agent->core);
    vector_each (Holder, holder, &holders) {
        if (holder->claim->kind != CLAIM__KIND__MOUNT || holder->state == HOLDER__STATE__ENDED)
            continue;
        const char *path = holder->claim->uses[0]->path;
        struct path_status status;
        if (path_get_status(AT_FDCWD, path, &status) == 0) {
            if (status.is_mount)
                map_put(&scan->holder_binds, get_mount_key(status.mount_id).text, holder);
            continue;
        }
        int saved_errno = errno;
        struct libmnt_fs *entry = mount_table_find_containing(scan->table, path);
        if (entry && string_equal(mnt_fs_get_target(entry), path))
            map_put(&scan->holder_binds, get_mount_key(mnt_fs_get_id(entry)).text, holder);
        else if ((errno = saved_errno) == ENOMEM)
            return error_errno(err, "stat %s", path);
    }
    return 0;
}

static KernelUser *add_user(struct kernel_scan *scan, Claim__Kind kind, const char *holder_id)
{
    KernelUser *user = holder_id ? map_get(&scan->users, holder_id) : nullptr;
    if (user)
        return user;
    user = repeated_add(scan->state, users, MESSAGE_NEW(kernel_user));
    user->kind = kind;
    field_set(&user->holder_id, holder_id);
    if (holder_id)
        map_put(&scan->users, holder_id, user);
    return user;
}

static VolumeUse *add_use(KernelUser *user, const char *volume_id, bool read_only)
{
    repeated_each (VolumeUse, use, user, uses) {
        if (string_equal(use->volume_id, volume_id)) {
            use->read_only &= read_only;
            return use;
        }
    }
    VolumeUse *use = repeated_add(user, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume_id, volume_id);
    use->read_only = read_only;
    return use;
}

static bool is_read_only(struct libmnt_fs *mount)
{
    return string_skip_prefix(string_or_default(mnt_fs_get_vfs_options(mount), ""), "ro");
}

/* Returns the volume with the longest source path that `mount` is a bind of, or nullptr. */
static struct scanned_volume *find_volume(const struct kernel_scan *scan, struct libmnt_fs *mount)
{
    struct scanned_volume *best = nullptr;
    vector_each (struct scanned_volume, volume, &scan->volumes)
        if (mount_source_match(&volume->source, mount) &&
            (!best || strlen(volume->source.root) > strlen(best->source.root)))
            best = volume;
    return best;
}

/* A bind that berth makes is the first of its peer group. Other members are made from a mount that
 * exists, by `mount --bind` or by propagation. Adds the group of `mount`. */
static bool add_peer_group(struct kernel_scan *scan, struct libmnt_fs *mount)
{
    const char *tag = strstr(string_or_default(mnt_fs_get_optional_fields(mount), ""), "shared:");
    cleanup_free char *group = tag ? xstrndup(tag, strcspn(tag, " ")) : nullptr;
    bool is_new = !group || !map_get(&scan->peer_groups, group);
    if (group)
        map_put(&scan->peer_groups, group, scan);
    return is_new;
}

static void add_journaled_bind(struct kernel_scan *scan, const Holder *holder,
                               struct libmnt_fs *mount)
{
    const VolumeUse *use = holder->claim->uses[0];
    KernelUser *user = add_user(scan, CLAIM__KIND__MOUNT, holder->claim->id);
    user->own_path = holder->own_path;
    VolumeUse *found = add_use(user, use->volume_id, is_read_only(mount));
    field_set(&found->path, use->path);
    field_set(&found->sub_path, use->sub_path);
}

static void add_bind(struct kernel_scan *scan, const struct scanned_volume *volume,
                     const char *path, struct libmnt_fs *mount)
{
    cleanup_free char *holder_id = get_child_name(mnt_fs_get_target(mount), scan->mounts_directory);
    KernelUser *user = add_user(scan, CLAIM__KIND__MOUNT, holder_id);
    user->own_path = holder_id != nullptr;
    VolumeUse *use = add_use(user, volume->mount->volume_id, is_read_only(mount));
    const char *sub_path = mount_source_match(&volume->source, mount);
    field_set(&use->sub_path, *sub_path ? sub_path + 1 : "");
    field_take(&use->path, holder_id ? xasprintf("%s/%s", scan->agent->mounts_directory, holder_id)
                                     : xstrdup(path));
}

static bool is_bind_of(const struct kernel_scan *scan, struct libmnt_fs *mount,
                       const char *volume_id)
{
    vector_each (const struct scanned_volume, volume, &scan->volumes)
        if (string_equal(volume->mount->volume_id, volume_id))
            return mount_source_match(&volume->source, mount);
    return false;
}

/* The table is in the order of mounting, so a mount that precedes the driver's is the host's own.
 */
static void scan_host_mount(struct kernel_scan *scan, struct libmnt_fs *mount)
{
    const char *target = mnt_fs_get_target(mount);
    bool is_new_group = add_peer_group(scan, mount);
    const Holder *holder = map_get(&scan->holder_binds, get_mount_key(mnt_fs_get_id(mount)).text);
    struct scanned_volume *volume = find_volume(scan, mount);
    if (volume) {
        cleanup_free char *key = get_mount_point_key(find_parent(scan->table, mount), mount);
        map_put(&scan->mount_points, key, scan);
        volume->is_entry_visited |= !volume->entry || volume->entry == mount;
    }
    cleanup_free char *task_id = get_child_name(target, scan->runs_directory);
    if (task_id) {
        KernelUser *task = add_user(scan, CLAIM__KIND__TASK, task_id);
        if (volume)
            add_use(task, volume->mount->volume_id, is_read_only(mount));
    } else if (holder && (volume ? is_bind_of(scan, mount, holder->claim->uses[0]->volume_id)
                                 : holder->ran)) {
        add_journaled_bind(scan, holder, mount);
    } else if (volume && !path_skip_prefix(target, scan->volumes_directory) &&
               (holder || path_skip_prefix(target, scan->mounts_directory) ||
                (is_new_group && volume->is_entry_visited))) {
        add_bind(scan, volume, holder ? holder->claim->uses[0]->path : target, mount);
    }
}

/* A task without volumes has no binds. Its directory exists from its start to its end. */
static int scan_tasks(struct kernel_scan *scan, struct error *err)
{
    cleanup_string_vector struct vector ids = {};
    if (scan->runs_directory && path_list_directory(scan->runs_directory, &ids) < 0)
        return error_errno(err, "list %s", scan->runs_directory);
    vector_each (const char, id, &ids) {
        const Holder *holder = agent_core_get_holder(scan->agent->core, id);
        bool is_running = map_get(&scan->users, id) || (holder && holder->ran);
        if (!is_running && orphan_task_probe(scan->runs_directory, id, &is_running, err) < 0)
            return -1;
        if (is_running)
            add_user(scan, CLAIM__KIND__TASK, id);
    }
    return 0;
}

/* In a command's namespace, a mount at the path of one of the host's is a copy only if the host's
 * mounts propagate to it. Otherwise it may be the command's own. */
static bool is_inherited_copy(const struct kernel_scan *scan, struct libmnt_table *table,
                              struct libmnt_fs *mount, bool is_command)
{
    struct libmnt_fs *parent = find_parent(table, mount);
    cleanup_free char *key = get_mount_point_key(parent, mount);
    return map_get(&scan->mount_points, key) &&
           (!is_command ||
            (parent &&
             strstr(string_or_default(mnt_fs_get_optional_fields(parent), ""), "master:")));
}

/* An untagged namespace with the host's root is not a holder, and a task's namespace belongs to the
 * task's holder. */
static int scan_namespace(void *context, pid_t, struct libmnt_table *table, struct error *)
{
    struct kernel_scan *scan = context;
    const char *command_id = nullptr;
    bool is_task = false;
    mount_table_each (entry, table) {
        command_id = namespace_tag_get_holder_id(entry, scan->tag_directory) ?: command_id;
        is_task |= !string_is_empty(mount_source_match(&scan->allocations, entry));
    }
    if (!command_id && (is_task || mount_source_is_root(&scan->host_root, table)))
        return 0;
    mount_table_each (mount, table) {
        vector_each (struct scanned_volume, volume, &scan->volumes) {
            const char *id = volume->mount->volume_id;
            if (!mount_source_match(&volume->source, mount) ||
                strstr(mnt_fs_get_target(mount), id) ||
                is_inherited_copy(scan, table, mount, command_id))
                continue;
            if (command_id)
                add_use(add_user(scan, CLAIM__KIND__COMMAND, command_id), id, is_read_only(mount));
            else if (!volume->has_container)
                add_use(add_user(scan, CLAIM__KIND__CONTAINER, nullptr), id, false);
            volume->has_container |= !command_id;
        }
    }
    return 0;
}

/* Leaves *ret at nullptr if `directory`/`name` does not exist. */
static int resolve_directory(const char *directory, const char *name, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    *ret = realpath(path, nullptr);
    return *ret || errno == ENOENT ? 0 : error_errno(err, "resolve %s", path);
}

static int open_scan(struct kernel_scan *scan, struct error *err)
{
    const struct agent *agent = scan->agent;
    cleanup_free char *allocations = nullptr;
    if (resolve_directory(agent->volumes_directory, "", &scan->volumes_directory, err) < 0 ||
        resolve_directory(agent->mounts_directory, "", &scan->mounts_directory, err) < 0 ||
        resolve_directory(agent->tag_directory, "", &scan->tag_directory, err) < 0 ||
        resolve_directory(agent->directory, TASK_RUNS_PATH, &scan->runs_directory, err) < 0 ||
        resolve_directory(agent->directory, "tasks/allocations", &allocations, err) < 0)
        return -1;
    scan->table = mount_table_read();
    if (!scan->table)
        return error_errno(err, "read the mount table");
    scan->host_root = mount_source_find(scan->table, "/");
    if (allocations)
        scan->allocations = mount_source_find(scan->table, allocations);
    return 0;
}

static int run_scan(struct kernel_scan *scan, struct error *err)
{
    cleanup_string_vector struct vector ids = {};
    if (open_scan(scan, err) < 0 || find_holder_binds(scan, err) < 0)
        return -1;
    if (path_list_directory(scan->agent->volumes_directory, &ids) < 0)
        return error_errno(err, "list %s", scan->agent->volumes_directory);
    vector_each (const char, id, &ids)
        if (scan_volume(scan, id, err) < 0)
            return -1;
    mount_table_each (mount, scan->table)
        scan_host_mount(scan, mount);
    if (scan_tasks(scan, err) < 0)
        return -1;
    return ids.count ? namespace_visit_other_mount_tables(scan_namespace, scan, err) : 0;
}

static void close_scan(struct kernel_scan *scan)
{
    vector_each (struct scanned_volume, volume, &scan->volumes) {
        free(volume->source.root);
        free(volume);
    }
    vector_done(&scan->volumes);
    map_done(&scan->mount_points);
    map_done(&scan->peer_groups);
    map_done(&scan->holder_binds);
    map_done(&scan->users);
    free(scan->volumes_directory);
    free(scan->mounts_directory);
    free(scan->runs_directory);
    free(scan->tag_directory);
    free(scan->host_root.root);
    free(scan->allocations.root);
    mnt_unref_table(scan->table);
    message_free(scan->state);
}

int kernel_scan_host(const struct agent *agent, KernelState **ret, struct error *err)
{
    [[gnu::cleanup(close_scan)]] struct kernel_scan scan = { .agent = agent,
                                                             .state = MESSAGE_NEW(kernel_state) };
    if (run_scan(&scan, err) < 0)
        return error_wrap(err, "cannot determine which volumes are in use on this host");
    *ret = TAKE(scan.state);
    return 0;
}
