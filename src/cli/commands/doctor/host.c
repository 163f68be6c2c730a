#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/mount_table.h"
#include "base/units.h"
#include "cli/commands/doctor/doctor.h"
#include "driver/pool/id_file.h"
#include "driver/pool/space.h"
#include "pki/certificate.h"

#include <errno.h>
#include <glob.h>
#include <openssl/x509.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

static constexpr int64_t LOW_SPACE_BYTES = 256 << 20;
static constexpr int RENEWAL_OVERDUE_DAYS = 30;
static constexpr size_t CERTIFICATE_MAX_BYTES = 65536;

static bool is_on_path(const char *program)
{
    cleanup_free char *directories = xstrdup(string_or_default(getenv("PATH"), ""));
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        cleanup_free char *path = xasprintf("%s/%s", directory, program);
        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static void check_tools(struct doctor_report *report)
{
    static const struct {
        const char *program, *package, *use;
    } tools[] = {
        { "mkfs.xfs", "xfsprogs", "the built-in driver's default file system" },
        { "mkfs.ext4", "e2fsprogs", "the built-in driver's ext4 volumes" },
        { "mkfs.btrfs", "btrfs-progs", "the built-in driver's btrfs volumes" },
        { "tar", "tar", "moving a job's ephemeral disk" },
    };
    cleanup_free char *found = nullptr;
    for (size_t i = 0; i < ARRAY_SIZE(tools); i++) {
        cleanup_free char *fix = xasprintf("apt-get install %s", tools[i].package);
        if (is_on_path(tools[i].program))
            string_append(&found, ", ", "%s", tools[i].program);
        else
            doctor_report_warning(report, "tools", fix,
                                  "%s is not on the PATH; it is needed for %s", tools[i].program,
                                  tools[i].use);
    }
    if (found)
        doctor_report_ok(report, "tools", "%s", found);
}

static void check_kernel(struct doctor_report *report)
{
    /* A kernel that has mount_setattr rejects these arguments without side effects. */
    if (mount_setattr(-1, nullptr, 0, nullptr, 0) < 0 && errno == ENOSYS)
        doctor_report_problem(report, "kernel", "use Linux 5.12 or later",
                              "mount_setattr is missing, so volumes cannot be given to holders");
    else if (access("/dev/loop-control", F_OK) < 0)
        doctor_report_warning(report, "kernel", "modprobe loop",
                              "there are no loop devices, which the built-in driver needs");
    else
        doctor_report_ok(report, "kernel", "has the mount calls and loop devices");
}

static void check_space(struct doctor_report *report)
{
    struct statvfs status;
    if (statvfs(report->data_dir, &status) < 0) {
        doctor_report_warning(report, "space",
                              "if a daemon runs here, name its data directory with --data-dir",
                              "%s: %s", report->data_dir, strerror(errno));
        return;
    }
    int64_t free_bytes = (int64_t)(status.f_bavail * status.f_frsize);
    if (free_bytes < LOW_SPACE_BYTES)
        doctor_report_problem(
            report, "space",
            "free some, or berth's records and the built-in driver's volumes cannot be written",
            "only %s is free in %s", size_format(free_bytes).text, report->data_dir);
    else if (status.f_files && !status.f_favail)
        doctor_report_problem(report, "space",
                              "remove some files, or no volume can be created or mounted",
                              "no inodes are free in %s", report->data_dir);
    else
        doctor_report_ok(report, "space", "%s is free in %s", size_format(free_bytes).text,
                         report->data_dir);
}

static void check_pool(struct doctor_report *report, const char *id_path)
{
    cleanup_free char *path = pool_id_file_read_pool_path(id_path);
    struct space_usage usage;
    struct error err;
    if (!path)
        return;
    if (space_measure_usage(path, &usage, &err) < 0) {
        cleanup_free char *fix = xasprintf("run berth doctor as root with the pool's drive "
                                           "mounted; if the pool is no longer used, remove %s",
                                           id_path);
        doctor_report_warning(report, "pool", fix, "%s", err.text);
    } else if (usage.unbacked_bytes > usage.free_bytes) {
        doctor_report_warning(
            report, "pool",
            "add space, and reserve each volume with mutable_parameters { preallocate = \"true\" }",
            "%s is overcommitted: thin volumes (%zu) can take %s more, and %s is free", path,
            usage.unbacked_volume_count, size_format(usage.unbacked_bytes).text,
            size_format(usage.free_bytes).text);
    } else {
        doctor_report_ok(report, "pool", "%s has space for all of its volumes", path);
    }
}

static void check_pools(struct doctor_report *report)
{
    cleanup_free char *id_path = xasprintf("%s/pool.id", report->data_dir);
    check_pool(report, id_path);
    glob_t id_paths = {};
    glob(DRIVER_STATE_DIRECTORY "/*.id", 0, nullptr, &id_paths);
    for (size_t index = 0; index < id_paths.gl_pathc; index++)
        check_pool(report, id_paths.gl_pathv[index]);
    globfree(&id_paths);
}

static void check_propagation(struct doctor_report *report)
{
    cleanup_mount_table struct libmnt_table *table = mount_table_read();
    struct libmnt_fs *mount =
        table ? mnt_table_find_mountpoint(table, report->data_dir, MNT_ITER_BACKWARD) : nullptr;
    unsigned long flags = 0;
    if (!mount || mnt_fs_get_propagation(mount, &flags) < 0) {
        doctor_report_warning(report, "propagation", "mount /proc",
                              "the mount table cannot be read");
        return;
    }
    cleanup_free char *fix = xasprintf("mount --make-rshared %s", mnt_fs_get_target(mount));
    if (flags & MS_SHARED)
        doctor_report_ok(report, "propagation", "mounts under %s are shared", report->data_dir);
    else
        doctor_report_warning(report, "propagation", fix,
                              "mounts under %s will not propagate to or from containers",
                              report->data_dir);
}

static void check_certificate(struct doctor_report *report)
{
    static const char rejoin_fix[] =
        "start the agent with a new --token, from berth token create --role node";
    cleanup_free char *path = xasprintf("%s/agent/host.crt", report->data_dir);
    cleanup_free char *text = nullptr;
    struct error err;
    if (file_read(path, CERTIFICATE_MAX_BYTES, &text, nullptr, &err) < 0) {
        if (err.code != ERROR_NOT_FOUND)
            doctor_report_warning(report, "certificate", "run berth doctor as root", "%s",
                                  err.text);
        return;
    }
    X509 *certificate = certificate_from_pem(text);
    if (!certificate || certificate_expires_within(certificate, 0))
        doctor_report_problem(report, "certificate", rejoin_fix, "%s %s", path,
                              certificate ? "has expired" : "is damaged");
    else if (certificate_expires_within(certificate, RENEWAL_OVERDUE_DAYS))
        doctor_report_warning(report, "certificate",
                              "let the agent reach a server, which renews the certificate",
                              "%s expires within %d days", path, RENEWAL_OVERDUE_DAYS);
    else
        doctor_report_ok(report, "certificate", "this host's is valid");
    X509_free(certificate);
}

void doctor_check_host(struct doctor_report *report)
{
    check_tools(report);
    check_kernel(report);
    check_space(report);
    check_pools(report);
    check_propagation(report);
    check_certificate(report);
}

void doctor_check_mounts(struct doctor_report *report, const struct map *attached)
{
    cleanup_mount_table struct libmnt_table *table = mount_table_read();
    if (!table) {
        doctor_report_warning(report, "mounts", "mount /proc", "the mount table cannot be read");
        return;
    }
    cleanup_free char *directory = xasprintf("%s/agent/volumes/", report->data_dir);
    bool found = false;
    mount_table_each (mount, table) {
        const char *path = mnt_fs_get_target(mount);
        const char *rest = string_skip_prefix(path, directory);
        cleanup_free char *id = rest ? xstrndup(rest, strcspn(rest, "/")) : nullptr;
        if (!id || map_get(attached, id))
            continue;
        doctor_report_warning(report, "mounts",
                              "if it stays, stop what uses it (fuser -vm PATH) and umount it",
                              "%s belongs to no volume that is attached to this host", path);
        found = true;
    }
    if (!found)
        doctor_report_ok(report, "mounts", "none is left over");
}
