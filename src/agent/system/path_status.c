#include "agent/system/path_status.h"

#include "base/string_util.h"
#include "base/string_vector.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static constexpr size_t DEFERRED_CLOSES_MAX = 4096;

int path_get_status(int directory_fd, const char *path, struct path_status *ret)
{
    struct statx status;
    int flags =
        AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT | (directory_fd == AT_FDCWD ? 0 : AT_EMPTY_PATH);
    if (statx(directory_fd, path, flags, STATX_TYPE | STATX_INO | STATX_SIZE | STATX_MNT_ID,
              &status) < 0)
        return -1;
    *ret = (struct path_status){
        .is_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
        .mode = status.stx_mode,
        .device = S_ISBLK(status.stx_mode) ? makedev(status.stx_rdev_major, status.stx_rdev_minor)
                                           : makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .size = status.stx_size,
        .mount_id = status.stx_mnt_id,
    };
    return 0;
}

/* A removed directory's block is freed when its last descriptor is closed, which takes milliseconds
 * on a file system mounted with `discard`. A background thread closes these descriptors. */
static struct {
    pthread_mutex_t mutex;
    int fds[DEFERRED_CLOSES_MAX];
    size_t count;
    bool is_draining;
} close_queue = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static void *drain_close_queue(void *)
{
    pthread_mutex_lock(&close_queue.mutex);
    while (close_queue.count > 0) {
        int fd = close_queue.fds[--close_queue.count];
        pthread_mutex_unlock(&close_queue.mutex);
        close(fd);
        pthread_mutex_lock(&close_queue.mutex);
    }
    close_queue.is_draining = false;
    pthread_mutex_unlock(&close_queue.mutex);
    return nullptr;
}

static bool defer_close(int fd)
{
    pthread_t thread;
    pthread_mutex_lock(&close_queue.mutex);
    if (!close_queue.is_draining &&
        pthread_create(&thread, nullptr, drain_close_queue, nullptr) == 0) {
        pthread_detach(thread);
        close_queue.is_draining = true;
    }
    bool is_queued = close_queue.is_draining && close_queue.count < DEFERRED_CLOSES_MAX;
    if (is_queued)
        close_queue.fds[close_queue.count++] = fd;
    pthread_mutex_unlock(&close_queue.mutex);
    return is_queued;
}

static int remove_directory(const char *path)
{
    int fd = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int status = rmdir(path), saved_errno = errno;
    if (fd >= 0 && (status < 0 || !defer_close(fd)))
        close(fd);
    errno = saved_errno;
    return status;
}

int path_remove_if_empty(const char *path)
{
    if (remove_directory(path) == 0 || errno == ENOENT)
        return 0;
    struct stat status;
    if (errno != ENOTDIR || lstat(path, &status) < 0)
        return -1;
    if (S_ISREG(status.st_mode) && status.st_size > 0) {
        errno = ENOTEMPTY;
        return -1;
    }
    return unlink(path);
}

int path_list_directory(const char *path, struct vector *names)
{
    DIR *directory = opendir(path);
    if (!directory)
        return -1;
    for (const struct dirent *entry; (errno = 0, entry = readdir(directory));)
        if (!string_equal(entry->d_name, ".") && !string_equal(entry->d_name, ".."))
            string_vector_append(names, entry->d_name);
    int saved_errno = errno;
    closedir(directory);
    errno = saved_errno;
    return saved_errno ? -1 : 0;
}
