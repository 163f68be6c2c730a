#include "model/message.h"
#include "store/etcd_client.h"

#include <string.h>

static Etcd__Range *build_range(const char *key)
{
    Etcd__Range *range = MESSAGE_NEW(etcd__range);
    field_set(&range->key, key);
    return range;
}

Etcd__Range *etcd_build_prefix_range(const char *prefix)
{
    Etcd__Range *range = build_range(prefix);
    field_set(&range->end, prefix);
    range->end[strlen(prefix) - 1]++;
    return range;
}

Etcd__Operation *etcd_build_get(const char *key)
{
    Etcd__Operation *operation = MESSAGE_NEW(etcd__operation);
    operation->kind_case = ETCD__OPERATION__KIND_GET;
    operation->get = build_range(key);
    return operation;
}

Etcd__Operation *etcd_build_erase(const char *key)
{
    Etcd__Operation *operation = etcd_build_get(key);
    operation->kind_case = ETCD__OPERATION__KIND_ERASE;
    return operation;
}

Etcd__Operation *etcd_build_put(const char *key, const void *data, size_t size)
{
    Etcd__Operation *operation = MESSAGE_NEW(etcd__operation);
    operation->kind_case = ETCD__OPERATION__KIND_PUT;
    operation->put = MESSAGE_NEW(etcd__put);
    field_set(&operation->put->key, key);
    operation->put->value = (ProtobufCBinaryData){ size, memcpy(xmalloc(size + 1), data, size) };
    return operation;
}

Etcd__Guard *etcd_build_revision_guard(const char *key, Etcd__Guard__Target target,
                                       int64_t revision)
{
    Etcd__Guard *guard = MESSAGE_NEW(etcd__guard);
    field_set(&guard->key, key);
    guard->target = target;
    guard->operand_case = target == ETCD__GUARD__TARGET__CREATED
                              ? ETCD__GUARD__OPERAND_CREATE_REVISION
                              : ETCD__GUARD__OPERAND_MOD_REVISION;
    guard->create_revision = revision; /* in a union with mod_revision */
    return guard;
}

Etcd__Guard *etcd_build_value_guard(const char *key, const char *value)
{
    Etcd__Guard *guard = etcd_build_revision_guard(key, ETCD__GUARD__TARGET__VALUE, 0);
    guard->operand_case = ETCD__GUARD__OPERAND_VALUE;
    guard->value = xstrdup(value);
    return guard;
}

const Etcd__Entry *etcd_get_result_entry(const Etcd__Verdict *result, size_t index)
{
    const Etcd__Page *page = index < result->n_results ? result->results[index]->page : nullptr;
    return page && page->n_entries ? page->entries[0] : nullptr;
}

char *etcd_copy_value(const Etcd__Entry *entry)
{
    return entry && entry->value.len ? xstrndup((const char *)entry->value.data, entry->value.len)
                                     : xstrdup("");
}

void etcd_describe_failure(const struct grpc_status *failure, struct error *err)
{
    if (failure->code == GRPC_RESOURCE_EXHAUSTED)
        error_fill(err, ERROR_SYSTEM,
                   "etcd is out of space (%s): raise its --quota-backend-bytes or run `etcdctl "
                   "defrag`, then `etcdctl alarm disarm`",
                   failure->message);
    else
        error_fill(err, ERROR_UNAVAILABLE, "etcd rejects the request: %s", failure->message);
}
