#include "base/string_util.h"
#include "model/message.h"
#include "store/etcd_election.h"

/* etcd allows 128 operations and 1.5 MiB in a transaction, and each commit adds two operations. */
static constexpr int REQUEST_MAX_BYTES = 3 << 19;
static constexpr int BATCH_RECORDS = 126;
static constexpr int BATCH_BYTES = 1 << 20;
static constexpr int PAGE_RECORDS = 500;
/* etcd keeps every old value until a compaction. */
static constexpr int COMPACTION_INTERVAL_BYTES = 4 << 20;

struct etcd_load {
    struct link link;
    struct etcd_store *store;
    char *prefix;
    Etcd__Range *range;
    struct list records;
    store_loaded_fn *done;
    void *context;
};

static void free_load(struct etcd_load *load)
{
    list_remove(&load->link);
    records_done(&load->records);
    message_free(load->range);
    free(load->prefix);
    free(load);
}

void etcd_store_cancel_loads(struct etcd_store *store)
{
    list_each (struct etcd_load, load, &store->loads, link)
        free_load(load);
}

static void finish_load(struct etcd_load *load, const struct error *err)
{
    list_remove(&load->link);
    load->done(load->context, &load->records, err);
    free_load(load);
}

static void on_page_loaded(void *context, const void *response, const struct grpc_status *failure);

static void load_from_start(struct etcd_load *load)
{
    message_free(load->range);
    load->range = etcd_build_prefix_range(load->prefix);
    load->range->limit = PAGE_RECORDS;
    etcd_client_call(load->store->client, ETCD_RANGE, load->range, on_page_loaded, load);
}

static void on_page_loaded(void *context, const void *response, const struct grpc_status *failure)
{
    struct etcd_load *load = context;
    const Etcd__Page *page = response;
    if (failure) {
        struct error err;
        etcd_describe_failure(failure, &err);
        records_done(&load->records);
        if (failure->code == GRPC_OUT_OF_RANGE) /* its revision has been compacted */
            load_from_start(load);
        else
            finish_load(load, &err);
        return;
    }
    repeated_each (Etcd__Entry, entry, page, entries) {
        const char *key =
            string_or_default(string_skip_prefix(entry->key, load->store->records_prefix), "");
        list_append(&load->records, &record_new(key, entry->value.data, entry->value.len)->link);
    }
    if (!page->more || !page->n_entries || !page->header) {
        finish_load(load, nullptr);
        return;
    }
    if (!load->range->revision)
        load->range->revision = page->header->revision;
    field_take(&load->range->key, xasprintf("%s\x01", page->entries[page->n_entries - 1]->key));
    etcd_client_call(load->store->client, ETCD_RANGE, load->range, on_page_loaded, load);
}

static void load_records(struct store *base, const char *prefix, store_loaded_fn *done,
                         void *context)
{
    struct etcd_store *store = get_etcd_store(base);
    struct etcd_load *load = xmalloc(sizeof *load);
    *load = (struct etcd_load){
        .store = store,
        .prefix = xasprintf("%s%s", store->records_prefix, prefix),
        .done = done,
        .context = context,
    };
    list_append(&store->loads, &load->link);
    load_from_start(load);
}

void etcd_store_compact(struct etcd_store *store, int64_t revision)
{
    Etcd__Compaction compaction = ETCD__COMPACTION__INIT;
    compaction.revision = revision;
    if (revision > 0)
        etcd_client_call(store->client, ETCD_COMPACT, &compaction, nullptr, nullptr);
}

/* Returns the revision at which this attempt or an earlier one took effect, or 0. */
static int64_t get_commit_revision(const struct etcd_store *store, const Etcd__Verdict *result)
{
    if (result->succeeded)
        return result->header ? result->header->revision : 0;
    const Etcd__Entry *leader = etcd_get_result_entry(result, 0);
    cleanup_free char *found = etcd_copy_value(leader);
    cleanup_free char *leader_value =
        election_format_leader_value(store, store->campaign.commit_count + 1);
    return leader && string_equal(found, leader_value) ? leader->mod_revision : 0;
}

static void handle_commit_failure(struct etcd_store *store, const struct grpc_status *failure)
{
    struct error err;
    if (failure->code != GRPC_INVALID_ARGUMENT && !store->is_commit_oversized) {
        etcd_describe_failure(failure, &err);
        store->committed(store->commit_context, &err);
        return;
    }
    /* A retry cannot succeed, and only a new term discards the batch. */
    error_fill(&err, ERROR_TOO_LARGE, "etcd rejects a transaction of this size (%s)",
               failure->message);
    store->committed(store->commit_context, &err);
    election_restart(store, &err);
}

static void on_commit_response(void *context, const void *response,
                               const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    struct etcd_campaign *campaign = &store->campaign;
    if (failure) {
        handle_commit_failure(store, failure);
        return;
    }
    int64_t revision = get_commit_revision(store, response);
    if (!revision) {
        struct error err;
        error_fill(&err, ERROR_UNAVAILABLE, "its lease expired");
        election_restart(store, &err);
        return;
    }
    campaign->leader_revision = revision;
    campaign->commit_count++;
    if (campaign->uncompacted_bytes >= COMPACTION_INTERVAL_BYTES) {
        etcd_store_compact(store, campaign->compactable_revision);
        campaign->compactable_revision = revision;
        campaign->uncompacted_bytes = 0;
    }
    store->committed(store->commit_context, nullptr);
}

/* Each commit writes the leader key, and requires its revision to be that of the previous
 * commit. So an attempt with an unknown result can be repeated, and takes effect at most once. */
static void commit_records(struct store *base, const struct list *records, store_done_fn *done,
                           void *context)
{
    struct etcd_store *store = get_etcd_store(base);
    struct etcd_campaign *campaign = &store->campaign;
    cleanup_message Etcd__Transaction *transaction =
        election_build_transaction(store, campaign->commit_count + 1);
    repeated_add(transaction, guards,
                 etcd_build_revision_guard(store->leader_key, ETCD__GUARD__TARGET__MODIFIED,
                                           campaign->leader_revision));
    repeated_add(transaction, failure, etcd_build_get(store->leader_key));
    records_each (record, records) {
        cleanup_free char *key = xasprintf("%s%s", store->records_prefix, record->key);
        repeated_add(transaction, success,
                     record->is_erased ? etcd_build_erase(key)
                                       : etcd_build_put(key, record->data, record->size));
    }
    size_t size = protobuf_c_message_get_packed_size(&transaction->base);
    campaign->uncompacted_bytes += size;
    store->is_commit_oversized = size > REQUEST_MAX_BYTES;
    store->committed = done;
    store->commit_context = context;
    etcd_client_call(store->client, ETCD_TRANSACT, transaction, on_commit_response, store);
}

static void close_store(struct store *base)
{
    struct etcd_store *store = get_etcd_store(base);
    election_done(store);
    etcd_client_close(store->client);
    free(store->format);
    free(store->format_key);
    free(store->leader_key);
    free(store->servers_prefix);
    free(store->records_prefix);
    free(store);
}

static const struct store_methods etcd_methods = {
    .campaign = election_start_campaign,
    .is_leader = election_is_leader,
    .load = load_records,
    .commit = commit_records,
    .resign = election_resign,
    .close = close_store,
};

int etcd_store_open(struct event_base *loop, const struct etcd_config *config, struct store **ret,
                    struct error *err)
{
    struct etcd_client *client;
    if (etcd_client_open(loop, config, &client, err) < 0)
        return -1;
    struct etcd_store *store = xmalloc(sizeof *store);
    *store = (struct etcd_store){
        .store = { &etcd_methods, BATCH_RECORDS, BATCH_BYTES },
        .client = client,
        .version = config->version,
        .format = xasprintf("%d", config->version),
        .format_key = xasprintf("%sformat", config->prefix),
        .leader_key = xasprintf("%sleader", config->prefix),
        .servers_prefix = xasprintf("%sservers/", config->prefix),
        .records_prefix = xasprintf("%srecords/", config->prefix),
    };
    election_init(store, loop);
    *ret = &store->store;
    return 0;
}
