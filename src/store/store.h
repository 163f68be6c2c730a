/* The interface of durable record storage with leader election. Loop thread only. No callback
 * runs inside the call that registered it, or after store_close. */
#pragma once
#include "base/error.h"
#include "base/list.h"

#include <stdint.h>

/* One allocation, released with free(). */
struct record {
    struct link link;
    const char *key;
    bool is_erased;
    size_t size;
    uint8_t data[];
};

/* Copies `key`, and `data` unless it is nullptr. */
struct record *record_new(const char *key, const void *data, size_t size);
/* The same in memory from `allocate`, which free() and records_done may not be able to release. */
struct record *record_allocate(void *(*allocate)(size_t), const char *key, const void *data,
                               size_t size);
struct record *record_pack(const char *key, const void *message);
struct record *record_copy(const struct record *record);
/* Frees each record and leaves the list empty. */
void records_done(struct list *records);
/* Moves the records of `copied` to `records`. `copied` is a by-value copy of a list that was
 * then zeroed. */
void records_move(struct list *records, struct list copied);

#define cleanup_records [[gnu::cleanup(records_done)]]
#define records_each(item, records) list_each (struct record, item, records, link)

struct store_events {
    /* Commits are allowed from now on. The flag is set if the previous leader did not resign. */
    void (*elected)(void *context, bool rival_may_live);
    /* Pending loads and commits get no callback, and may have taken effect. The store campaigns
     * again. */
    void (*leadership_lost)(void *context, const struct error *reason);
    /* The addresses of the running servers, the leader's first. */
    void (*servers_changed)(void *context, size_t count, char *const *addresses);
    /* The store is permanently unusable. */
    void (*failed)(void *context, const struct error *err);
};

typedef void store_done_fn(void *context, const struct error *err);
/* The callee may take ownership of items of `records`, which is empty on failure. */
typedef void store_loaded_fn(void *context, struct list *records, const struct error *err);

struct store {
    const struct store_methods *methods;
    size_t batch_records, batch_bytes; /* soft limits of one commit */
    struct error election_error;       /* etcd's last rejection of a campaign, if any */
    /* Set while the last commit could not allocate the space reserved for later ones. */
    struct error reserve_error;
};

struct store_methods {
    /* Campaigns for leadership. `address` is where others reach this server. */
    void (*campaign)(struct store *store, const char *address, const struct store_events *events,
                     void *context);
    /* Returns true if no other leader can have been elected, at the current time. */
    bool (*is_leader)(const struct store *store);
    /* Loads a consistent snapshot of the records whose keys have `prefix`. Delays no commit. */
    void (*load)(struct store *store, const char *prefix, store_loaded_fn *done, void *context);
    /* Copies `records`, which have distinct keys, and writes them atomically. One commit at a
     * time. After a failure, the only commit allowed is a retry of the same records. */
    void (*commit)(struct store *store, const struct list *records, store_done_fn *done,
                   void *context);
    /* Releases leadership and stops campaigning. Calls `done` on completion or timeout. Pending
     * loads and commits get no callback. */
    void (*resign)(struct store *store, store_done_fn *done, void *context);
    void (*close)(struct store *store);
};

/* Accepts nullptr. */
void store_close(struct store *store);

/* Fills `err` for `source`, whose format `found` is newer than `supported`. Returns -1. */
[[nodiscard]] int store_reject_version(const char *source, long found, int supported,
                                       struct error *err);
