// What the passes over quantised models share.
//
// A model in QDQ form has float operators between a DequantizeLinear for each input and a
// QuantizeLinear for the result. Each such group becomes one shortcut from bytes to bytes. As with
// any shortcut, the nodes run instead for inputs that it does not fit.
#ifndef TS_PASSES_QUANTIZED_H
#define TS_PASSES_QUANTIZED_H

#include "graph/passes/passes.h"
#include "tensor/ops/integer.h"

// A QuantizeLinear or a DequantizeLinear of bytes, with one constant scale and zero point.
typedef struct {
    ts_step *step;
    float scale;
    ts_byte_form form;
} ts_conversion;

// The DequantizeLinear that gives this input of the step, from bytes that are not constant.
bool ts_find_dequantizing(const ts_plan *plan, const ts_step *step, int input,
                          ts_conversion *found);

enum { TS_MOST_MEMBERS = 24 };

// Steps that are to become one, in the order in which they run.
typedef struct {
    ts_plan *plan;
    int count;
    struct {
        ts_step *step;
        int *read_as; // for a DequantizeLinear, which others may read too: the input that it feeds
    } members[TS_MOST_MEMBERS];
} ts_group;

void ts_group_add(ts_group *group, ts_step *step);
void ts_group_add_source(ts_group *group, ts_step *reader, int input);

// The one step that reads the result of the last member, or NULL.
ts_step *ts_group_next(const ts_group *group);

// Adds the QuantizeLinear that alone reads the group's result, perhaps through a Relu or a Clip,
// which then narrows the form. Without one, it changes nothing.
bool ts_group_add_quantizing(ts_group *group, ts_conversion *found);

// Puts a shortcut with those inputs in the place of the last member, and gives it a copy of
// `details`. The shortcut's own resources are the plan's from then on, or are freed.
ts_status ts_group_replace(const ts_group *group, const int *inputs, int input_count,
                           ts_shortcut shortcut, const void *details, size_t size);

// Each looks at the group around one step, and replaces it if it can.
ts_status ts_find_static_layer(ts_plan *plan, ts_step *step);
ts_status ts_find_dynamic_layer(ts_plan *plan, ts_step *step);

// Whether the step is an integer layer that gives bytes, and could take in a residual.
bool ts_layer_takes_residual(const ts_step *step);

// Replaces the group, whose first member is such a layer, with the layer and that residual.
ts_status ts_layer_add_residual(const ts_group *group, int residual, ts_dtype dtype,
                                ts_combination combination);

#endif
