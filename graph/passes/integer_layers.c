// Makes one integer layer of a quantised product or convolution and what surrounds it.
//
//   static:   Quantize(Conv(Dequantize(x), Dequantize(weights), bias)), or with MatMul or Gemm
//   dynamic:  Cast(MatMulInteger(x, weights, zero)) * scale, or with ConvInteger
//
// A layer whose result is not quantised gives floats, and takes in a bias, an addend and an
// activation.
#include "graph/ops/terms.h"
#include "graph/ops/window.h"
#include "graph/passes/quantized.h"
#include "tensor/ops/normalize.h"

// The shortcut's inputs. The last two are those of a dynamic layer.
enum { INPUT, ADDEND, INPUT_ZERO, SCALE, INPUT_COUNT };

typedef struct {
    const ts_integer_layers *integers;
    enum { MATMUL, GEMM, CONV } kind;
    ts_dtype input, residual; // TS_NO_DTYPE where it is not known, or there is none
    int64_t columns, depth;   // of the weights; the depth is a matrix's rows, or all the channels
    ts_window window;
    ts_integer_finish finish; // but for its tensors
} layer;

static bool is_per_column(const layer *l, const ts_tensor *x, int most_rank) {
    if (!x || x->dtype != TS_FLOAT32 || x->shape.rank > most_rank)
        return false;
    int place = l->kind == CONV ? l->window.rank + 1 : 1;
    return x->size == 1 || (x->size == l->columns && ts_length_from_end(x, place) == x->size);
}

static bool find_shape(const layer *l, const ts_tensor *x, ts_window *window, ts_shape *shape) {
    int rank = x->shape.rank;
    if (l->kind != CONV)
        return ts_length_from_end(x, 1) == l->depth && (l->kind == GEMM ? rank == 2 : rank > 0);
    *window = l->window;
    if (rank != window->rank + 2 || x->shape.dims[1] != l->depth ||
        ts_window_resolve(window, &x->shape, shape))
        return false;
    shape->dims[1] = l->columns;
    return true;
}

static bool fits(const ts_shortcut *s, const ts_tensor *const *in) {
    const layer *l = s->details;
    const ts_tensor *x = in[INPUT], *zero = in[INPUT_ZERO];
    if (!ts_dtype_is_byte(x->dtype) || (l->input != TS_NO_DTYPE && x->dtype != l->input))
        return false;
    if (zero && (zero->dtype != x->dtype || zero->size != 1))
        return false;
    if (in[SCALE] && !is_per_column(l, in[SCALE], x->shape.rank))
        return false;
    if (in[ADDEND] && in[ADDEND]->dtype != (l->residual == TS_NO_DTYPE ? TS_FLOAT32 : l->residual))
        return false;
    ts_window window;
    ts_shape shape;
    return find_shape(l, x, &window, &shape);
}

static ts_tensor *run(ts_shortcut *s, const ts_tensor *const *in) {
    const layer *l = s->details;
    ts_integer_finish finish = l->finish;
    finish.factors = in[SCALE] ? in[SCALE] : s->factors;
    finish.floats.bias = s->bias;
    if (finish.gives == TS_GIVES_BYTES)
        finish.residual = in[ADDEND];
    else
        finish.floats.addend = in[ADDEND];
    if (ts_set_input_zero(&finish, in[INPUT_ZERO]))
        return NULL;
    if (l->kind != CONV)
        return l->integers->product(in[INPUT], s->packed, finish);
    ts_window window;
    ts_shape shape;
    find_shape(l, in[INPUT], &window, &shape);
    return l->integers->conv(in[INPUT], s->packed, &window, &shape, finish);
}

// A layer that is being put together.
typedef struct {
    ts_group group;
    layer layer;
    int inputs[INPUT_COUNT];
    const ts_tensor *weights, *zero, *bias;
    int column_axis; // of the weights
    int64_t groups;
} draft;

static draft draft_new(ts_plan *plan) {
    return (draft){.group = {plan},
                   .layer = {plan->model->device->packer->integers, .input = TS_NO_DTYPE,
                             .residual = TS_NO_DTYPE, .finish.gives = TS_GIVES_FLOATS},
                   .inputs = {TS_NO_VALUE, TS_NO_VALUE, TS_NO_VALUE, TS_NO_VALUE},
                   .groups = 1};
}

static bool read_convolution(draft *d, ts_invocation *c) {
    ts_conv_parameters p;
    const int64_t *dims = d->weights->shape.dims;
    if (ts_read_convolution(c, d->weights, d->weights, &p) || p.groups < 1 || dims[0] % p.groups)
        return false;
    d->groups = p.groups;
    d->layer.kind = CONV;
    d->layer.window = p.window;
    d->layer.depth = dims[1] * p.groups;
    return true;
}

static bool read_product(draft *d, ts_invocation *c) {
    d->column_axis = 1;
    if (ts_node_is(c->node, "Gemm")) {
        if (ts_attribute_float(c, "alpha", 1) != 1 || ts_attribute_float(c, "beta", 1) != 1 ||
            ts_attribute_int(c, "transA", 0))
            return false;
        d->layer.kind = GEMM;
        d->column_axis = ts_attribute_int(c, "transB", 0) ? 0 : 1;
    }
    d->layer.depth = d->weights->shape.dims[1 - d->column_axis];
    return d->weights->shape.rank == 2;
}

static bool is_one_or_per_column(const draft *d, const ts_tensor *x, ts_dtype dtype) {
    return x && x->dtype == dtype && x->shape.rank <= 1 &&
           (x->size == 1 || x->size == d->layer.columns);
}

// `zero` is a slot, which may be TS_NO_VALUE.
static bool read_layer(draft *d, const ts_step *step, int weights, int zero) {
    d->weights = ts_plan_constant(d->group.plan, weights);
    d->zero = ts_plan_constant(d->group.plan, zero);
    if (!d->weights || !ts_dtype_is_byte(d->weights->dtype) || d->weights->shape.rank < 2 ||
        d->weights->size == 0 || step->node->proto->output_count != 1 ||
        step->input_count > step->node->op->most_inputs)
        return false;
    ts_invocation c = ts_step_attributes(step);
    bool convolves = ts_node_is(step->node, "Conv") || ts_node_is(step->node, "ConvInteger");
    if (!(convolves ? read_convolution(d, &c) : read_product(d, &c)) || ts_require_understood(&c))
        return false;
    d->layer.columns = d->weights->shape.dims[d->column_axis];
    return d->weights->size / d->layer.columns <= TS_INT8_DEPTH &&
           (zero == TS_NO_VALUE || is_one_or_per_column(d, d->zero, d->weights->dtype));
}

static int optional_input(const ts_step *step, int index) {
    return index < step->input_count ? step->inputs[index] : TS_NO_VALUE;
}

// The other input of the next step, if that is this operator on the group's result and another
// value.
static int other_operand(const draft *d, const char *op) {
    const ts_step *next = ts_group_next(&d->group);
    if (!ts_step_is_plain(next, op, 2) || next->inputs[0] == next->inputs[1])
        return TS_NO_VALUE;
    return next->inputs[next->inputs[0] == d->group.members[d->group.count - 1].step->outputs[0]];
}

static void add_next(draft *d) {
    ts_group_add(&d->group, ts_group_next(&d->group));
}

static void add_bias(draft *d) {
    const ts_tensor *x = ts_plan_constant(d->group.plan, other_operand(d, "Add"));
    if (!d->bias &&
        is_per_column(&d->layer, x, d->layer.kind == CONV ? d->weights->shape.rank : 1)) {
        d->bias = x;
        add_next(d);
    }
}

static void add_float_finish(draft *d) {
    if ((d->inputs[ADDEND] = other_operand(d, "Add")) != TS_NO_VALUE)
        add_next(d);
    const ts_step *next = ts_group_next(&d->group);
    ts_activation activation;
    if (next && ts_step_activation(d->group.plan, next, &activation)) {
        d->layer.finish.floats.activation = activation;
        add_next(d);
    }
}

// Takes over the factors and the bias in `s`.
static ts_status pack_and_replace(const draft *d, ts_shortcut s) {
    const ts_integer_layers *integers = d->layer.integers;
    ts_device *device = d->group.plan->model->device;
    ts_tensor *weights = ts_to_device(d->weights, device);
    if (d->layer.kind != CONV)
        ts_tensor_replace(&weights, ts_move_axis(weights, d->column_axis, 1));
    if (weights && d->layer.kind == CONV)
        s.packed = integers->pack_filters(weights, d->zero, d->groups, &d->layer.window);
    else if (weights)
        s.packed = integers->pack_matrix(weights, d->zero);
    ts_tensor_release(weights);
    ts_tensor_replace(&s.bias, ts_to_device(s.bias, device));
    ts_tensor_replace(&s.factors, ts_to_device(s.factors, device));
    if (!s.packed || (d->bias && !s.bias) || (d->inputs[SCALE] == TS_NO_VALUE && !s.factors)) {
        ts_shortcut_release(&s);
        return TS_FAILED;
    }
    ts_constant_page_out(d->weights);
    s.fits = fits;
    s.run = run;
    s.multiply_adds = d->weights->size / d->layer.columns;
    return ts_group_replace(&d->group, d->inputs, INPUT_COUNT, s, &d->layer, sizeof d->layer);
}

// The scales of the weights, if there is one for all or for each column.
static const ts_tensor *weight_scales(const draft *d, const ts_step *source) {
    const ts_tensor *scales = ts_plan_constant(d->group.plan, source->inputs[1]);
    ts_invocation c = ts_step_attributes(source);
    int64_t axis = ts_attribute_int(&c, "axis", 1);
    if (!is_one_or_per_column(d, scales, TS_FLOAT32) || ts_require_understood(&c))
        return NULL;
    bool varies = scales->size > 1 || (d->zero && d->zero->size > 1);
    bool is_along_columns =
        axis == d->column_axis || axis + d->weights->shape.rank == d->column_axis;
    return !varies || is_along_columns ? scales : NULL;
}

static bool read_own_bias(draft *d, const ts_step *step) {
    int bias = optional_input(step, TS_LAYER_BIAS);
    d->bias = ts_plan_constant(d->group.plan, bias);
    return bias == TS_NO_VALUE || (d->bias && d->bias->dtype == TS_FLOAT32 &&
                                   ts_shape_equal(&d->bias->shape, TS_SHAPE(d->layer.columns)));
}

// x * times / over, rounded once.
static ts_tensor *rescaled(const ts_tensor *x, float times, float over) {
    ts_tensor *y = ts_cast(x, TS_FLOAT64);
    ts_tensor_replace(&y, ts_with_float(TS_OP_multiply, y, times));
    ts_tensor_replace(&y, ts_with_float(TS_OP_divide, y, over));
    ts_tensor_replace(&y, ts_cast(y, TS_FLOAT32));
    return y;
}

ts_status ts_find_static_layer(ts_plan *plan, ts_step *step) {
    ts_conversion from, to;
    if (!ts_find_dequantizing(plan, step, 0, &from) ||
        optional_input(step, TS_LAYER_WEIGHTS) == TS_NO_VALUE)
        return TS_OK;
    const ts_step *source = plan->slots[step->inputs[TS_LAYER_WEIGHTS]].producer;
    if (!ts_step_is(source, "DequantizeLinear") || source->input_count < 2 ||
        source->input_count > 3)
        return TS_OK;
    draft d = draft_new(plan);
    const ts_tensor *scales = NULL;
    if (!read_layer(&d, step, source->inputs[0], optional_input(source, 2)) ||
        !(scales = weight_scales(&d, source)) || !read_own_bias(&d, step))
        return TS_OK;

    d.inputs[INPUT] = from.step->inputs[0];
    d.layer.input = from.form.dtype;
    d.layer.finish.input_zero = from.form.zero;
    ts_group_add_source(&d.group, step, 0);
    ts_group_add_source(&d.group, step, TS_LAYER_WEIGHTS);
    ts_group_add(&d.group, step);
    add_bias(&d);
    float unit = 1;
    if (ts_group_add_quantizing(&d.group, &to)) {
        d.layer.finish.gives = TS_GIVES_BYTES;
        d.layer.finish.bytes = to.form;
        unit = to.scale;
    } else {
        add_float_finish(&d);
    }
    return pack_and_replace(&d, (ts_shortcut){.factors = rescaled(scales, from.scale, unit),
                                              .bias = rescaled(d.bias, 1, unit)});
}

static bool casts_to_float32(const ts_step *step) {
    if (!ts_step_is(step, "Cast") || step->input_count != 1 || step->node->proto->output_count != 1)
        return false;
    ts_invocation c = ts_step_attributes(step);
    return ts_attribute_dtype(&c, "to", TS_NO_DTYPE) == TS_FLOAT32 &&
           ts_require_understood(&c) == TS_OK;
}

ts_status ts_find_dynamic_layer(ts_plan *plan, ts_step *step) {
    draft d = draft_new(plan);
    if (optional_input(step, 0) == TS_NO_VALUE ||
        !read_layer(&d, step, optional_input(step, 1), optional_input(step, 3)))
        return TS_OK;
    ts_group_add(&d.group, step);
    if (!casts_to_float32(ts_group_next(&d.group)))
        return TS_OK;
    add_next(&d);
    if ((d.inputs[SCALE] = other_operand(&d, "Mul")) == TS_NO_VALUE)
        return TS_OK;
    add_next(&d);
    d.inputs[INPUT] = step->inputs[0];
    d.inputs[INPUT_ZERO] = optional_input(step, 2);
    add_bias(&d);
    add_float_finish(&d);
    return pack_and_replace(&d, (ts_shortcut){.bias = ts_tensor_retain(d.bias)});
}

bool ts_layer_takes_residual(const ts_step *step) {
    if (!step || !step->node || !step->shortcut || step->shortcut->run != run)
        return false;
    const layer *l = step->shortcut->details;
    return l->finish.gives == TS_GIVES_BYTES && l->residual == TS_NO_DTYPE;
}

ts_status ts_layer_add_residual(const ts_group *group, int residual, ts_dtype dtype,
                                ts_combination combination) {
    const ts_step *step = group->members[0].step;
    ts_shortcut *old = step->shortcut;
    ts_shortcut s = {fits,
                     run,
                     .packed = old->packed,
                     .factors = old->factors,
                     .bias = old->bias,
                     .multiply_adds = old->multiply_adds};
    old->packed = NULL;
    old->factors = NULL;
    old->bias = NULL;
    layer l = *(const layer *)old->details;
    l.residual = dtype;
    l.finish.combination = combination;
    int inputs[INPUT_COUNT] = {step->inputs[INPUT], residual, TS_NO_VALUE, TS_NO_VALUE};
    return ts_group_replace(group, inputs, INPUT_COUNT, s, &l, sizeof l);
}
