// The operators of ai.onnx.ml that prepare features.
#include <math.h>

#include "graph/ops/ml.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"

static ts_tensor *pick_features(ts_invocation *c) {
    const ts_tensor *x =
        c->in[0]->shape.rank == 1 ? ts_term_matrix(&c->temps, c->in[0], 0) : c->in[0];
    return ts_take(x, ts_keep(c, ts_flatten(c->in[1])), -1);
}

static ts_tensor *binarize(ts_invocation *c) {
    return ts_cast(
        ts_keep(c, ts_with_float(TS_OP_greater, c->in[0], ts_attribute_float(c, "threshold", 0))),
        c->in[0]->dtype);
}

// Each input is cut or padded to its width.
static ts_tensor *join_features(ts_invocation *c) {
    const ts_onnx_attribute *widths = ts_attribute(c, "inputdimensions", TS_ATTRIBUTE_INTS);
    if (!widths || widths->count != c->input_count)
        return ts_fail_null("it needs a width for each input");
    ts_collection *parts =
        ts_collection_in(ts_keep(c, ts_collection_new(TS_SEQUENCE, c->input_count)));
    for (int i = 0; parts && i < c->input_count; i++) {
        ts_temps t = {0};
        const ts_tensor *x =
            ts_term_as(&t, ts_term_matrix(&t, c->in[i], c->in[i]->shape.rank > 1), TS_FLOAT32);
        int64_t after[] = {0, x ? TS_MAX(widths->integers[i], -1) - x->shape.dims[1] : 0};
        parts->items[i] =
            ts_temps_end(&t, ts_pad(x, (int64_t[]){0, 0}, after, TS_PAD_CONSTANT, NULL));
    }
    return parts ? ts_concat((const ts_tensor *const *)parts->items, parts->count, 1) : NULL;
}

static const ts_tensor *parameter(ts_invocation *c, const ts_tensor *given, ts_dtype dtype) {
    return ts_term_beside(&c->temps, ts_term_as(&c->temps, given, dtype), c->in[0]);
}

static ts_tensor *impute(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0],
                    *fillers =
                        ts_attribute_needed_tensor(c, "imputed_value_floats imputed_value_int64s");
    double number = ts_attribute_float(c, "replaced_value_float", 0);
    int64_t as_integer = ts_attribute_int(c, "replaced_value_int64", 0);
    ts_tensor *missing;
    if (ts_dtype_is_integer(x->dtype))
        missing = ts_term2(t, TS_OP_equal, x, ts_term_integer(t, as_integer));
    else if (isnan(number))
        missing = ts_term1(t, TS_OP_isnan, x);
    else
        missing = ts_term2(t, TS_OP_equal, x, ts_term_of(t, number));
    return ts_ternary(TS_OP_where, missing, parameter(c, fillers, x->dtype), x);
}

// A row whose norm is zero stays as it is.
static ts_tensor *normalize_rows(ts_invocation *c) {
    static const ts_reduction folds[] = {TS_REDUCE_max, TS_REDUCE_sum, TS_REDUCE_sum_squares};
    ts_temps *t = &c->temps;
    ts_reduction fold = folds[ts_attribute_choice(c, "norm", "MAX L1 L2")];
    const ts_tensor *x = ts_term_as(t, c->in[0], TS_FLOAT32);
    ts_tensor *norm =
        ts_keep(c, ts_reduce(fold, fold == TS_REDUCE_sum ? ts_term1(t, TS_OP_abs, x) : x,
                             (ts_over){TS_SHAPE(-1), true}, TS_NO_DTYPE));
    norm = fold == TS_REDUCE_sum_squares ? ts_term1(t, TS_OP_sqrt, norm) : norm;
    return ts_binary(TS_OP_divide, x, ts_term3(t, TS_OP_where, norm, norm, ts_term_of(t, 1)));
}

static ts_tensor *rescale(ts_invocation *c) {
    ts_temps *t = &c->temps;
    ts_dtype dtype = c->in[0]->dtype == TS_FLOAT64 ? TS_FLOAT64 : TS_FLOAT32;
    const ts_tensor *y = ts_term_as(t, c->in[0], dtype), *offset = ts_attribute_tensor(c, "offset"),
                    *scale = ts_attribute_tensor(c, "scale");
    y = offset ? ts_term2(t, TS_OP_subtract, y, parameter(c, offset, dtype)) : y;
    return ts_cast(scale ? ts_term2(t, TS_OP_multiply, y, parameter(c, scale, dtype)) : y,
                   TS_FLOAT32);
}

const ts_operator ts_preprocess_operators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, 2, 2, pick_features, .data_inputs = 1},
    {"ai.onnx.ml.Binarizer", 1, 1, 1, binarize},
    {"ai.onnx.ml.FeatureVectorizer", 1, 1, TS_MANY, join_features},
    {"ai.onnx.ml.Imputer", 1, 1, 1, impute},
    {"ai.onnx.ml.Normalizer", 1, 1, 1, normalize_rows},
    {"ai.onnx.ml.Scaler", 1, 1, 1, rescale},
    {0}};
