/* An intrusive doubly linked list. A zeroed list is empty and a zeroed link is in no list. */
#pragma once
#include "base/memory.h"

struct link {
    struct link *next, *previous;
    struct list *list;
};

struct list {
    struct link *first, *last;
    size_t count;
};

/* Does nothing if `link` is already in `list`. */
void list_append(struct list *list, struct link *link);
/* Does nothing if the link is in no list. */
void list_remove(struct link *link);

static inline void *list_get_container(struct link *link, size_t offset)
{
    return link ? (char *)link - offset : nullptr;
}

#define list_first(list, type, member)                                                             \
    ((type *)list_get_container((list)->first, offsetof(type, member)))
#define list_next(item, type, member)                                                              \
    ((item) ? (type *)list_get_container((item)->member.next, offsetof(type, member)) : nullptr)

/* The loop body may remove or free the current item, but no other. */
#define list_each(type, item, list, member)                                                        \
    for (type *item = list_first(list, type, member), *item##_next;                                \
         item##_next = list_next(item, type, member), item; item = item##_next)
