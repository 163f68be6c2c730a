#include "store/store.h"

#include <protobuf-c/protobuf-c.h>
#include <string.h>

struct record *record_allocate(void *(*allocate)(size_t), const char *key, const void *data,
                               size_t size)
{
    size_t key_size = strlen(key) + 1;
    struct record *record = allocate(sizeof *record + size + key_size);
    *record = (struct record){ .size = size };
    record->key = memcpy(record->data + size, key, key_size);
    if (data)
        memcpy(record->data, data, size);
    return record;
}

struct record *record_new(const char *key, const void *data, size_t size)
{
    return record_allocate(xmalloc, key, data, size);
}

struct record *record_pack(const char *key, const void *message)
{
    struct record *record = record_new(key, nullptr, protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, record->data);
    return record;
}

struct record *record_copy(const struct record *record)
{
    struct record *copy = record_new(record->key, record->data, record->size);
    copy->is_erased = record->is_erased;
    return copy;
}

void records_done(struct list *records)
{
    records_each (record, records)
        free(record);
    *records = (struct list){};
}

void records_move(struct list *records, struct list copied)
{
    records_each (record, &copied) {
        record->link = (struct link){};
        list_append(records, &record->link);
    }
}

void store_close(struct store *store)
{
    if (store)
        store->methods->close(store);
}

int store_reject_version(const char *source, long found, int supported, struct error *err)
{
    return error_set(err, ERROR_CONFLICT,
                     "%s was written by a newer berth (format %ld; this one reads up to %d) and "
                     "was left untouched: upgrade berth",
                     source, found, supported);
}
