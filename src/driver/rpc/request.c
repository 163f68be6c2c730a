#include "driver/rpc/request.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "model/message.h"

#define TOKEN_PREFIX "after:"
/* Orchestrators add parameters with this prefix as metadata. They are ignored. */
#define LABEL_PREFIX "csi.storage.k8s.io/"

static constexpr size_t NAME_MAX_BYTES = 512;

int request_require_field(const char *value, const char *field, struct error *err)
{
    return string_is_empty(value) ? error_set(err, ERROR_INVALID, "%s is missing", field) : 0;
}

int request_require_path(const char *path, const char *field, struct error *err)
{
    if (request_require_field(path, field, err) < 0)
        return -1;
    return path[0] == '/' ? 0 : error_set(err, ERROR_INVALID, "%s must be absolute", field);
}

int request_parse_capability(const Csi__VolumeCapability *capability, struct request_access *ret,
                             struct error *err)
{
    if (!capability || !capability->access_mode || !capability->block == !capability->mount)
        return error_set(err, ERROR_INVALID,
                         "a volume capability needs an access mode and one of block and mount");
    AccessMode mode = capability->access_mode->mode;
    bool is_reader =
        mode == ACCESS_MODE__SINGLE_NODE_READER_ONLY || mode == ACCESS_MODE__MULTI_NODE_READER_ONLY;
    bool is_single_writer = mode == ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER;
    if (!is_reader && !is_single_writer && mode != ACCESS_MODE__SINGLE_NODE_WRITER &&
        mode != ACCESS_MODE__SINGLE_NODE_MULTI_WRITER)
        return error_set(err, ERROR_INVALID,
                         "an image has one writing host, or any number of reading ones; choose a "
                         "single-node access mode or multi-node-reader-only");
    const Csi__VolumeCapability__MountVolume *mount = capability->mount;
    *ret = (struct request_access){ .is_raw = !mount,
                                    .is_read_only = is_reader,
                                    .is_single_writer = is_single_writer,
                                    .fs_type = "" };
    if (!mount)
        return 0;
    ret->fs_type = mount->fs_type;
    ret->flags = (struct mount_flags){ REPEATED(mount, mount_flags) };
    ret->is_read_only |= mount_flags_are_read_only(ret->flags);
    return filesystem_find(mount->fs_type, err) ? 0 : -1;
}

static int set_string_parameter(const Pair *parameter, size_t limit_bytes, char **field,
                                struct error *err)
{
    if (strlen(parameter->value) > limit_bytes)
        return error_set(err, ERROR_INVALID, "%s has %zu bytes, and the limit is %zu",
                         parameter->key, strlen(parameter->value), limit_bytes);
    field_set(field, parameter->value);
    return 0;
}

static int apply_parameter(const Pair *parameter, PoolVolume *record, struct error *err)
{
    if (string_equal(parameter->key, NAME_PARAMETER))
        return set_string_parameter(parameter, NAME_MAX_BYTES, &record->name, err);
    if (string_equal(parameter->key, SPEC_PARAMETER))
        return set_string_parameter(parameter, SPEC_PARAMETER_MAX_BYTES, &record->spec, err);
    bool is_enabled = string_equal(parameter->value, "true");
    if (string_equal(parameter->key, "direct_io"))
        record->buffered = !is_enabled;
    else if (string_equal(parameter->key, "preallocate"))
        record->preallocate = is_enabled;
    else
        return error_set(err, ERROR_INVALID,
                         "unknown parameter \"%.128s\"; there are direct_io and preallocate",
                         parameter->key);
    if (!is_enabled && !string_equal(parameter->value, "false"))
        return error_set(err, ERROR_INVALID, "%s must be true or false", parameter->key);
    return 0;
}

int request_apply_parameters(size_t count, Pair *const *parameters, PoolVolume *record,
                             struct error *err)
{
    pointers_each (const Pair, parameter, parameters, count)
        if (!string_skip_prefix(parameter->key, LABEL_PREFIX) &&
            apply_parameter(parameter, record, err) < 0)
            return -1;
    return 0;
}

int request_reject_parameters(size_t count, Pair *const *parameters, struct error *err)
{
    pointers_each (const Pair, parameter, parameters, count)
        if (!string_skip_prefix(parameter->key, LABEL_PREFIX))
            return error_set(err, ERROR_INVALID,
                             "unknown parameter \"%.128s\"; snapshots take none", parameter->key);
    return 0;
}

int request_choose_size(const Csi__CapacityRange *range, int64_t default_bytes,
                        int64_t minimum_bytes, int64_t *ret_bytes, struct error *err)
{
    int64_t required = range ? range->required_bytes : 0;
    int64_t limit = range && range->limit_bytes ? range->limit_bytes : INT64_MAX;
    if (required < 0 || limit < required)
        return error_set(err, ERROR_INVALID, "the capacity range is negative or empty");
    int64_t largest = limit - limit % SECTOR_BYTES;
    int64_t bytes = required ? required : default_bytes < largest ? default_bytes : largest;
    if (bytes < minimum_bytes)
        bytes = minimum_bytes;
    if (bytes > largest || bytes == 0)
        return error_set(err, ERROR_TOO_LARGE,
                         "this volume needs at least %s, in whole sectors of %d bytes, and its "
                         "limit is %s; raise the limit",
                         size_format(bytes).text, SECTOR_BYTES, size_format(limit).text);
    *ret_bytes = bytes + (SECTOR_BYTES - bytes % SECTOR_BYTES) % SECTOR_BYTES;
    return 0;
}

int request_parse_page(int32_t max_entries, const char *token, struct request_page *ret,
                       struct error *err)
{
    if (max_entries < 0)
        return error_set(err, ERROR_INVALID, "max_entries is negative");
    *ret = (struct request_page){ .last_id = *token ? string_skip_prefix(token, TOKEN_PREFIX) : "",
                                  .remaining_count = max_entries ? max_entries : INT64_MAX };
    if (!ret->last_id)
        return error_set(err, ERROR_UNAVAILABLE, "unknown starting_token; list from the start");
    return 0;
}

bool request_add_page_entry(struct request_page *page, const char *id, char **next_token)
{
    if (page->remaining_count-- > 0) {
        page->last_id = id;
        return true;
    }
    field_take(next_token, xasprintf(TOKEN_PREFIX "%s", page->last_id));
    return false;
}
