/* Builds values from libyaml's events, so that a large export is in memory one item at a time. */
#include "spec/syntax/document.h"

#include "base/map.h"
#include "base/string_util.h"

#include <yaml.h>

/* An alias shares its anchor's values, but each use is decoded again, so the expanded size is
 * limited. A value's weight is its text length plus VALUE_WEIGHT. */
static constexpr int VALUE_WEIGHT = 32;
static constexpr int ALIASES_MAX_WEIGHT = 64 << 20;
static constexpr int MAX_TAG_DIRECTIVES = 64;

struct yaml_anchor {
    const struct document_value *value;
    size_t weight;
};

struct yaml_builder {
    struct document *document;
    yaml_parser_t parser;
    yaml_event_t event; /* the next to be consumed */
    struct map anchors;
    size_t anchored_count; /* number of allocations that anchors may refer to */
    size_t weight, alias_weight;
};

#define FAIL_AT_LINE(line, ...) document_fail(builder->document, line, err, __VA_ARGS__)

static int build_value(struct yaml_builder *builder, struct document_value *value, unsigned depth,
                       struct error *err);

static unsigned get_event_line(const struct yaml_builder *builder)
{
    return (unsigned)builder->event.start_mark.line + 1;
}

static int read_next_event(struct yaml_builder *builder, struct error *err)
{
    yaml_parser_t *parser = &builder->parser;
    yaml_event_delete(&builder->event);
    if (yaml_parser_parse(parser, &builder->event))
        return 0;
    unsigned line = (unsigned)parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR)
        for (size_t i = 0; i < parser->problem_offset; i++)
            line += builder->document->text[i] == '\n';
    return FAIL_AT_LINE(line, "invalid YAML: %s",
                        string_or_default(parser->problem, "out of memory"));
}

static struct document_value *allocate_value(struct yaml_builder *builder)
{
    return document_new_value(builder->document, VALUE_NULL, get_event_line(builder));
}

static int copy_scalar(struct yaml_builder *builder, char **ret, struct error *err)
{
    const char *text = (const char *)builder->event.data.scalar.value;
    size_t length = builder->event.data.scalar.length;
    if (memchr(text, '\0', length))
        return FAIL_AT_LINE(get_event_line(builder), "text cannot hold a NUL");
    builder->weight += length;
    *ret = document_take_memory(builder->document, memcpy(xmalloc(length + 1), text, length + 1));
    return 0;
}

static int build_scalar(struct yaml_builder *builder, struct document_value *value,
                        struct error *err)
{
    const char *text = (const char *)builder->event.data.scalar.value;
    if (builder->event.data.scalar.plain_implicit &&
        (!*text || string_equal(text, "~") || strcasecmp(text, "null") == 0))
        return 0;
    value->kind = VALUE_TEXT;
    return copy_scalar(builder, &value->text, err);
}

static int build_alias(struct yaml_builder *builder, struct document_value *value,
                       struct error *err)
{
    const struct yaml_anchor *anchor =
        map_get(&builder->anchors, (const char *)builder->event.data.alias.anchor);
    if (!anchor)
        return FAIL_AT_LINE(value->line, "this alias has no anchor that ends before it");
    builder->weight += anchor->weight;
    builder->alias_weight += anchor->weight;
    if (builder->alias_weight > ALIASES_MAX_WEIGHT)
        return FAIL_AT_LINE(value->line, "the aliases expand past the limit of 64MiB");
    value->kind = anchor->value->kind;
    value->text = anchor->value->text;
    value->first = anchor->value->first;
    return 0;
}

static int visit_item(struct yaml_builder *builder, struct error *err)
{
    struct document *document = builder->document;
    size_t allocation_count = document->allocations.count;
    struct document_value *item = allocate_value(builder);
    if (build_value(builder, item, 2, err) < 0 || document->visit(document->context, item, err) < 0)
        return -1;
    document_release(document, allocation_count > builder->anchored_count
                                   ? allocation_count
                                   : builder->anchored_count);
    return 0;
}

static int build_list(struct yaml_builder *builder, struct document_value *list, unsigned depth,
                      struct error *err)
{
    bool streamed = depth == 0 || (depth == 1 && list->key && string_equal(list->key, "items"));
    list->kind = VALUE_LIST;
    if (read_next_event(builder, err) < 0)
        return -1;
    for (struct document_value **tail = &list->first;
         builder->event.type != YAML_SEQUENCE_END_EVENT;) {
        struct document_value *item = streamed ? nullptr : allocate_value(builder);
        if (item)
            tail = value_append(list, tail, item);
        if ((item ? build_value(builder, item, depth + 1, err) : visit_item(builder, err)) < 0)
            return -1;
    }
    return 0;
}

/* "<<" adds the members of other objects that this one does not have itself. */
static struct document_value **merge_members(struct yaml_builder *builder,
                                             struct document_value *object,
                                             struct document_value **tail,
                                             const struct document_value *source, struct map *keys)
{
    value_each (member, source) {
        if (!member->key || map_get(keys, member->key))
            continue;
        struct document_value *copy = allocate_value(builder);
        *copy = *member;
        copy->next = nullptr;
        map_put(keys, copy->key, copy);
        tail = value_append(object, tail, copy);
    }
    return tail;
}

static int build_member(struct yaml_builder *builder, struct document_value *member, unsigned depth,
                        struct error *err)
{
    char *key;
    if (builder->event.type != YAML_SCALAR_EVENT)
        return FAIL_AT_LINE(member->line, "a key must be plain text");
    if (copy_scalar(builder, &key, err) < 0 || read_next_event(builder, err) < 0)
        return -1;
    member->key = key;
    return build_value(builder, member, depth, err);
}

static int build_object(struct yaml_builder *builder, struct document_value *object, unsigned depth,
                        struct error *err)
{
    cleanup_map struct map keys = {};
    struct document_value **tail = &object->first;
    object->kind = VALUE_OBJECT;
    if (read_next_event(builder, err) < 0)
        return -1;
    while (builder->event.type != YAML_MAPPING_END_EVENT) {
        struct document_value *member = allocate_value(builder);
        if (build_member(builder, member, depth + 1, err) < 0)
            return -1;
        if (map_get(&keys, member->key))
            return FAIL_AT_LINE(member->line,
                                "the key \"%.64s\" appears twice; documents need --- "
                                "between them",
                                member->key);
        map_put(&keys, member->key, member);
        if (!string_equal(member->key, "<<"))
            tail = value_append(object, tail, member);
    }
    const struct document_value *merged = map_get(&keys, "<<");
    if (merged && merged->kind == VALUE_LIST)
        value_each (source, merged)
            tail = merge_members(builder, object, tail, source, &keys);
    else
        merge_members(builder, object, tail, merged, &keys);
    return 0;
}

static const char *get_anchor_name(const yaml_event_t *event)
{
    return (
        const char *)(event->type == YAML_SCALAR_EVENT           ? event->data.scalar.anchor
                      : event->type == YAML_MAPPING_START_EVENT  ? event->data.mapping_start.anchor
                      : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.anchor
                                                                 : nullptr);
}

/* Consumes the events of one value. */
static int build_value(struct yaml_builder *builder, struct document_value *value, unsigned depth,
                       struct error *err)
{
    if (document_check_limits(builder->document, depth, value->line, err) < 0)
        return -1;
    cleanup_free char *name =
        get_anchor_name(&builder->event) ? xstrdup(get_anchor_name(&builder->event)) : nullptr;
    size_t weight_before = builder->weight;
    builder->weight += VALUE_WEIGHT;
    yaml_event_type_t type = builder->event.type;
    int result = type == YAML_SCALAR_EVENT          ? build_scalar(builder, value, err)
                 : type == YAML_ALIAS_EVENT         ? build_alias(builder, value, err)
                 : type == YAML_MAPPING_START_EVENT ? build_object(builder, value, depth, err)
                                                    : build_list(builder, value, depth, err);
    if (result == 0 && name) {
        struct yaml_anchor *anchor =
            document_take_memory(builder->document, xmalloc(sizeof *anchor));
        *anchor = (struct yaml_anchor){ value, builder->weight - weight_before };
        map_put(&builder->anchors, name, anchor);
        builder->anchored_count = builder->document->allocations.count;
    }
    return result < 0 ? -1 : read_next_event(builder, err);
}

static int visit_documents(struct yaml_builder *builder, struct error *err)
{
    while (read_next_event(builder, err) == 0) {
        if (builder->event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (builder->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (read_next_event(builder, err) < 0)
            return -1;
        struct document_value *root = allocate_value(builder);
        if (build_value(builder, root, 0, err) < 0 ||
            document_finish(builder->document, root, err) < 0)
            return -1;
        map_done(&builder->anchors);
        builder->anchored_count = 0;
        document_release(builder->document, 0);
    }
    return -1;
}

/* libyaml compares each %TAG directive with all those before it. */
static bool has_too_many_directives(const struct document *document)
{
    unsigned count = 0;
    for (const char *c = document->text; (c = memmem(c, (size_t)(document->end - c), "%TAG", 4));
         c++)
        count++;
    return count > MAX_TAG_DIRECTIVES;
}

int yaml_parse_document(struct document *document, struct error *err)
{
    if (has_too_many_directives(document))
        return error_set(err, ERROR_INVALID, "%s is over the limit of %d %%TAG directives",
                         document->name, MAX_TAG_DIRECTIVES);
    struct yaml_builder builder = { .document = document };
    if (!yaml_parser_initialize(&builder.parser))
        abort(); /* out of memory */
    yaml_parser_set_input_string(&builder.parser, (const unsigned char *)document->text,
                                 (size_t)(document->end - document->text));
    int result = visit_documents(&builder, err);
    map_done(&builder.anchors);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    return result;
}
