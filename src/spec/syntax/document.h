/* One syntax tree for HCL, JSON and YAML, so that each field has one decoder. */
#pragma once
#include "base/error.h"
#include "base/vector.h"

constexpr int DOCUMENT_MAX_DEPTH = 64;
constexpr int DOCUMENT_MAX_OBJECT_BYTES = 4 << 20; /* an HCL file, or one object of a JSON file */

/* Numbers and booleans are also stored as text. As in Nomad, the field determines the type. */
enum value_kind { VALUE_NULL, VALUE_TEXT, VALUE_LIST, VALUE_OBJECT };

/* An object may hold a key several times. HCL's `job "a" { }` is {"job": {"a": {}}}. */
struct document_value {
    enum value_kind kind : 8;
    bool is_label;  /* its key was an HCL block's label */
    bool is_body;   /* it was the body of an HCL block */
    unsigned line;  /* 0 in nested JSON, for which jansson has none */
    unsigned index; /* in a JSON array */
    const char *key;
    char *text;
    struct document_value *parent, *first, *next;
};

#define value_each(child, parent)                                                                  \
    for (struct document_value *child = value_get_first_child(parent); child; child = child->next)

static inline struct document_value *value_get_first_child(const struct document_value *value)
{
    return value ? value->first : nullptr;
}

/* Lookups accept a null `object`, and treat a null value as absent. */
struct document_value *value_get_member(const struct document_value *object, const char *key);
/* Follows a dotted `path` through nested objects, such as "spec.csi.driver". */
struct document_value *value_get_path(const struct document_value *object, const char *path);
/* Returns the scalar at `path`, or "" if there is none. */
const char *value_get_string(const struct document_value *object, const char *path);

/* `object` is borrowed until the callback returns. */
typedef int document_visit_fn(void *context, struct document_value *object, struct error *err);

/* Visits each object of a file in turn: each document, each member of a top-level list, and each
 * of the items of a Kubernetes list. Only one is in memory at a time. */
[[nodiscard]] int document_read(const char *name, const char *text, size_t size,
                                document_visit_fn *visit, void *context, struct error *err);

/* The remaining declarations are for the three parsers. */

struct document {
    const char *name, *text, *end;
    document_visit_fn *visit;
    void *context;
    struct vector allocations;
};

[[nodiscard]] int hcl_parse_document(struct document *document, struct error *err);
[[nodiscard]] int json_parse_document(struct document *document, struct error *err);
[[nodiscard]] int yaml_parse_document(struct document *document, struct error *err);

/* Both return memory that the document owns until document_release. */
struct document_value *document_new_value(struct document *document, enum value_kind kind,
                                          unsigned line);
void *document_take_memory(struct document *document, void *memory);
/* Frees all but the first count allocations. */
void document_release(struct document *document, size_t count);

/* Links `child` at *tail, and returns the new tail. */
struct document_value **value_append(struct document_value *parent, struct document_value **tail,
                                     struct document_value *child);

/* Fails if `depth` or the number of values in the current object exceeds its limit. */
[[nodiscard]] int document_check_limits(const struct document *document, unsigned depth,
                                        unsigned line, struct error *err);
/* Visits a top-level value, unless it is a list whose items were already visited. */
[[nodiscard]] int document_finish(struct document *document, struct document_value *root,
                                  struct error *err);

PRINTF_LIKE(4)
void document_set_error(const struct document *document, unsigned line, struct error *err,
                        const char *format, ...);
#define document_fail(...) (document_set_error(__VA_ARGS__), error_failure())
