#include "driver/pool/id_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/mount_table.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

/* What an operator writes to the file to accept the pool at the path, or a new one. */
#define ACCEPT_ANY_POOL "any"

static constexpr size_t ID_FILE_MAX_BYTES = PATH_MAX + 64;

int pool_id_file_report_absence(const struct driver_config *config, const char *reason,
                                struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE,
                     "the pool %s is not there: %s; mount its drive, or, to give that pool up and "
                     "use this directory as it is, run: echo " ACCEPT_ANY_POOL " > %s",
                     config->pool, reason, config->id_path);
}

/* Resolves the longest prefix of `path` that exists. The caller frees the result. */
static char *resolve_path_prefix(const char *path)
{
    char *resolved = realpath(path, nullptr);
    if (resolved || string_equal(path, ".") || string_equal(path, "/"))
        return resolved ?: xstrdup(path);
    cleanup_free char *parent = xstrdup(path);
    cleanup_free char *name = xstrdup(path);
    cleanup_free char *prefix = resolve_path_prefix(dirname(parent));
    return xasprintf("%s/%s", string_equal(prefix, "/") ? "" : prefix, basename(name));
}

static bool is_unmounted(const char *mount_point)
{
    struct statx status;
    return statx(AT_FDCWD, mount_point, 0, STATX_TYPE, &status) < 0 ||
           !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int check_fstab(const struct driver_config *config, struct error *err)
{
    cleanup_mount_table struct libmnt_table *table = mnt_new_table();
    int status = mnt_table_parse_file(table, "/etc/fstab");
    if (status < 0 && status != -ENOENT)
        return error_set(err, ERROR_SYSTEM, "read /etc/fstab: %s", strerror(-status));
    cleanup_free char *pool_path = resolve_path_prefix(config->pool);
    mount_table_each (entry, table) {
        const char *target = string_or_default(mnt_fs_get_target(entry), "");
        cleanup_free char *mount_point = *target == '/' ? resolve_path_prefix(target) : nullptr;
        if (!mount_point || string_equal(mount_point, "/") ||
            !path_skip_prefix(pool_path, mount_point) || !is_unmounted(mount_point))
            continue;
        cleanup_free char *reason = xasprintf("%s is in /etc/fstab and is not mounted", target);
        return pool_id_file_report_absence(config, reason, err);
    }
    return 0;
}

/* With no id file: on a first start, or on the first one after an upgrade. */
static int check_other_evidence(const struct driver_config *config, struct error *err)
{
    struct stat status;
    if (check_fstab(config, err) < 0)
        return -1;
    if (lstat(config->pool, &status) == 0 && stat(config->pool, &status) < 0)
        return pool_id_file_report_absence(config, "its symbolic link has no target", err);
    cleanup_free char *format_path = xasprintf("%s/format", config->pool);
    if (config->has_run_before && stat(format_path, &status) < 0 && errno == ENOENT)
        return pool_id_file_report_absence(
            config, "berth has run here before, and the directory holds no pool", err);
    return 0;
}

static int make_parent_directory(const char *path, struct error *err)
{
    cleanup_free char *copy = xstrdup(path);
    const char *directory = dirname(copy);
    return file_make_directories(directory, 0755, err) < 0 ? -1 : file_sync_parent(directory, err);
}

int pool_id_file_get_expected_id(const struct driver_config *config, char ret_id[ID_SIZE],
                                 struct error *err)
{
    cleanup_free char *text = nullptr;
    ret_id[0] = '\0';
    if (file_read(config->id_path, ID_FILE_MAX_BYTES, &text, nullptr, err) < 0) {
        if (err->code != ERROR_NOT_FOUND || make_parent_directory(config->id_path, err) < 0)
            return -1;
        return check_other_evidence(config, err);
    }
    if (string_skip_prefix(text, ACCEPT_ANY_POOL) || sscanf(text, "%20[0-9a-f]", ret_id) == 1)
        return 0;
    return pool_id_file_report_absence(config, "the file with its id is damaged", err);
}

int pool_id_file_save(const struct driver_config *config, const struct pool *pool,
                      struct error *err)
{
    cleanup_free char *text = xasprintf("%s %s\n", pool->id, pool->path);
    return file_write(config->id_path, text, strlen(text), 0644, err);
}

char *pool_id_file_read_pool_path(const char *id_path)
{
    cleanup_free char *text = nullptr;
    if (file_read(id_path, ID_FILE_MAX_BYTES, &text, nullptr, &(struct error){}) < 0)
        return nullptr;
    const char *separator = strchr(text, ' ');
    return separator ? xstrndup(separator + 1, strcspn(separator + 1, "\n")) : nullptr;
}
