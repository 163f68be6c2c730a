#include "spec/spec.h"

#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/name.h"
#include "model/validate.h"
#include "spec/import/import.h"
#include "spec/job.h"
#include "spec/volume.h"

struct spec_parser {
    struct spec_reader reader;
    const struct spec_options *options;
    Manifest *manifest;
    struct import import;
    struct map names; /* of all objects in the manifest */
    size_t objects;   /* seen in the current file */
};

static int register_unique_name(struct spec_parser *parser, const char *kind, const char *namespace,
                                const char *name, struct error *err)
{
    cleanup_free char *key = xasprintf("%s %s/%s", kind, namespace, name);
    if (map_get(&parser->names, key))
        return error_set_invalid("%s %s is given twice", kind, name);
    map_put(&parser->names, key, parser);
    return 0;
}

/* Takes ownership of *spec on success. A class without a namespace is visible in all namespaces. */
static int add_to_manifest(struct spec_parser *parser, VolumeSpec **spec, bool is_class,
                           struct error *err)
{
    if (!is_class && !*(*spec)->namespace_)
        field_set(&(*spec)->namespace_, parser->options->namespace);
    const char *namespace =
        string_or_default((*spec)->namespace_, is_class ? "" : DEFAULT_NAMESPACE);
    if ((is_class ? validate_class : validate_volume)(*spec, err) < 0 ||
        register_unique_name(parser, is_class ? "class" : "volume", namespace, (*spec)->name, err) <
            0)
        return -1;
    if (is_class)
        repeated_add(parser->manifest, classes, TAKE(*spec));
    else
        repeated_add(parser->manifest, volumes, TAKE(*spec));
    return 0;
}

/* Prepends only the file and line, since the error already names the object. */
static int wrap_error_with_line(const struct spec_parser *parser, const struct document_value *body,
                                struct error *err)
{
    while (!body->line)
        body = body->parent;
    return reader_wrap(&parser->reader, &(struct document_value){ .line = body->line }, err);
}

static int parse_volume_or_class(struct spec_parser *parser, struct document_value *body,
                                 const char *label, bool is_class, struct error *err)
{
    cleanup_message VolumeSpec *spec = MESSAGE_NEW(volume_spec);
    field_set(&spec->name, label);
    if (volume_decode(&parser->reader, body, spec, err) < 0)
        return -1;
    if (label && !string_equal(spec->name, label))
        error_fill(err, ERROR_INVALID, "the block's label is its name, so it takes no other id");
    else if (!label && !*spec->name)
        error_fill(err, ERROR_INVALID, "the volume needs a name: set id = \"NAME\"");
    else if (reader_account_memory(&parser->reader, spec, err) == 0 &&
             add_to_manifest(parser, &spec, is_class, err) == 0)
        return 0;
    return wrap_error_with_line(parser, body, err);
}

static int add_volume(struct spec_parser *parser, struct document_value *body, struct error *err)
{
    return parse_volume_or_class(parser, body, block_get_label(body), false, err);
}

static int add_class(struct spec_parser *parser, struct document_value *body, struct error *err)
{
    return parse_volume_or_class(parser, body, block_get_label(body), true, err);
}

static int add_job(struct spec_parser *parser, struct document_value *body, struct error *err)
{
    JobSpec *job = repeated_add(parser->manifest, jobs, MESSAGE_NEW(job_spec));
    if (job_decode(&parser->reader, body, job, err) < 0)
        return -1;
    if (!*job->namespace_)
        field_set(&job->namespace_, parser->options->namespace);
    if (validate_job(job, err) < 0 ||
        register_unique_name(parser, "job", string_or_default(job->namespace_, DEFAULT_NAMESPACE),
                             job->name, err) < 0)
        return wrap_error_with_line(parser, body, err);
    return 0;
}

typedef int add_fn(struct spec_parser *parser, struct document_value *body, struct error *err);

/* Returns nullptr for a field of a volume file, such as class = "fast". */
static add_fn *get_block_handler(const struct document_value *member)
{
    if (string_equal(member->key, "job"))
        return add_job;
    if (string_equal(member->key, "volume"))
        return add_volume;
    bool is_block = member->kind == VALUE_OBJECT || member->kind == VALUE_LIST;
    return is_block && string_equal(member->key, "class") ? add_class : nullptr;
}

static int add_blocks(struct spec_parser *parser, struct document_value *member, struct error *err)
{
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(&parser->reader, member, true, &bodies, err) < 0)
        return -1;
    vector_each (struct document_value, body, &bodies)
        if (get_block_handler(member)(parser, body, err) < 0)
            return -1;
    return 0;
}

static int reject_top_level_field(struct spec_parser *parser, const struct document_value *member,
                                  struct error *err)
{
    if (strstr(member->key, "variable") || string_equal(member->key, "locals"))
        return reader_fail(&parser->reader, member, err, "not supported: " NO_VARIABLES);
    return reader_fail(&parser->reader, member, err,
                       "a file with job, volume or class blocks takes nothing else at its top");
}

/* A file is either the fields of one volume, or any number of labelled blocks. */
static int add_object(void *context, struct document_value *object, struct error *err)
{
    struct spec_parser *parser = context;
    parser->objects += object->first != nullptr;
    if (object->kind != VALUE_OBJECT)
        return reader_fail(&parser->reader, object, err, "expected an object with fields");
    if (import_is_export(object))
        return import_add(&parser->import, &parser->reader, object, err);
    const struct document_value *unexpected = nullptr;
    bool has_blocks = !object->first;
    value_each (member, object)
        if (get_block_handler(member))
            has_blocks = true;
        else if (!unexpected)
            unexpected = member;
    if (!has_blocks)
        return parse_volume_or_class(parser, object, nullptr, false, err);
    if (unexpected)
        return reject_top_level_field(parser, unexpected, err);
    value_each (member, object)
        if (add_blocks(parser, member, err) < 0)
            return -1;
    return 0;
}

static struct spec_parser *get_parser(struct spec *spec, const struct spec_options *options)
{
    if (!spec->parser) {
        spec->parser = xcalloc(1, sizeof *spec->parser);
        spec->parser->manifest = spec->manifest = MESSAGE_NEW(manifest);
    }
    spec->parser->options = options;
    spec->parser->reader.warnings = &spec->warnings;
    return spec->parser;
}

int spec_read(struct spec *spec, const char *name, const char *text, size_t size,
              const struct spec_options *options, struct error *err)
{
    struct spec_parser *parser = get_parser(spec, options);
    if (size > SPEC_MAX_BYTES)
        return error_set_invalid("%s is over the limit of 128MiB: export one namespace at a time",
                                 name);
    parser->reader.name = name;
    parser->objects = 0;
    if (document_read(name, text, size, add_object, parser, err) < 0)
        return -1;
    if (parser->objects == 0)
        return error_set_invalid("%s holds no volume, class or job", name);
    return 0;
}

int spec_finish(struct spec *spec, const struct spec_options *options, struct error *err)
{
    struct spec_parser *parser = get_parser(spec, options);
    if (import_resolve(&parser->import, &parser->reader, options->stateful_sets, err) < 0)
        return -1;
    vector_each (struct imported_object, imported, &parser->import.objects) {
        struct error reason;
        if (!imported->error_message &&
            add_to_manifest(parser, &imported->spec, imported->is_class, &reason) == 0)
            continue;
        char *rejection =
            xasprintf("%s: %s: %s", imported->location, imported->title,
                      imported->error_message ? imported->error_message : reason.text);
        string_make_printable(rejection);
        vector_append(&spec->rejections, rejection);
    }
    import_done(&parser->import);
    return 0;
}

void spec_done(struct spec *spec)
{
    if (spec->parser) {
        import_done(&spec->parser->import);
        map_done(&spec->parser->names);
        free(spec->parser);
    }
    message_free(spec->manifest);
    string_vector_done(&spec->warnings);
    string_vector_done(&spec->rejections);
    *spec = (struct spec){};
}
