// A batch normalisation that follows no convolution, with any scale, shift and Relu after it, as
// one pass: a depthwise convolution with a window of one cell.
#include "graph/ops/terms.h"
#include "graph/passes/pattern.h"
#include "tensor/ops/normalize.h"

enum { INPUT, SCALE, SHIFT, MEAN, VARIANCE, FACTOR, TERM, OPERANDS };
enum { LEAST_CHANNELS = 16 };

static bool fits(const ts_shortcut *s, const ts_tensor *const *in) {
    (void)s;
    const ts_tensor *x = in[INPUT];
    return x->dtype == TS_FLOAT32 && ts_tensor_device(x)->packer && x->shape.rank == 4 &&
           x->size > 0 && x->shape.dims[1] == in[SCALE]->size;
}

// Gives the packed filters, and sets the bias.
static ts_packed *prepare(ts_shortcut *s, const ts_tensor *const *in) {
    ts_temps t = {0};
    ts_tensor *scale, *shift;
    ts_affine learned = {in[SCALE], in[SHIFT]};
    if (ts_batch_norm_fold(in[MEAN], in[VARIANCE], learned, s->number, &scale, &shift))
        return NULL;
    ts_temp(&t, scale);
    ts_temp(&t, shift);
    if (in[FACTOR]) {
        ts_tensor *factor = ts_temp(&t, ts_flatten(in[FACTOR]));
        scale = ts_term2(&t, TS_OP_multiply, scale, factor);
        shift = ts_term2(&t, TS_OP_multiply, shift, factor);
    }
    if (in[TERM])
        shift = ts_term2(&t, TS_OP_add, shift, ts_temp(&t, ts_flatten(in[TERM])));
    scale = ts_temp(&t, ts_reshape(scale, TS_SHAPE(-1, 1, 1, 1)));
    ts_packed *packed = NULL;
    if (scale && ts_tensor_replace(&s->bias, ts_cast(shift, TS_FLOAT32)) == TS_OK)
        packed = ts_tensor_device(in[INPUT])->packer->pack_filters(scale, scale->size);
    ts_temps_end(&t, NULL);
    return packed;
}

static ts_tensor *run(ts_shortcut *s, const ts_tensor *const *in) {
    static const ts_window one_cell = {2, {{1, 1, 1}, {1, 1, 1}}};
    if (!s->packed)
        s->packed = prepare(s, in);
    if (!s->packed)
        return NULL;
    return ts_packed_conv(in[INPUT], s->packed, &one_cell, &in[INPUT]->shape,
                          (ts_finish){s->bias, NULL, s->activation});
}

static bool understand(ts_invocation *part, ts_shortcut *s) {
    if (ts_node_is(part->node, "BatchNormalization"))
        s->number = ts_batch_norm_epsilon(part);
    s->activation.given |= ts_node_is(part->node, "Relu");
    return true;
}

static bool accept(const ts_plan *plan, const ts_match *m, ts_shortcut *s) {
    (void)s;
    int64_t channels = ts_plan_constant(plan, ts_matched(m, 's'))->size;
    bool fit = channels >= LEAST_CHANNELS && plan->model->device->packer;
    for (const char *letter = "stuvfa"; fit && *letter; letter++) {
        const ts_tensor *x = ts_plan_constant(plan, ts_matched(m, *letter));
        fit = !x || (x->dtype == TS_FLOAT32 &&
                     (*letter >= 's' ? ts_shape_equal(&x->shape, TS_SHAPE(channels))
                                     : ts_shape_equal(&x->shape, TS_SHAPE(channels, 1, 1)) ||
                                           ts_shape_equal(&x->shape, TS_SHAPE(1, channels, 1, 1))));
    }
    return fit;
}

#define NORM "BatchNormalization(x,$s,$t,$u,$v)"
#define AFFINE "[Add(Mul(" NORM ",$f),$a)|" NORM "]"

ts_status ts_find_channel_work(ts_plan *plan) {
    static const ts_formula formula = {"[Relu(" AFFINE ")|" AFFINE "]",
                                       "xstuvfa",
                                       {fits, run, .activation.op = TS_OP_relu},
                                       understand,
                                       accept};
    return ts_find_formulas(plan, &formula, 1);
}
