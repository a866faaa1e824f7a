// Operators that draw random numbers.
#include "tensor/ops/random.h"

#include <string.h>

#include "base/heap.h"
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"

typedef struct {
    ts_prepared base;
    ts_generator generator;
} stream;

static void stream_free(ts_prepared *prepared) {
    free(prepared);
}

// A node with a seed has a stream of its own, which goes on from run to run.
static ts_generator *generator_of(ts_invocation *c, const ts_tensor *seed) {
    ts_prepared **kept = c->fusion.prepared;
    if (!seed)
        return ts_random_default();
    if (!*kept) {
        stream *made = ts_heap_zeros(1, sizeof *made);
        if (!made)
            return NULL;
        *made = (stream){{stream_free}};
        memcpy(&made->generator.seed, seed->data, (size_t)TS_MIN(ts_dtype_size(seed->dtype), 8));
        *kept = &made->base;
    }
    return &((stream *)*kept)->generator;
}

static ts_tensor *draw(ts_invocation *c, ts_distribution distribution, ts_device *device,
                       ts_dtype dtype, const ts_shape *shape) {
    ts_generator *generator = generator_of(c, ts_attribute_tensor(c, "seed"));
    return generator ? ts_keep(c, ts_random_floats(generator, distribution, device,
                                                   dtype == TS_FLOAT64 ? dtype : TS_FLOAT32, shape))
                     : NULL;
}

static ts_tensor *uniform_like(ts_invocation *c, const ts_tensor *x) {
    return draw(c, TS_UNIFORM, ts_tensor_device(x), x->dtype, &x->shape);
}

static ts_tensor *noise(ts_invocation *c) {
    const ts_tensor *like = ts_input(c, 0);
    ts_shape shape = like ? like->shape : ts_list_shape(c, ts_attribute_list(c, "shape"));
    ts_dtype dtype = ts_attribute_dtype(c, "dtype", like ? like->dtype : TS_FLOAT32);
    bool normal = ts_variant(c) == TS_NORMAL;
    double start = ts_attribute_float(c, normal ? "mean" : "low", 0),
           spread = normal ? ts_attribute_float(c, "scale", 1)
                           : ts_attribute_float(c, "high", 1) - start;
    if (ts_dtype_kind(dtype) != TS_KIND_FLOAT)
        return ts_fail_null("it makes floats, not %s", ts_dtype_name(dtype));
    ts_tensor *x = draw(c, (ts_distribution)ts_variant(c), ts_device_for(c, &shape), dtype, &shape);
    return ts_cast(ts_term3(&c->temps, TS_OP_multiply_add, x, ts_term_of(&c->temps, spread),
                            ts_term_of(&c->temps, start)),
                   dtype);
}

static ts_tensor *bernoulli(ts_invocation *c) {
    return ts_cast(ts_term2(&c->temps, TS_OP_less, uniform_like(c, c->in[0]), c->in[0]),
                   ts_attribute_dtype(c, "dtype", c->in[0]->dtype));
}

// A draw's class is the number of running totals that it is not below.
static ts_tensor *multinomial(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    if (x->shape.rank != 2 || x->shape.dims[1] < 1)
        return ts_fail_null("it needs a row of logits for each of the batch");
    ts_tensor *totals = ts_keep(
        c, ts_scan(TS_REDUCE_sum, ts_keep(c, ts_softmax(ts_term_as(t, x, TS_FLOAT64), 1, false)), 1,
                   TS_FLOAT64));
    totals = ts_keep(
        c, ts_expand_dims(ts_keep(c, ts_narrow(totals, 1, 0, x->shape.dims[1] - 1)), TS_SHAPE(1)));
    ts_tensor *draws = draw(c, TS_UNIFORM, ts_tensor_device(x), TS_FLOAT64,
                            TS_SHAPE(x->shape.dims[0], ts_attribute_int(c, "sample_size", 1), 1));
    return ts_cast(
        ts_term_sum(t, ts_term2(t, TS_OP_greater_equal, draws, totals), TS_SHAPE(2), false),
        ts_attribute_dtype(c, "dtype", TS_INT32));
}

static ts_tensor *dropout(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    double ratio = ts_input_float(c, 1, ts_attribute_float(c, "ratio", 0.5));
    bool trains = c->opset < 7 ? !ts_attribute_int(c, "is_test", 0) : ts_input_int(c, 2, 0);
    ts_attribute_int(c, "seed", 0);
    trains &= c->device != &ts_meta; // shape inference draws nothing
    if (trains && !(ratio >= 0 && ratio < 1))
        return ts_fail_null("the ratio must be at least 0, and below 1");
    if (!trains && !ts_wants(c, 1))
        return ts_tensor_retain(x);
    ts_tensor *kept =
        trains
            ? ts_term2(t, TS_OP_greater_equal, uniform_like(c, x), ts_term_of(t, ratio))
            : ts_keep(c, ts_full(ts_tensor_device(x), TS_BOOL, &x->shape, ts_term_integer(t, 1)));
    if (ts_give(c, 1, ts_term_as(t, kept, c->opset < 10 ? x->dtype : TS_BOOL)))
        return NULL;
    return trains ? ts_with_float(TS_OP_divide, ts_term2(t, TS_OP_multiply, x, kept), 1 - ratio)
                  : ts_tensor_retain(x);
}

const ts_operator ts_random_operators[] = {
    {"Bernoulli", 15, 1, 1, bernoulli, .traits = TS_VARIES},
    {"Dropout", 1, 1, 3, dropout, .data_inputs = 1, TS_VARIES},
    {"Multinomial", 7, 1, 1, multinomial, .traits = TS_VARIES},
    {"RandomNormal", 1, 0, 0, noise, TS_NORMAL, .traits = TS_VARIES},
    {"RandomNormalLike", 1, 1, 1, noise, TS_NORMAL, .traits = TS_VARIES},
    {"RandomUniform", 1, 0, 0, noise, TS_UNIFORM, .traits = TS_VARIES},
    {"RandomUniformLike", 1, 1, 1, noise, TS_UNIFORM, .traits = TS_VARIES},
    {0}};
