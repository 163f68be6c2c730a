/* Parses the request fields that several RPCs share. An invalid one fails with ERROR_INVALID. */
#pragma once
#include "driver/system/filesystem.h"
#include "model/local_driver.h"
#include "proto/csi.pb-c.h"
#include "proto/pool.pb-c.h"

[[nodiscard]] int request_require_field(const char *value, const char *field, struct error *err);
[[nodiscard]] int request_require_path(const char *path, const char *field, struct error *err);

/* A parsed VolumeCapability. It borrows from the request. */
struct request_access {
    bool is_raw, is_read_only;
    bool is_single_writer; /* at most one target at a time */
    const char *fs_type;   /* empty: any */
    struct mount_flags flags;
};

/* Fails if `capability` is nullptr. */
[[nodiscard]] int request_parse_capability(const Csi__VolumeCapability *capability,
                                           struct request_access *ret, struct error *err);

/* Applies a volume's parameters to its record. */
[[nodiscard]] int request_apply_parameters(size_t count, Pair *const *parameters,
                                           PoolVolume *record, struct error *err);
/* For the RPCs that accept no parameters. */
[[nodiscard]] int request_reject_parameters(size_t count, Pair *const *parameters,
                                            struct error *err);

/* Chooses a size in `range`, which may be nullptr: `default_bytes` if it requires none, and at
 * least `minimum_bytes`. Fails with ERROR_TOO_LARGE if that exceeds the range's limit. */
[[nodiscard]] int request_choose_size(const Csi__CapacityRange *range, int64_t default_bytes,
                                      int64_t minimum_bytes, int64_t *ret_bytes, struct error *err);

/* One page of a listing, in the order of ids. */
struct request_page {
    const char *last_id;
    int64_t remaining_count;
};

/* Fails with ERROR_UNAVAILABLE if this driver did not issue `token`. */
[[nodiscard]] int request_parse_page(int32_t max_entries, const char *token,
                                     struct request_page *ret, struct error *err);
/* Counts the entry `id`, or sets `*next_token` and returns false if `page` is full. `page`
 * borrows `id`. */
bool request_add_page_entry(struct request_page *page, const char *id, char **next_token);
