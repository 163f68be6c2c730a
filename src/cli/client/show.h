/* Prints lists and status pages, as text or JSON. */
#pragma once
#include "cli/client/format.h"
#include "cli/framework/table.h"
#include "cli/framework/verb.h"
#include "model/message.h"
#include "proto/api.pb-c.h"

struct list_view {
    const char *path;
    const ProtobufCMessageDescriptor *type; /* of the list message */
    const char *headings;
    void (*add_row)(struct table *table, const void *item);
    const char *empty_hint; /* hint printed for an empty list */
    bool namespaced;        /* --all-namespaces adds a first column */
};

/* Flags of the verbs that list namespaced objects. */
extern const struct flag list_flags[];
/* list_flags without --all-namespaces. */
#define GLOBAL_LIST_FLAGS (list_flags + 1)

[[nodiscard]] int show_list(const struct invocation *invocation, const struct list_view *view,
                            struct error *err);

/* Returns the API path of the object named by the first argument, with the namespace parameter,
 * such as /v1/volumes/data/expand?namespace=default. `action` may be nullptr. The caller frees
 * it. */
char *show_make_object_path(const struct invocation *invocation, const char *collection,
                            const char *action);
/* Fetches that object, and prints it as JSON or with `print`. */
[[nodiscard]] int show_object(const struct invocation *invocation, const char *collection,
                              const ProtobufCMessageDescriptor *type,
                              void (*print)(const void *object), struct error *err);

void show_json(const void *message);
/* Prints `message` on one line, for streaming output. */
void show_json_line(const void *message);
void show_json_array(size_t count, const void *messages);

/* Sections shared by several status pages. */
void show_attachments(size_t count, AttachmentStatus *const *attachments, bool by_volume);
void show_holders(size_t count, HolderStatus *const *holders);
void show_node_plugins(size_t count, NodePlugin *const *entries, bool by_node);
void show_history(size_t count, Event *const *events);
