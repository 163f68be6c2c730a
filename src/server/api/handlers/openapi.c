/* The OpenAPI description, derived from the route table and the messages' descriptors. */
#include "base/string_util.h"
#include "model/json.h"
#include "server/api/routes.h"

#include <ctype.h>
#include <jansson.h>

static const struct {
    const char *name, *type, *description;
} parameters[] = {
    { "namespace", "string",
      "`default` if omitted; * lists all namespaces that the caller can access" },
    { "wait", "integer", "milliseconds to wait for a new index, or for a change to complete" },
    { "index", "integer", "the index of the caller's last response" },
    { "progress", "boolean", "also respond when the wait reason of a pending change changes" },
    { "after", "string", "the `next` of the previous page" },
    { "limit", "integer", "the maximum number of items in the response" },
    { "prefix", "string", "only names with this prefix" },
    { "dry_run", "boolean", "change nothing" },
    { "keep_existing", "boolean", "do not update existing volumes" },
    { "handle", "string", "the disk's id, to confirm deleting one that berth did not create" },
    { "force", "boolean", "also stop holders that cannot move to another node" },
    { "is_off", "boolean", "operator override: the node is known to be powered off" },
    { "allocation", "string", "an id, an index or GROUP[INDEX]" },
    { "task", "string", "the task's name" },
    { "stderr", "boolean", "standard error instead of standard output" },
    { "offset", "integer", "the start offset; a negative value counts from the end" },
    { "kind", "string", "only events of this kind of object" },
    { "name", "string", "only events of objects with this name" },
};

static json_t *reference_schema(json_t *schemas, const ProtobufCMessageDescriptor *type);

static json_t *build_enum_schema(const ProtobufCEnumDescriptor *type)
{
    json_t *names = json_array();
    for (unsigned i = 0; i < type->n_values; i++)
        json_array_append_new(names, json_string(enum_get_name(type, type->values[i].value).text));
    return json_pack("{ss so}", "type", "string", "enum", names);
}

static json_t *build_value_schema(json_t *schemas, const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return reference_schema(schemas, field->descriptor);
    case PROTOBUF_C_TYPE_ENUM:
        return build_enum_schema(field->descriptor);
    case PROTOBUF_C_TYPE_STRING:
        return json_pack("{ss}", "type", "string");
    case PROTOBUF_C_TYPE_BYTES:
        return json_pack("{ss ss}", "type", "string", "format", "byte");
    case PROTOBUF_C_TYPE_BOOL:
        return json_pack("{ss}", "type", "boolean");
    default:
        return json_pack("{ss ss}", "type", "integer", "format", "int64");
    }
}

static json_t *build_field_schema(json_t *schemas, const ProtobufCFieldDescriptor *field)
{
    if (field_is_pairs(field))
        return json_pack("{ss s{ss}}", "type", "object", "additionalProperties", "type", "string");
    json_t *value = build_value_schema(schemas, field);
    if (field->descriptor == &sensitive__descriptor)
        return json_pack("{s[o] sb}", "allOf", value, "writeOnly", true);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return json_pack("{ss so}", "type", "array", "items", value);
    return value;
}

/* Returns a $ref to the schema of `type`, and adds the schema to `schemas` on first use. */
static json_t *reference_schema(json_t *schemas, const ProtobufCMessageDescriptor *type)
{
    if (!json_object_get(schemas, type->name)) {
        json_t *properties = json_object();
        json_object_set_new(schemas, type->name,
                            json_pack("{ss sb so}", "type", "object", "additionalProperties", false,
                                      "properties", properties));
        for (unsigned i = 0; i < type->n_fields; i++)
            json_object_set_new(properties, type->fields[i].name,
                                build_field_schema(schemas, &type->fields[i]));
    }
    return json_pack("{ss+}", "$ref", "#/components/schemas/", type->name);
}

static json_t *build_content(json_t *schemas, const ProtobufCMessageDescriptor *type)
{
    return json_pack("{s{so}}", HTTP_JSON, "schema", reference_schema(schemas, type));
}

static json_t *build_parameters(const struct api_route *route)
{
    json_t *list = json_array();
    if (strchr(route->path, '{'))
        json_array_append_new(list, json_pack("{ss ss sb s{ss}}", "name", "name", "in", "path",
                                              "required", true, "schema", "type", "string"));
    cleanup_free char *names = route_get_parameters(route);
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        for (size_t i = 0; i < ARRAY_SIZE(parameters); i++)
            if (string_equal(parameters[i].name, name))
                json_array_append_new(list,
                                      json_pack("{ss ss ss s{ss}}", "name", name, "in", "query",
                                                "description", parameters[i].description, "schema",
                                                "type", parameters[i].type));
    return list;
}

static json_t *build_operation(json_t *schemas, const struct api_route *route)
{
    json_t *success = route->response ? build_content(schemas, route->response)
                                      : json_pack("{s{}}", route->content_type);
    json_t *operation = json_pack(
        "{ss ss so s{s{ss so} s{ss so}}}", "summary", route->summary, "x-role",
        ENUM_NAME(token__role, route->role), "parameters", build_parameters(route), "responses",
        "200", "description", "Success", "content", success, "default", "description", "Failure",
        "content", build_content(schemas, &failure__descriptor));
    if (route->request)
        json_object_set_new(operation, "requestBody",
                            json_pack("{so}", "content", build_content(schemas, route->request)));
    if (route->role == TOKEN__ROLE__NONE)
        json_object_set_new(operation, "security", json_array());
    return operation;
}

int serve_openapi(struct api_call *call, struct error *)
{
    json_t *paths = json_object(), *schemas = json_object();
    for (const struct api_route *route = api_routes; route->method; route++) {
        if (!json_object_get(paths, route->path))
            json_object_set_new(paths, route->path, json_object());
        cleanup_free char *method = xstrdup(route->method);
        for (char *cursor = method; *cursor; cursor++)
            *cursor = (char)tolower((unsigned char)*cursor);
        json_object_set_new(json_object_get(paths, route->path), method,
                            build_operation(schemas, route));
    }
    json_auto_t *document = json_pack(
        "{ss s{ss ss} s[{s[]}] so s{so s{s{ss ss}}}}", "openapi", "3.0.3", "info", "title", "berth",
        "version", BERTH_VERSION, "security", "token", "paths", paths, "components", "schemas",
        schemas, "securitySchemes", "token", "type", "http", "scheme", "bearer");
    cleanup_free char *text = json_dumps(document, JSON_COMPACT);
    return call_respond_body(call, text, strlen(text));
}
