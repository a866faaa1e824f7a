// Group normalisation as PyTorch exports it: the groups become the channels of an instance
// normalisation that neither scales nor shifts, and then the shape is put back.
#include "graph/ops/terms.h"
#include "graph/passes/pattern.h"
#include "tensor/ops/normalize.h"

enum { INPUT, SHAPE, WEIGHT, BIAS };

static bool is_per_channel(const ts_tensor *part, const ts_tensor *x) {
    return part->dtype == TS_FLOAT32 && part->shape.rank == x->shape.rank - 1 &&
           part->size == x->shape.dims[1] && part->shape.dims[0] == part->size;
}

static bool is_shape_of(const ts_tensor *lengths, const ts_tensor *x) {
    ts_shape shape = {x->shape.rank};
    return lengths->dtype == TS_INT64 && ts_shape_equal(&lengths->shape, TS_SHAPE(shape.rank)) &&
           ts_read(lengths, TS_INT64, shape.dims) == TS_OK && ts_shape_equal(&shape, &x->shape);
}

static bool fits(const ts_shortcut *s, const ts_tensor *const *in) {
    const ts_tensor *x = in[INPUT];
    return x->dtype == TS_FLOAT32 && x->shape.rank > 2 && x->size > 0 &&
           x->shape.dims[1] % s->variant == 0 && is_shape_of(in[SHAPE], x) &&
           is_per_channel(in[WEIGHT], x) && is_per_channel(in[BIAS], x);
}

static ts_tensor *run(ts_shortcut *s, const ts_tensor *const *in) {
    ts_temps t = {0};
    ts_affine affine = {ts_temp(&t, ts_flatten(in[WEIGHT])), ts_temp(&t, ts_flatten(in[BIAS]))};
    if (!affine.weight || !affine.bias)
        return ts_temps_end(&t, NULL);
    return ts_temps_end(&t, ts_group_norm(in[INPUT], s->variant, affine, s->number));
}

static bool understand(ts_invocation *part, ts_shortcut *s) {
    if (ts_node_is(part->node, "InstanceNormalization"))
        s->number = ts_attribute_float(part, "epsilon", 1e-5);
    return !ts_node_is(part->node, "Reshape") || !ts_attribute_int(part, "allowzero", 0);
}

static bool is_all(const ts_tensor *x, int64_t length, float value) {
    if (x->dtype != TS_FLOAT32 || !ts_shape_equal(&x->shape, TS_SHAPE(length)))
        return false;
    for (int64_t i = 0; i < length; i++)
        if (TS_ELEMENTS(float, x)[i * x->strides[0]] != value)
            return false;
    return true;
}

static bool accept(const ts_plan *plan, const ts_match *m, ts_shortcut *s) {
    const ts_tensor *grouping = ts_plan_constant(plan, ts_matched(m, 'g'));
    int64_t lengths[3];
    if (grouping->dtype != TS_INT64 || grouping->size != 3 ||
        ts_read(grouping, TS_INT64, lengths) || lengths[0] != 0 || lengths[1] < 1 ||
        lengths[1] > INT32_MAX || lengths[2] != -1)
        return false;
    s->variant = (int)lengths[1];
    return is_all(ts_plan_constant(plan, ts_matched(m, 'o')), lengths[1], 1) &&
           is_all(ts_plan_constant(plan, ts_matched(m, 'z')), lengths[1], 0);
}

ts_status ts_find_group_norms(ts_plan *plan) {
    static const ts_formula formula = {
        "Add(Mul(Reshape(InstanceNormalization(Reshape(x,$g),$o,$z),s),$w),$b)",
        "xswb",
        {fits, run},
        understand,
        accept};
    return plan->model->device->packer ? ts_find_formulas(plan, &formula, 1) : TS_OK;
}
