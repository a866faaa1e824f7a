// The experimental operators that ONNX retired, and that ONNX Runtime still accepts.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/normalize.h"

static ts_tensor *number(ts_invocation *c, const char *name, double otherwise) {
    return ts_term_of(&c->temps, ts_attribute_float(c, name, otherwise));
}

static ts_tensor *affine(ts_invocation *c) {
    return ts_ternary(TS_OP_multiply_add, c->in[0], number(c, "alpha", 1), number(c, "beta", 0));
}

// alpha f(beta x)
static ts_tensor *stretched(ts_invocation *c) {
    ts_tensor *inner = ts_term2(&c->temps, TS_OP_multiply, c->in[0], number(c, "beta", 1));
    return ts_binary(TS_OP_multiply, ts_term1(&c->temps, (ts_op)ts_variant(c), inner),
                     number(c, "alpha", 1));
}

static ts_tensor *scale(ts_invocation *c) {
    return ts_binary(TS_OP_multiply, c->in[0], number(c, "scale", 1));
}

static ts_tensor *scale_image(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *bias = ts_attribute_tensor(c, "bias");
    if (!bias)
        return scale(c);
    if (x->shape.rank < 2)
        return ts_fail_null("it needs an axis of channels");
    bias = ts_term_beside(&c->temps, ts_term_as(&c->temps, bias, x->dtype), x);
    return ts_ternary(TS_OP_multiply_add, x, number(c, "scale", 1),
                      ts_keep(c, ts_along_axis(bias, x, 1)));
}

// The border is left, top, right, bottom; a height and a width in `scale` replace the last two.
static ts_tensor *crop(ts_invocation *c) {
    ts_list border = ts_attribute_list(c, "border"), size = ts_attribute_list(c, "scale");
    const ts_tensor *x = c->in[0];
    if (x->shape.rank != 4 || border.count != 4 || (size.count != 0 && size.count != 2))
        return ts_fail_null("it needs images, four borders, and no size or two");
    for (int i = 0; x && i < 2; i++) {
        int64_t length = x->shape.dims[2 + i], before = border.items[1 - i],
                after = border.items[3 - i];
        if (before < 0 || before > length || after < 0 || after > length)
            return ts_fail_null("its borders do not fit the image");
        x = ts_keep(
            c, ts_narrow(x, 2 + i, before, size.count ? size.items[i] : length - before - after));
    }
    return ts_tensor_retain(x);
}

const ts_operator ts_legacy_operators[] = {
    {"Affine", 1, 1, 1, affine},
    {"Crop", 1, 1, 1, crop},
    {"ImageScaler", 1, 1, 1, scale_image},
    {"ParametricSoftplus", 1, 1, 1, stretched, TS_OP_softplus},
    {"Scale", 1, 1, 1, scale},
    {"ScaledTanh", 1, 1, 1, stretched, TS_OP_tanh},
    {0}};
