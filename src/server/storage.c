#include "server/storage.h"

#include "base/string_util.h"
#include "model/message.h"
#include "proto/cluster.pb-c.h"
#include "store/etcd.h"
#include "store/keyring.h"
#include "store/sqlite.h"

int storage_open(struct event_base *loop, const struct server_config *config, struct store **ret,
                 struct error *err)
{
    if (!config->etcd_count)
        return sqlite_store_open(loop, config->directory, "store.db", STORE_FORMAT, ret, err);
    struct etcd_config etcd = {
        .url_count = config->etcd_count,
        .urls = config->etcd,
        .prefix = config->etcd_prefix,
        .ca_file = config->etcd_ca_file,
        .certificate_file = config->etcd_certificate_file,
        .key_file = config->etcd_key_file,
        .version = STORE_FORMAT,
    };
    return etcd_store_open(loop, &etcd, ret, err);
}

char *storage_get_key_path(const struct server_config *config)
{
    return string_is_empty(config->key_file) ? xasprintf("%s/berth.key", config->directory)
                                             : xstrdup(config->key_file);
}

int storage_read_keys(struct keyring *keyring, struct error *err)
{
    return keyring_read_file(keyring, err) < 0 && err->code != ERROR_NOT_FOUND ? -1 : 0;
}

int storage_decrypt_batch(const struct keyring *keyring, struct list *from, size_t count,
                          struct list *to, struct error *err)
{
    for (; count && from->count; count--) {
        struct record *sealed = list_first(from, struct record, link);
        struct record *plain = keyring_open_record(keyring, sealed, err);
        if (!plain)
            return -1;
        list_remove(&sealed->link);
        free(sealed);
        list_append(to, &plain->link);
    }
    return 0;
}

int storage_decrypt_records(struct keyring *keyring, struct list *records, struct error *err)
{
    if (storage_read_keys(keyring, err) < 0)
        return -1;
    return storage_decrypt_batch(keyring, records, records->count, records, err);
}

Cluster *storage_find_cluster(const struct list *records)
{
    records_each (record, records)
        if (string_equal(record->key, CLUSTER_KEY))
            return message_unpack(&cluster__descriptor, record->data, record->size);
    return nullptr;
}
