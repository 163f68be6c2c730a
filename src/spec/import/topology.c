/* Expands a selector such as "zone in (a, b) and rack in (1, 2)" to the four CSI topologies. */
#include "spec/import/in_tree.h"

#include "base/string_util.h"
#include "model/validate.h"

#define REGION_LABEL "topology.kubernetes.io/region"
#define BETA_REGION_LABEL "failure-domain.beta.kubernetes.io/region"

static constexpr int TERM_MAX_EXPRESSIONS = 16;
static constexpr int SEGMENT_MAX_BYTES = 512;

static int fail_too_large(struct error *err)
{
    return error_set_invalid(
        "its topology is over the limit of %d topologies, %d keys or %d bytes a key",
        VOLUME_MAX_TOPOLOGIES, TERM_MAX_EXPRESSIONS, SEGMENT_MAX_BYTES);
}

/* Azure numbers the fault domains of a region without zones, where its driver reports "". */
static const char *translate_segment_value(const char *key, const char *value)
{
    return string_equal(key, AZURE_ZONE_KEY) && !value[strspn(value, "0123456789")] ? "" : value;
}

/* Replaces each required topology with one copy for each of the `values` that is consistent with
 * it. */
static int restrict_topologies(VolumeSpec *candidates, const char *key, const struct vector *values,
                               struct error *err)
{
    cleanup_message VolumeSpec *restricted = MESSAGE_NEW(volume_spec);
    if (values->count > VOLUME_MAX_TOPOLOGIES)
        return fail_too_large(err);
    repeated_each (Topology, candidate, candidates, required)
        vector_each (const char, raw_value, values) {
            const char *value = translate_segment_value(key, raw_value);
            const char *present = pairs_get(REPEATED(candidate, segments), key);
            if (present && !string_equal(present, value))
                continue;
            if (restricted->n_required == VOLUME_MAX_TOPOLOGIES ||
                strlen(key) + strlen(value) > SEGMENT_MAX_BYTES)
                return fail_too_large(err);
            Topology *copy = repeated_add(restricted, required, message_copy(candidate));
            pairs_set(copy, segments, key, value);
        }
    repeated_set(candidates, required, restricted, required);
    return 0;
}

static const char *translate_segment_key(const struct in_tree_plugin *in_tree, const char *key)
{
    if (in_tree && (string_equal(key, ZONE_LABEL) || string_equal(key, BETA_ZONE_LABEL)))
        return string_or_default(in_tree->zone_key, ZONE_LABEL);
    if (in_tree && (string_equal(key, REGION_LABEL) || string_equal(key, BETA_REGION_LABEL)))
        return string_or_default(in_tree->region_key, REGION_LABEL);
    return key;
}

static int apply_expression(VolumeSpec *candidates, const struct in_tree_plugin *in_tree,
                            const struct document_value *expression, struct error *err)
{
    const char *key = translate_segment_key(in_tree, value_get_string(expression, "key"));
    const char *operation = string_or_default(value_get_string(expression, "operator"), "In");
    if (!string_equal(operation, "In"))
        return error_set_invalid("its node affinity uses %.32s, but a CSI topology can only say In",
                                 operation);
    /* These drivers' nodes report a zone, which implies the region, but no region. */
    if (in_tree && in_tree->zone_key && string_equal(key, REGION_LABEL))
        return 0;
    cleanup_vector struct vector values = {};
    value_each (value, value_get_member(expression, "values"))
        vector_append(&values, (char *)string_or_default(value->text, ""));
    return restrict_topologies(candidates, key, &values, err);
}

static int add_term(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                    const struct document_value *term, struct error *err)
{
    const struct document_value *expressions = value_get_member(term, "matchExpressions");
    if (!expressions)
        expressions = value_get_member(term, "matchLabelExpressions");
    if (value_get_first_child(value_get_member(term, "matchFields")) ||
        !value_get_first_child(expressions))
        return error_set_invalid("its node affinity has a term that is not made of labels alone");
    cleanup_message VolumeSpec *candidates = MESSAGE_NEW(volume_spec);
    repeated_add(candidates, required, MESSAGE_NEW(topology));
    size_t count = 0;
    value_each (expression, expressions) {
        if (++count > TERM_MAX_EXPRESSIONS)
            return fail_too_large(err);
        if (apply_expression(candidates, in_tree, expression, err) < 0)
            return -1;
    }
    if (candidates->n_required == 0)
        return error_set_invalid("its node affinity has a term that no node can satisfy");
    repeated_each (Topology, candidate, candidates, required)
        if (candidate->n_segments > 0)
            repeated_add(spec, required, message_copy(candidate));
    return spec->n_required > VOLUME_MAX_TOPOLOGIES ? fail_too_large(err) : 0;
}

int topology_add_terms(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                       const struct document_value *terms, struct error *err)
{
    if (!terms || terms->kind != VALUE_LIST)
        return error_set_invalid("its node affinity or topology has no list of terms");
    value_each (term, terms)
        if (add_term(spec, in_tree, term, err) < 0)
            return -1;
    return 0;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int topology_add_list(VolumeSpec *spec, const char *key, const char *list, const char *separator,
                      struct error *err)
{
    if (!key || !*list)
        return 0;
    repeated_each (Topology, candidate, spec, required)
        if (pairs_get(REPEATED(candidate, segments), key))
            return 0;
    cleanup_free char *copy = xstrdup(list);
    for (char *gap = copy; separator && (gap = strstr(gap, separator));)
        memset(gap, ' ', strlen(separator));
    cleanup_vector struct vector all = {}, values = {};
    for (char *rest = copy, *value;
         (value = strsep(&rest, " ")) && all.count <= VOLUME_MAX_TOPOLOGIES;)
        if (*value)
            vector_append(&all, value);
    if (all.count == 0 || all.count > VOLUME_MAX_TOPOLOGIES)
        return error_set_invalid("its list of zones is empty or too long");
    vector_sort(&all, compare_strings);
    vector_each (char, value, &all)
        if (values.count == 0 || !string_equal(values.items[values.count - 1], value))
            vector_append(&values, value);
    if (spec->n_required == 0)
        repeated_add(spec, required, MESSAGE_NEW(topology));
    return restrict_topologies(spec, key, &values, err);
}

int topology_add_labels(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                        const struct document_value *labels, struct error *err)
{
    const char *zones = string_or_default(metadata_get_string(labels, ZONE_LABEL),
                                          metadata_get_string(labels, BETA_ZONE_LABEL));
    const char *region = string_or_default(metadata_get_string(labels, REGION_LABEL),
                                           metadata_get_string(labels, BETA_REGION_LABEL));
    /* vSphere, the only driver with regions, allows the separator in a zone name. */
    const char *separator = in_tree->region_key ? nullptr : ZONE_SEPARATOR;
    if (topology_add_list(spec, in_tree->zone_key, zones, separator, err) < 0)
        return -1;
    return topology_add_list(spec, in_tree->region_key, region, nullptr, err);
}
