#include "store/commit_waiter.h"

#include "base/memory.h"

struct commit_waiter_entry {
    struct link link;
    store_done_fn *done;
    void *context;
};

void commit_waiters_add(struct list *waiters, store_done_fn *done, void *context)
{
    struct commit_waiter_entry *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct commit_waiter_entry){ .done = done, .context = context };
    list_append(waiters, &waiter->link);
}

static struct commit_waiter_entry take_oldest(struct list *waiters)
{
    cleanup_free struct commit_waiter_entry *waiter =
        list_first(waiters, struct commit_waiter_entry, link);
    list_remove(&waiter->link);
    return *waiter;
}

void commit_waiters_confirm(struct list *waiters, size_t waiter_count, struct committer *committer)
{
    for (; waiter_count > 0; waiter_count--) {
        struct commit_waiter_entry waiter = take_oldest(waiters);
        committer_await_result(committer, waiter.done, waiter.context);
    }
}

void commit_waiters_fail(struct list *waiters, const struct error *err)
{
    while (waiters->count > 0) {
        struct commit_waiter_entry waiter = take_oldest(waiters);
        waiter.done(waiter.context, err);
    }
}
