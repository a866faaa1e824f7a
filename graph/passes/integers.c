// Keeps a quantised model's values in bytes from layer to layer. The layers themselves are in
// integer_layers.c; here is what lies between them.
#include "graph/ops/terms.h"
#include "graph/passes/quantized.h"

enum { MOST_JOINED = 6 }; // each may need a new slot, and two steps bring that many

// The details of the shortcuts here.
typedef struct {
    const ts_integer_layers *integers;
    int count;
    ts_dtype dtypes[MOST_JOINED];
    ts_rescaling rescalings[MOST_JOINED];
    ts_combination combination;
    ts_byte_form result;
} byte_work;

// A step whose data inputs are all dequantised, and whose result is quantised.
typedef struct {
    ts_group group;
    ts_conversion from[MOST_JOINED], to;
    int inputs[MOST_JOINED];
    byte_work work;
} surrounded;

static bool find_surroundings(surrounded *s, ts_plan *plan, ts_step *step, int count) {
    *s = (surrounded){.group = {plan}, .work = {plan->model->device->packer->integers, count}};
    if (count < 1 || count > MOST_JOINED || step->node->proto->output_count != 1)
        return false;
    for (int i = 0; i < count; i++) {
        if (!ts_find_dequantizing(plan, step, i, &s->from[i]))
            return false;
        ts_group_add_source(&s->group, step, i);
    }
    ts_group_add(&s->group, step);
    if (!ts_group_add_quantizing(&s->group, &s->to))
        return false;
    s->work.result = s->to.form;
    for (int i = 0; i < count; i++) {
        s->inputs[i] = s->from[i].step->inputs[0];
        s->work.dtypes[i] = s->from[i].form.dtype;
        s->work.rescalings[i] =
            (ts_rescaling){s->from[i].form.zero, s->from[i].scale / s->to.scale};
    }
    return true;
}

static ts_status replace(const surrounded *s, ts_shortcut shortcut) {
    return ts_group_replace(&s->group, s->inputs, s->work.count, shortcut, &s->work,
                            sizeof s->work);
}

static bool has_its_dtypes(const ts_shortcut *s, const ts_tensor *const *in) {
    const byte_work *work = s->details;
    for (int i = 0; i < work->count; i++)
        if (in[i]->dtype != work->dtypes[i])
            return false;
    return true;
}

// Sums and products.

static ts_tensor *run_combination(ts_shortcut *s, const ts_tensor *const *in) {
    const byte_work *work = s->details;
    return work->integers->combine(in[0], in[1], &work->combination);
}

static ts_combination combination_of(const surrounded *s, bool multiplies, int first) {
    ts_combination how = {
        multiplies, {s->work.rescalings[first], s->work.rescalings[1 - first]}, s->to.form};
    if (multiplies) // the product is divided by the result's scale only once
        how.operands[1].factor = s->from[1 - first].scale;
    return how;
}

// The layer that makes an operand, if nothing else reads that.
static ts_step *layer_before(const surrounded *s, int operand) {
    const ts_slot *slots = s->group.plan->slots, *bytes = &slots[s->inputs[operand]];
    bool is_private = bytes->uses == 1 && slots[s->from[operand].step->outputs[0]].uses == 1;
    return is_private && ts_layer_takes_residual(bytes->producer) ? bytes->producer : NULL;
}

static ts_status find_combination(ts_plan *plan, ts_step *step, bool multiplies) {
    surrounded s;
    if (!find_surroundings(&s, plan, step, 2))
        return TS_OK;
    for (int operand = 0; operand < 2; operand++) {
        if (!layer_before(&s, operand))
            continue;
        ts_group whole = {plan};
        ts_group_add(&whole, layer_before(&s, operand));
        for (int i = 0; i < s.group.count; i++)
            whole.members[whole.count++] = s.group.members[i];
        return ts_layer_add_residual(&whole, s.inputs[1 - operand], s.work.dtypes[1 - operand],
                                     combination_of(&s, multiplies, operand));
    }
    s.work.combination = combination_of(&s, multiplies, 0);
    return replace(&s, (ts_shortcut){has_its_dtypes, run_combination});
}

// Concatenation.

static bool parts_fit(const ts_shortcut *s, const ts_tensor *const *in) {
    int axis;
    if (!has_its_dtypes(s, in) || ts_shape_axis(&in[0]->shape, s->axis, &axis))
        return false;
    for (int i = 0; i < ((const byte_work *)s->details)->count; i++) {
        ts_shape shape = in[i]->shape;
        shape.dims[axis] = in[0]->shape.dims[axis];
        if (in[i]->size == 0 || !ts_shape_equal(&shape, &in[0]->shape))
            return false;
    }
    return true;
}

static ts_tensor *run_concat(ts_shortcut *s, const ts_tensor *const *in) {
    const byte_work *work = s->details;
    int axis = (int)(s->axis < 0 ? s->axis + in[0]->shape.rank : s->axis);
    return work->integers->concat(in, work->rescalings, work->count, axis, work->result);
}

static ts_status find_concat(ts_plan *plan, ts_step *step) {
    surrounded s;
    ts_invocation c = ts_step_attributes(step);
    int64_t axis = ts_attribute_needed_int(&c, "axis");
    if (ts_require_understood(&c) || !find_surroundings(&s, plan, step, step->input_count))
        return TS_OK;
    return replace(&s, (ts_shortcut){parts_fit, run_concat, .axis = axis});
}

// An activation of a byte has only 256 results, which are worked out once.

static ts_tensor *run_table(ts_shortcut *s, const ts_tensor *const *in) {
    return ((const byte_work *)s->details)->integers->look_up(in[0], s->factors);
}

static ts_status find_table(ts_plan *plan, ts_step *step, ts_activation activation) {
    surrounded s;
    if (!find_surroundings(&s, plan, step, 1))
        return TS_OK;
    uint8_t all[UINT8_MAX + 1];
    for (int i = 0; i <= UINT8_MAX; i++)
        all[i] = (uint8_t)i;
    const ts_integer_layers *integers = s.work.integers;
    ts_tensor *table = ts_tensor_from(s.work.dtypes[0], TS_SHAPE(TS_COUNT(all)), all);
    ts_tensor_replace(&table, integers->dequantize(table, s.from[0].scale, s.from[0].form.zero));
    ts_tensor_replace(&table, ts_activate(table, activation));
    ts_tensor_replace(&table, integers->quantize(table, s.to.scale, s.to.form));
    ts_tensor_replace(&table, ts_to_device(table, plan->model->device));
    return table ? replace(&s, (ts_shortcut){has_its_dtypes, run_table, .factors = table})
                 : TS_FAILED;
}

// Steps that only move or choose elements can do that with the bytes themselves.

static bool only_moves(const ts_step *step) {
    static const char *const names[] = {"MaxPool", "Reshape",   "Flatten",      "Transpose",
                                        "Squeeze", "Unsqueeze", "Slice",        "Gather",
                                        "Expand",  "Tile",      "DepthToSpace", "SpaceToDepth"};
    for (int i = 0; i < TS_COUNT(names); i++)
        if (ts_step_is(step, names[i]))
            return true;
    if (!ts_step_is(step, "Resize"))
        return false;
    ts_invocation c = ts_step_attributes(step);
    return strcmp(ts_attribute_string(&c, "mode", "nearest"), "nearest") == 0 &&
           strcmp(ts_attribute_string(&c, "coordinate_transformation_mode", ""),
                  "tf_crop_and_resize") != 0;
}

static void remove_step(ts_plan *plan, ts_step *step) {
    for (int i = 0; i < step->input_count; i++)
        ts_plan_drop_use(plan, step->inputs[i]);
    step->node = NULL;
}

static void read_bytes_directly(ts_plan *plan, ts_step *step, ts_step *source) {
    step->inputs[0] = source->inputs[0];
    plan->slots[step->inputs[0]].uses++;
    if (--plan->slots[source->outputs[0]].uses == 0)
        remove_step(plan, source);
    ts_plan_link(plan, step);
}

static void find_move(ts_plan *plan, ts_step *step) {
    surrounded s;
    if (!find_surroundings(&s, plan, step, 1) || s.from[0].scale != s.to.scale ||
        memcmp(&s.from[0].form, &s.to.form, sizeof s.to.form) != 0 ||
        ts_plan_sole_reader(plan, step->outputs[0]) != s.to.step)
        return;
    step->outputs = s.to.step->outputs;
    remove_step(plan, s.to.step);
    read_bytes_directly(plan, step, s.from[0].step);
}

static ts_status look_at(ts_plan *plan, ts_step *step) {
    ts_activation activation;
    ts_conversion from;
    if (ts_step_is(step, "MatMulInteger") || ts_step_is(step, "ConvInteger"))
        return ts_find_dynamic_layer(plan, step);
    if (step->shortcut || !ts_find_dequantizing(plan, step, 0, &from))
        return TS_OK;
    if (ts_step_is(step, "Conv") || ts_step_is(step, "MatMul") || ts_step_is(step, "Gemm"))
        return ts_find_static_layer(plan, step);
    if (ts_step_is_plain(step, "Add", 2) || ts_step_is_plain(step, "Sum", 2))
        return find_combination(plan, step, false);
    if (ts_step_is_plain(step, "Mul", 2))
        return find_combination(plan, step, true);
    if (ts_step_is(step, "Concat"))
        return find_concat(plan, step);
    if (ts_step_activation(plan, step, &activation))
        return find_table(plan, step, activation);
    if (ts_step_is(step, "Shape"))
        read_bytes_directly(plan, step, from.step);
    else if (only_moves(step))
        find_move(plan, step);
    return TS_OK;
}

ts_status ts_find_integer_work(ts_plan *plan) {
    const ts_packer *packer = plan->model->device->packer;
    if (!packer || !packer->integers)
        return TS_OK;
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (step->node)
            TS_TRY(look_at(plan, step));
    return TS_OK;
}
