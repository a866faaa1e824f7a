// The operators of ai.onnx.ml that look values up, or make and read maps.
#include "graph/ops/ml.h"
#include "tensor/core/text.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/sort.h"

static ts_tensor *find(ts_invocation *c, const ts_tensor *keys, const ts_tensor *x) {
    ts_tensor *index = ts_prepared_tensor(c->fusion.prepared);
    index = ts_keep(c, index ? index : ts_prepared_keep(c->fusion.prepared, ts_key_index(keys)));
    return ts_key_find(&c->temps, index, x);
}

static const ts_tensor *default_for(ts_invocation *c, ts_dtype dtype) {
    const ts_tensor *given = ts_attribute_tensor(c, "default_tensor"),
                    *text = ts_attribute_tensor(c, "default_string");
    int64_t as_integer = ts_attribute_int(c, "default_int64", -1);
    double number = ts_attribute_float(c, "default_float", -0.0);
    if (!given && dtype == TS_STRING)
        given = text ? text : ts_keep(c, ts_text_scalar("_Unused", 7));
    if (!given)
        given = ts_dtype_is_integer(dtype) ? ts_term_integer(&c->temps, as_integer)
                                           : ts_term_of(&c->temps, number);
    return ts_keep(c, ts_reshape(ts_term_as(&c->temps, given, dtype), TS_SHAPE(1)));
}

static ts_tensor *translate(ts_invocation *c, const ts_tensor *keys, const ts_tensor *values) {
    if (!keys || !values || keys->size != values->size)
        return keys && values ? ts_fail_null("it has %" PRId64 " keys and %" PRId64 " values",
                                             keys->size, values->size)
                              : NULL;
    const ts_tensor *parts[] = {values, default_for(c, values->dtype)};
    return ts_take(ts_keep(c, ts_concat(parts, 2, 0)), find(c, keys, c->in[0]), 0);
}

// Either way between strings and numbers.
static ts_tensor *translate_both_ways(ts_invocation *c, const ts_tensor *strings,
                                      const ts_tensor *numbers) {
    return c->in[0]->dtype == TS_STRING ? translate(c, strings, numbers)
                                        : translate(c, numbers, strings);
}

static ts_tensor *encode_labels(ts_invocation *c) {
    if (c->opset >= 2)
        return translate(
            c, ts_attribute_needed_tensor(c, "keys_tensor keys_strings keys_int64s keys_floats"),
            ts_attribute_needed_tensor(c,
                                       "values_tensor values_strings values_int64s values_floats"));
    const ts_tensor *classes = ts_attribute_needed_tensor(c, "classes_strings");
    return classes
               ? translate_both_ways(c, classes, ts_keep(c, ts_positions(ts_host(), classes->size)))
               : NULL;
}

static ts_tensor *map_categories(ts_invocation *c) {
    return translate_both_ways(c, ts_attribute_needed_tensor(c, "cats_strings"),
                               ts_attribute_needed_tensor(c, "cats_int64s"));
}

static ts_tensor *encode_one_hot(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *categories = ts_attribute_needed_tensor(c, "cats_strings cats_int64s");
    const ts_tensor *places = find(
        c, categories, c->in[0]->dtype == TS_STRING ? c->in[0] : ts_term_as(t, c->in[0], TS_INT64));
    int64_t least, most;
    if (!categories || !places || ts_integer_range(places, &least, &most))
        return NULL;
    if (!ts_attribute_int(c, "zeros", 1) && most == categories->size)
        return ts_fail_null("a value is not among its categories");
    return ts_cast(ts_term2(t, TS_OP_equal, ts_keep(c, ts_expand_dims(places, TS_SHAPE(-1))),
                            ts_keep(c, ts_positions(ts_host(), categories->size))),
                   TS_FLOAT32);
}

static const ts_collection *given_map(ts_invocation *c) {
    const ts_collection *map = ts_collection_in(c->in[0]);
    return map && map->kind == TS_MAP ? map : ts_fail_null("its input must be a map");
}

// One row, with the value that the map has for each of `wanted`, or else zero.
static ts_tensor *values_for(ts_invocation *c, const ts_collection *map, const ts_tensor *wanted,
                             ts_dtype dtype) {
    ts_temps *t = &c->temps;
    const ts_tensor *places = ts_key_find(t, ts_keep(c, ts_key_index(map->items[TS_KEYS])), wanted);
    const ts_tensor *parts[] = {ts_term_as(t, map->items[TS_VALUES], dtype),
                                ts_keep(c, ts_zeros(ts_host(), dtype, TS_SHAPE(1)))};
    return ts_reshape(ts_keep(c, ts_take(ts_keep(c, ts_concat(parts, 2, 0)), places, 0)),
                      TS_SHAPE(1, places ? places->size : 0));
}

static ts_tensor *vectorize_map(ts_invocation *c) {
    const ts_collection *map = given_map(c);
    return map ? values_for(c, map,
                            ts_attribute_needed_tensor(c, "string_vocabulary int64_vocabulary"),
                            map->items[TS_VALUES]->dtype)
               : NULL;
}

static ts_tensor *cast_map(ts_invocation *c) {
    static const ts_dtype dtypes[] = {TS_FLOAT32, TS_STRING, TS_INT64};
    ts_dtype dtype = dtypes[ts_attribute_choice(c, "cast_to", "TO_FLOAT TO_STRING TO_INT64")];
    bool sparse = ts_attribute_choice(c, "map_form", "DENSE SPARSE");
    int64_t width = ts_attribute_int(c, "max_map", 1);
    const ts_collection *map = given_map(c);
    return map ? values_for(
                     c, map,
                     ts_keep(c, sparse ? ts_positions(ts_host(), width)
                                       : ts_sort(map->items[TS_KEYS], 0, (ts_sort_parameters){0})),
                     dtype)
               : NULL;
}

static ts_tensor *zip_rows(ts_invocation *c) {
    const ts_tensor *labels = ts_class_labels(c), *x = ts_samples(c, TS_FLOAT32);
    if (!labels || !x || x->shape.dims[1] != labels->size)
        return labels && x ? ts_fail_null("it has %" PRId64 " labels", labels->size) : NULL;
    ts_tensor *rows = ts_collection_new(TS_SEQUENCE, x->shape.dims[0]);
    for (int i = 0; rows && i < x->shape.dims[0]; i++) {
        ts_temps t = {0};
        const ts_tensor *parts[] = {labels, ts_term_at(&t, x, 0, i)};
        ts_collection_set(&rows, i, ts_temps_end(&t, ts_collection_from(TS_MAP, parts, 2)));
    }
    return rows;
}

const ts_operator ts_lookup_operators[] = {
    {"ai.onnx.ml.CastMap", 1, 1, 1, cast_map, .traits = TS_ON_HOST | TS_COLLECTS},
    TS_ML_OPERATOR("CategoryMapper", map_categories),
    {"ai.onnx.ml.DictVectorizer", 1, 1, 1, vectorize_map, .traits = TS_ON_HOST | TS_COLLECTS},
    TS_ML_OPERATOR("LabelEncoder", encode_labels),
    TS_ML_OPERATOR("OneHotEncoder", encode_one_hot),
    TS_ML_OPERATOR("ZipMap", zip_rows),
    {0}};
