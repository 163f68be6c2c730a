#include "check/test_volume.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/string_util.h"
#include "model/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static constexpr int DATA_BYTES = 256 * 1024;

struct check_volume check_volume_new(struct check_session *session, const Operation *operation,
                                     const char *suffix)
{
    struct check_volume volume = { session, .operation = message_copy(operation) };
    field_take(&volume.operation->name, xasprintf("%s%s", operation->name, suffix));
    volume.directory = xasprintf("%s/%s", session->config->directory, volume.operation->name);
    volume.target_path = xasprintf("%s/target", volume.directory);
    if (session->report->node->features->stage)
        volume.staging_path = xasprintf("%s/staging", volume.directory);
    return volume;
}

bool check_volume_create(struct check_volume *volume, const char *step_name)
{
    struct check_session *session = volume->session;
    Operation *operation = volume->operation;
    if (session->interrupted)
        return false;
    if (!check_call_controller(session, step_name, STEP__CREATE, operation)) {
        if (check_last_call_may_have_acted(session) && !*operation->handle)
            repeated_add(session->report, leftovers,
                         xasprintf("perhaps a volume named %s", operation->name));
        return false;
    }
    const Disk *disk = session->result->disks[0];
    if (*operation->handle && !string_equal(operation->handle, disk->handle)) {
        repeated_add(session->report, leftovers, xasprintf("volume %s", disk->handle));
        return check_record_step(session, "compare ids", 0, "one name made two volumes");
    }
    field_set(&operation->handle, disk->handle);
    repeated_set(operation, context, disk, context);
    volume->bytes = disk->bytes ? disk->bytes : operation->bytes;
    return true;
}

bool check_volume_call_node(struct check_volume *volume, const char *step_name, enum csi_rpc rpc)
{
    struct csi_node_call call = { rpc, volume->staging_path, volume->target_path, 0 };
    return check_call_node(volume->session, step_name, volume->operation, call);
}

static bool attach_volume(struct check_volume *volume)
{
    struct check_session *session = volume->session;
    bool passed = check_call_controller(session, "attach", STEP__ATTACH, volume->operation);
    volume->attached = check_last_call_may_have_acted(session);
    repeated_set(volume->operation, publish_context, session->result, publish_context);
    return passed;
}

static bool is_mount_point(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool check_volume_mount(struct check_volume *volume)
{
    struct check_session *session = volume->session;
    struct error err;
    if (file_make_directories(string_or_default(volume->staging_path, volume->directory), 0755,
                              &err) < 0)
        return check_record_step(session, "create directories", 0, err.text);
    if (session->interrupted ||
        (session->report->controller->features->attach && !attach_volume(volume)))
        return false;
    volume->staged = volume->staging_path != nullptr;
    if (volume->staged && !check_volume_call_node(volume, "stage", CSI_STAGE))
        return false;
    volume->published = true;
    if (!check_volume_call_node(volume, "publish", CSI_PUBLISH))
        return false;
    return is_mount_point(volume->target_path) ||
           check_record_step(
               session, "find the mount", 0,
               "the target is not a mount point; a driver in a container needs the directory at "
               "the same path, with shared propagation");
}

static bool tear_down_volume(struct check_volume *volume)
{
    if (volume->published && !check_volume_call_node(volume, "unpublish", CSI_UNPUBLISH))
        return false;
    if (volume->published && is_mount_point(volume->target_path))
        return check_record_step(volume->session, "verify the unmount", 0,
                                 "the target is still mounted");
    volume->published = false;
    if (volume->staged && !check_volume_call_node(volume, "unstage", CSI_UNSTAGE))
        return false;
    volume->staged = false;
    /* This drops the copies of the mounts that other namespaces inherited. */
    remove(volume->target_path);
    if (volume->staging_path)
        rmdir(volume->staging_path);
    rmdir(volume->directory);
    if (volume->attached &&
        !check_call_controller(volume->session, "detach", STEP__DETACH, volume->operation))
        return false;
    volume->attached = false;
    return true;
}

bool check_volume_unmount(struct check_volume *volume)
{
    volume->teardown_failed = volume->teardown_failed || !tear_down_volume(volume);
    return !volume->teardown_failed;
}

void check_volume_done(struct check_volume *volume)
{
    Operation *operation = volume->operation;
    if (*operation->handle &&
        !(check_volume_unmount(volume) &&
          check_call_controller(volume->session, "delete", STEP__DELETE, operation)))
        repeated_add(
            volume->session->report, leftovers,
            volume->published || volume->staged
                ? xasprintf("volume %s, mounted under %s", operation->handle, volume->directory)
                : xasprintf("volume %s%s", operation->handle,
                            volume->attached ? ", attached" : ""));
    message_free(operation);
    free(volume->directory);
    free(volume->staging_path);
    free(volume->target_path);
}

static int open_data(const struct check_volume *volume, int flags)
{
    if (volume->operation->capabilities[0]->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE)
        return open(volume->target_path, (flags & O_ACCMODE) | O_CLOEXEC);
    cleanup_free char *path = xasprintf("%s/berth-check", volume->target_path);
    return open(path, flags | O_CLOEXEC, 0600);
}

static uint64_t *make_data(uint64_t seed)
{
    struct random random = { { seed, ~seed } };
    uint64_t *data = xmalloc(DATA_BYTES);
    for (size_t i = 0; i < DATA_BYTES / sizeof *data; i++)
        data[i] = random_get_u64(&random);
    return data;
}

bool check_volume_write_data(struct check_volume *volume, uint64_t seed)
{
    cleanup_free uint64_t *data = make_data(seed);
    uint64_t start_us = clock_get_uptime_us();
    /* O_EXCL, so that no data is overwritten if the driver publishes an existing directory. */
    cleanup_close int fd = open_data(volume, O_WRONLY | O_CREAT | O_EXCL);
    bool passed = fd >= 0 && file_write_fd(fd, data, DATA_BYTES) == 0 && fsync(fd) == 0;
    return check_record_step(volume->session, "write data", clock_get_uptime_us() - start_us,
                             passed ? nullptr : strerror(errno));
}

bool check_volume_verify_data(struct check_volume *volume, uint64_t seed)
{
    cleanup_free uint64_t *expected = make_data(seed);
    cleanup_free char *actual = xmalloc(DATA_BYTES);
    uint64_t start_us = clock_get_uptime_us();
    cleanup_close int fd = open_data(volume, O_RDONLY);
    ssize_t count = fd < 0 ? -1 : read(fd, actual, DATA_BYTES);
    const char *error = count < 0 ? strerror(errno) : nullptr;
    if (!error && (count != DATA_BYTES || memcmp(actual, expected, DATA_BYTES) != 0))
        error = "it differs from what was written";
    return check_record_step(volume->session, "read data back", clock_get_uptime_us() - start_us,
                             error);
}
