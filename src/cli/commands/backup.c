#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

#include <errno.h>
#include <sys/stat.h>

static int run_backup(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->arguments[0];
    bool is_stdout = string_equal(path, "-");
    struct stat status;
    if (is_stdout && isatty(STDOUT_FILENO))
        return error_set(err, ERROR_INVALID, "a backup is binary; name a file, or use a pipe");
    /* file_write replaces `path` by rename, which must not replace a device or a symlink. */
    bool exists = !is_stdout && lstat(path, &status) == 0;
    if (!is_stdout && !exists && errno != ENOENT)
        return error_errno(err, "write %s", path);
    if (exists && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID,
                         "%s is not a regular file; name one, or - for standard output", path);

    cleanup_response struct client_response response = {};
    if (client_call(&(struct client_request){ .path = "/v1/backup" }, &response, err) < 0)
        return -1;
    if (is_stdout) {
        fwrite(response.body, 1, response.size, stdout);
        return 0;
    }
    if (file_write(path, response.body, response.size, 0600, err) < 0)
        return -1;
    if (invocation->json)
        printf("{\"bytes\": %zu}\n", response.size);
    else
        output_print_line(
            "backup written to %s (%s); restoring it also requires the server's key file", path,
            size_format((int64_t)response.size).text);
    return 0;
}

static int run_key_rotate(const struct invocation *invocation, struct error *err)
{
    return change_submit(
        invocation, (struct client_request){ .method = "POST", .path = "/v1/key/rotate" }, err);
}

const struct verb backup_verbs[] = {
    {
        .name = "key rotate",
        .summary = "Encrypt the store under a new key",
        .examples = "berth key rotate",
        .waits = true,
        .run = run_key_rotate,
    },
    {
        .name = "backup",
        .arguments = "FILE",
        .summary = "Back up berth's records while it is running",
        .details = "The backup is consistent, and encrypted with the server's key file, which you "
                   "must keep as well. It contains no volume data; use snapshots for that. "
                   "A FILE of - is standard output.",
        .examples = "berth backup /srv/berth.backup",
        .run = run_backup,
    },
    {},
};
