#include "tensor/ops/conv.h"

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"

ts_status ts_conv_init(ts_conv_parameters *p, const ts_tensor *x, const ts_tensor *weights,
                       ts_window_lists lists) {
    if (x->shape.rank != weights->shape.rank)
        return ts_fail("the input %s and the weights %s differ in rank",
                       ts_shape_format(&x->shape).text, ts_shape_format(&weights->shape).text);
    lists.size.rank = 0;
    TS_TRY(ts_shape_extend(&lists.size, &weights->shape, 2, weights->shape.rank));
    return ts_window_init(&p->window, &x->shape, &lists);
}

ts_status ts_conv_shape(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                        ts_conv_parameters *p, ts_shape *shape) {
    int64_t filters = weights->shape.dims[0], channels = x->shape.dims[1], groups = p->groups;
    if (groups < 1 || channels == 0 || channels % groups || filters % groups ||
        channels / groups != weights->shape.dims[1])
        return ts_fail(
            "the channels of the input %s do not fit the weights %s in %" PRId64 " group(s)",
            ts_shape_format(&x->shape).text, ts_shape_format(&weights->shape).text, groups);
    if (bias && !ts_shape_equal(&bias->shape, TS_SHAPE(filters)))
        return ts_fail("the bias %s does not fit the weights %s",
                       ts_shape_format(&bias->shape).text, ts_shape_format(&weights->shape).text);
    TS_TRY(ts_window_resolve(&p->window, &x->shape, shape));
    shape->dims[1] = filters;
    return TS_OK;
}

typedef struct {
    const ts_tensor *in[3];
    ts_conv_parameters p;
    ts_shape shape;
    ts_dtype dtype;
} convolution;

static ts_status check(convolution *c) {
    const ts_tensor *x = c->in[0], *weights = c->in[1], *bias = c->in[2];
    if (!x || !weights || ts_result_dtype(c->in, bias ? 3 : 2, &c->dtype))
        return TS_FAILED;
    if (ts_dtype_kind(c->dtype) != TS_KIND_FLOAT)
        return ts_fail("needs floats, not %s and %s", ts_tensor_describe(x).text,
                       ts_tensor_describe(weights).text);
    return ts_conv_shape(x, weights, bias, &c->p, &c->shape);
}

// Takes over `out`, which is NULL after a failure.
static ts_tensor *run(const convolution *c, ts_tensor *out) {
    ts_temps t = {0};
    ts_call call = {TS_KERNEL_CONV, .parameters = &c->p};
    for (int i = 0; out && i < 3 && c->in[i]; i++) {
        call.in[i] = ts_temp(&t, ts_cast(c->in[i], out->dtype));
        out = ts_tensor_checked(out, call.in[i] ? TS_OK : TS_FAILED);
    }
    return ts_temps_end(&t, ts_cast(ts_temp(&t, ts_call_fill(out, call)), c->dtype));
}

static ts_dtype working_dtype(const convolution *c) {
    return ts_device_dtype(ts_tensor_device(c->in[0]), TS_KERNEL_CONV, c->dtype);
}

static ts_tensor *result_new(const convolution *c) {
    return ts_channels_last_new(ts_tensor_device(c->in[0]), working_dtype(c), &c->shape);
}

static ts_tensor *convolve(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                           ts_conv_parameters p) {
    convolution c = {{x, weights, bias}, .p = p};
    return check(&c) ? NULL : run(&c, result_new(&c));
}

ts_tensor *ts_conv(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                   ts_conv_parameters p) {
    ts_window_lists lists = ts_window_as_lists(&p.window);
    return TS_OPERATION(convolve(x, weights, bias, p), "conv", TS_INPUTS(x, weights, bias),
                        TS_SETTINGS(TS_WINDOW_SETTINGS(p.window, lists),
                                    TS_INTEGER("groups", p.groups), TS_FLAG("relu", p.relu)));
}

static ts_tensor *add_apart(convolution *c, const ts_tensor *addend) {
    bool relu = c->p.relu;
    c->p.relu = false;
    ts_tensor *sum = run(c, result_new(c));
    ts_tensor_replace(&sum, ts_binary(TS_OP_add, sum, addend));
    if (relu)
        ts_tensor_replace(&sum, ts_unary(TS_OP_relu, sum));
    return sum;
}

ts_tensor *ts_conv_add(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                       ts_conv_parameters p, const ts_tensor *addend, bool expendable) {
    convolution c = {{x, weights, bias}, .p = p};
    if (!addend || check(&c))
        return NULL;
    if (addend->dtype != c.dtype || !ts_shape_equal(&addend->shape, &c.shape))
        return add_apart(&c, addend);
    c.p.accumulate = true;
    if (expendable && !ts_layout_may_overlap(addend, x))
        return run(&c, ts_channels_last(addend, working_dtype(&c)));
    ts_tensor *out = result_new(&c);
    return run(&c, ts_tensor_checked(out, ts_copy_into(out, addend)));
}
