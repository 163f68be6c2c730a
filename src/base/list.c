#include "base/list.h"

#include <assert.h>

void list_append(struct list *list, struct link *link)
{
    if (link->list == list)
        return;
    assert(!link->list);
    *link = (struct link){ .previous = list->last, .list = list };
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
    list->count++;
}

void list_remove(struct link *link)
{
    struct list *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
    *link = (struct link){};
}
