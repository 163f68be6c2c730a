#include "store/backup.h"

#include "base/string_util.h"
#include "model/message.h"
#include "proto/cluster.pb-c.h"
#include "store/keyring.h"

#define MAGIC "berth backup, format "

static constexpr int HEADER_MAX_BYTES = 40;

struct record *backup_pack(const struct keyring *keyring, int format, const struct list *records)
{
    cleanup_free Backup__Entry *entries = xcalloc(records->count + 1, sizeof *entries);
    cleanup_free Backup__Entry **pointers = xcalloc(records->count + 1, sizeof(Backup__Entry *));
    Backup backup = BACKUP__INIT;
    backup.entries = pointers;
    records_each (record, records) {
        Backup__Entry *entry = &entries[backup.n_entries];
        backup__entry__init(entry);
        entry->key = (char *)record->key;
        entry->data = (ProtobufCBinaryData){ record->size, record->data };
        pointers[backup.n_entries++] = entry;
    }
    cleanup_free char *header = xasprintf(MAGIC "%d\n", format);
    struct record *plain = record_pack(header, &backup);
    cleanup_free struct record *sealed = keyring_seal_record(keyring, plain);
    free(plain);
    size_t length = strlen(header);
    struct record *file = record_new("", nullptr, length + sealed->size);
    memcpy(mempcpy(file->data, header, length), sealed->data, sealed->size);
    return file;
}

int backup_unpack(const struct keyring *keyring, int format, const char *name, const void *data,
                  size_t size, struct list *records, struct error *err)
{
    const char *end = memchr(data, '\n', size < HEADER_MAX_BYTES ? size : HEADER_MAX_BYTES);
    size_t length = end ? (size_t)(end + 1 - (const char *)data) : 0;
    cleanup_free char *header = xstrndup(data, length);
    if (!string_skip_prefix(header, MAGIC))
        return error_set(err, ERROR_INVALID, "%s is not a berth backup", name);
    long found = strtol(string_skip_prefix(header, MAGIC), nullptr, 10);
    if (found > format)
        return store_reject_version(name, found, format, err);

    cleanup_free struct record *sealed = record_new(header, end + 1, size - length);
    cleanup_free struct record *plain = keyring_open_record(keyring, sealed, err);
    if (!plain && err->code == ERROR_INVALID)
        return error_wrap(err, "%s", name);
    cleanup_message Backup *backup =
        plain ? message_unpack(&backup__descriptor, plain->data, plain->size) : nullptr;
    if (!backup)
        return error_set(err, ERROR_INVALID, "%s is damaged or truncated: try another backup",
                         name);
    repeated_each (Backup__Entry, entry, backup, entries)
        list_append(records, &record_new(entry->key, entry->data.data, entry->data.len)->link);
    return 0;
}
