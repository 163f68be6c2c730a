#include "shim/program/launch.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "shim/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

static int join_cgroup(const char *cgroup, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/cgroup.procs", cgroup);
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, "0", 1) < 0)
        return error_errno(err, "join the cgroup %s", cgroup);
    return 0;
}

/* A device is bound over a file. */
static int create_mount_target(const char *target, bool is_directory, struct error *err)
{
    if (is_directory)
        return file_make_directories(target, 0755, err);
    cleanup_free char *parent = xasprintf("%.*s.", (int)(basename(target) - target), target);
    if (file_make_directories(parent, 0755, err) < 0)
        return -1;
    if (mknod(target, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_errno(err, "create %s", target);
    return 0;
}

static int bind_mount_path(bool read_only, const char *source, const char *target,
                           struct error *err)
{
    struct stat status;
    cleanup_close int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || fstat(tree, &status) < 0)
        return error_errno(err, "open %s", source);
    if (create_mount_target(target, S_ISDIR(status.st_mode), err) < 0)
        return -1;
    struct mount_attr attributes = { .attr_set = read_only ? MOUNT_ATTR_RDONLY : 0,
                                     .propagation = MS_PRIVATE };
    if (mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0 ||
        move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0)
        return error_errno(err, "mount at %s", target);
    return 0;
}

/* The namespace is a slave, so that unmounts on the host propagate to its copies of other
 * volumes. */
static int bind_mount_all(char **binds, char **end, struct error *err)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0)
        return error_errno(err, "make a mount namespace");
    for (; binds < end; binds += 3)
        if (bind_mount_path(string_equal(binds[0], "ro"), binds[1], binds[2], err) < 0)
            return -1;
    return 0;
}

static bool parse_id(const char *text, id_t *ret)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *ret = (id_t)number;
    return end != text && !*end && number < (id_t)-1;
}

static int find_group(const char *name, gid_t *ret, struct error *err)
{
    const struct group *group = getgrnam(name);
    if (group)
        *ret = group->gr_gid;
    else if (!parse_id(name, ret))
        return error_set(err, ERROR_NOT_FOUND, "this host has no group \"%s\"", name);
    return 0;
}

static int switch_user(char *group, struct error *err)
{
    const char *user = strsep(&group, ":");
    uid_t uid;
    bool numeric = parse_id(user, &uid);
    errno = 0;
    const struct passwd *account = numeric ? getpwuid(uid) : getpwnam(user);
    if (!account && (errno == EIO || errno_is_resource_shortage(errno)))
        return error_errno(err, "look up the user %s", user);
    if (!account && !numeric)
        return error_set(err, ERROR_NOT_FOUND, "this host has no user \"%s\"", user);
    gid_t gid = uid;
    if (account) {
        uid = account->pw_uid;
        gid = account->pw_gid;
        setenv("HOME", account->pw_dir, false);
        setenv("USER", account->pw_name, false);
    }
    cleanup_free char *name = account ? xstrdup(account->pw_name) : nullptr;
    if (group && find_group(group, &gid, err) < 0)
        return -1;
    if ((name ? initgroups(name, gid) : setgroups(0, nullptr)) < 0 || setgid(gid) < 0 ||
        setuid(uid) < 0)
        return error_errno(err, "become the user %s", user);
    return 0;
}

/* A later variable replaces an earlier one of its name. */
static void unwrap_environment(void)
{
    char **wrapped = TAKE(environ);
    for (; *wrapped; wrapped++)
        putenv(*wrapped + strlen(SHIM_ENVIRONMENT_PREFIX));
}

int launch_program(char **arguments, struct error *err)
{
    char **binds = arguments + SHIM_BINDS, **binds_end = binds;
    while (!string_equal(*binds_end, "--"))
        binds_end += 3;
    unwrap_environment();

    if (*arguments[SHIM_CGROUP] && join_cgroup(arguments[SHIM_CGROUP], err) < 0)
        return -1;
    if (binds < binds_end && bind_mount_all(binds, binds_end, err) < 0)
        return -1;
    if (chdir(arguments[SHIM_WORKING_DIRECTORY]) < 0)
        return error_errno(err, "enter %s", arguments[SHIM_WORKING_DIRECTORY]);
    if (*arguments[SHIM_USER] && switch_user(arguments[SHIM_USER], err) < 0)
        return -1;

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    char **argv = binds_end + 1;
    execvp(argv[0], argv);
    return error_errno(err, "run %s", argv[0]);
}
