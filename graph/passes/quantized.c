// Finds the conversions around a step, and makes a shortcut of the group.
#include "graph/passes/quantized.h"

#include <math.h>

static bool read_conversion(const ts_plan *plan, ts_step *step, ts_conversion *found) {
    double scale, zero;
    if (step->input_count != 3 || step->inputs[0] == TS_NO_VALUE ||
        step->node->proto->output_count != 1 || !ts_plan_number(plan, step->inputs[1], &scale) ||
        !ts_plan_number(plan, step->inputs[2], &zero))
        return false;
    ts_dtype dtype = ts_plan_constant(plan, step->inputs[2])->dtype;
    *found = (ts_conversion){step, (float)scale};
    if (!ts_dtype_is_byte(dtype) || ts_plan_constant(plan, step->inputs[1])->dtype != TS_FLOAT32)
        return false;
    found->form = ts_byte_form_of(dtype, (int32_t)zero);
    ts_invocation c = ts_step_attributes(step);
    ts_attribute_int(&c, "axis", 1);     // one scale serves every axis
    ts_attribute_int(&c, "saturate", 1); // and integers always do
    // Within these bounds, no ratio or product of two or three scales leaves float32.
    return scale > 1e-12 && scale < 1e12 && ts_require_understood(&c) == TS_OK;
}

bool ts_find_dequantizing(const ts_plan *plan, const ts_step *step, int input,
                          ts_conversion *found) {
    if (input >= step->input_count || step->inputs[input] == TS_NO_VALUE)
        return false;
    ts_step *source = plan->slots[step->inputs[input]].producer;
    return ts_step_is(source, "DequantizeLinear") && read_conversion(plan, source, found) &&
           !ts_plan_constant(plan, source->inputs[0]);
}

void ts_group_add(ts_group *group, ts_step *step) {
    group->members[group->count].step = step;
    group->members[group->count++].read_as = NULL;
}

void ts_group_add_source(ts_group *group, ts_step *reader, int input) {
    ts_group_add(group, group->plan->slots[reader->inputs[input]].producer);
    group->members[group->count - 1].read_as = &reader->inputs[input];
}

ts_step *ts_group_next(const ts_group *group) {
    return ts_plan_sole_reader(group->plan, group->members[group->count - 1].step->outputs[0]);
}

static int32_t quantized(float x, const ts_conversion *q) {
    float byte = rintf(x / q->scale) + (float)q->form.zero;
    return (int32_t)fminf(fmaxf(byte, (float)q->form.least), (float)q->form.most);
}

bool ts_group_add_quantizing(ts_group *group, ts_conversion *found) {
    ts_step *next = ts_group_next(group), *clip = NULL;
    ts_activation a = {0};
    if ((ts_step_is(next, "Relu") || ts_step_is(next, "Clip")) &&
        ts_step_activation(group->plan, next, &a)) {
        clip = next;
        next = ts_plan_sole_reader(group->plan, clip->outputs[0]);
    }
    if (!ts_step_is(next, "QuantizeLinear") || !read_conversion(group->plan, next, found))
        return false;
    if (clip) {
        int32_t most = quantized(a.op == TS_OP_relu ? INFINITY : a.operands[1], found);
        found->form.least = TS_MIN(quantized(a.operands[0], found), most);
        found->form.most = most;
        ts_group_add(group, clip);
    }
    ts_group_add(group, next);
    return true;
}

// A source that has other readers stays for them, and the part is a copy with a slot of its own.
static ts_status copy_source(ts_plan *plan, ts_step *part, int *read_as) {
    int *inputs = ts_arena_alloc(&plan->arena, (size_t)part->input_count + 1, sizeof *inputs);
    if (!inputs)
        return TS_FAILED;
    for (int i = 0; i < part->input_count; i++) {
        inputs[i] = part->inputs[i];
        if (inputs[i] != TS_NO_VALUE)
            plan->slots[inputs[i]].uses++;
    }
    plan->slots[*read_as].uses--;
    *read_as = plan->slot_count++;
    plan->slots[*read_as].uses = 1;
    part->inputs = inputs;
    part->outputs = inputs + part->input_count;
    part->outputs[0] = *read_as;
    return TS_OK;
}

static ts_status take_member(ts_plan *plan, ts_shortcut *made, ts_step *step, int *read_as) {
    if (step->shortcut) {
        for (int i = 0; i < step->shortcut->part_count; i++)
            made->parts[made->part_count++] = step->shortcut->parts[i];
        step->shortcut->part_count = 0;
    } else {
        made->parts[made->part_count++] = *step;
    }
    if (read_as && plan->slots[*read_as].uses > 1)
        return copy_source(plan, &made->parts[made->part_count - 1], read_as);
    step->node = NULL;
    return TS_OK;
}

static bool is_made_by_a_part(const ts_shortcut *s, int slot) {
    for (int i = 0; i < s->part_count; i++)
        if (s->parts[i].outputs[0] == slot)
            return true;
    return false;
}

static ts_status list_reads(ts_plan *plan, ts_shortcut *s) {
    size_t most = 0;
    for (int i = 0; i < s->part_count; i++)
        most += (size_t)s->parts[i].input_count;
    if (!(s->reads.items = ts_arena_alloc(&plan->arena, most, sizeof(int))))
        return TS_FAILED;
    for (const ts_step *part = s->parts; part < s->parts + s->part_count; part++)
        for (int i = 0; i < part->input_count; i++)
            if (part->inputs[i] != TS_NO_VALUE && !is_made_by_a_part(s, part->inputs[i]))
                s->reads.items[s->reads.count++] = part->inputs[i];
    return TS_OK;
}

static ts_status make_step(const ts_group *group, ts_step *step, ts_shortcut *made) {
    ts_plan *plan = group->plan;
    size_t parts = 0;
    for (int i = 0; i < group->count; i++) {
        const ts_shortcut *inner = group->members[i].step->shortcut;
        parts += inner ? (size_t)inner->part_count : 1;
    }
    step->inputs = ts_arena_alloc(&plan->arena, (size_t)step->input_count, sizeof(int));
    step->shortcut = ts_arena_alloc(&plan->arena, 1, sizeof *made);
    made->parts = ts_arena_alloc(&plan->arena, parts, sizeof(ts_step));
    if (!step->inputs || !step->shortcut || !made->parts || !made->details)
        return TS_FAILED;
    for (int i = 0; i < group->count; i++)
        TS_TRY(take_member(plan, made, group->members[i].step, group->members[i].read_as));
    return list_reads(plan, made);
}

ts_status ts_group_replace(const ts_group *group, const int *inputs, int input_count,
                           ts_shortcut shortcut, const void *details, size_t size) {
    ts_plan *plan = group->plan;
    ts_step *last = group->members[group->count - 1].step;
    ts_step step = {last->node, input_count, .outputs = last->outputs};
    shortcut.details = ts_arena_alloc(&plan->arena, 1, size);
    if (make_step(group, &step, &shortcut)) {
        ts_shortcut_release(&shortcut);
        return TS_FAILED;
    }
    memcpy(shortcut.details, details, size);
    memcpy(step.inputs, inputs, (size_t)input_count * sizeof *inputs);
    plan->widest = TS_MAX(plan->widest, input_count);
    *step.shortcut = shortcut;
    *last = step;
    ts_plan_link(plan, last);
    return TS_OK;
}
