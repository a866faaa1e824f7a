// The values of one run of one graph: who holds them, where they lie, and when they are freed.
#ifndef TS_VALUES_H
#define TS_VALUES_H

#include "graph/passes/plan.h"

typedef struct {
    ts_tensor *tensor;
    ts_tensor *placed; // its copy on the other device, once a step has needed it there
    int uses;          // so far
    bool is_pinned;    // it was fed or set, and no node replaces it
    uint8_t purpose;   // a ts_purpose
} ts_live_value;

typedef struct {
    ts_plan *plan;
    ts_live_value *live; // for each slot
    bool keeps_all;      // none is freed at its last use
} ts_values;

// Borrowed. NULL for one that has not been made, and for a weight of a plan that is as written.
static inline const ts_tensor *ts_values_peek(const ts_values *values, int slot) {
    if (slot == TS_NO_VALUE)
        return NULL;
    const ts_tensor *made = values->live[slot].tensor;
    return made ? made : values->plan->slots[slot].constant;
}

// Sets *x to the value, owned, also if it is such a weight; or to NULL.
ts_status ts_values_fetch(const ts_values *values, int slot, ts_tensor **x);

// Takes `x` over.
void ts_values_put(const ts_values *values, int slot, ts_tensor *x);

// Whether nothing else can see the value's memory after its next use.
bool ts_values_is_expendable(const ts_values *values, int slot);

// Counts a use of each, and frees those that have had their last.
void ts_values_use(const ts_values *values, ts_slots slots);

// Frees those of a step's outputs that nothing reads.
void ts_values_drop_unread(const ts_values *values, const ts_step *step);

// Brings a step's inputs to the device where it is to run. An input whose entry in `held` is set is
// moved there, and any other is a value, whose copy is kept for its other readers.
ts_status ts_values_place(const ts_values *values, const ts_step *step, const ts_tensor **in,
                          ts_tensor **held);

// Lets go of the card's copies of those constants, which the step now keeps in another form.
void ts_values_note_packing(const ts_values *values, ts_step *step, uint32_t inputs);

// Sets *fed to `x` as a run takes it for that value: checked, converted and placed.
ts_status ts_values_admit(const ts_model *model, int slot, const ts_tensor *x, ts_tensor **fed);

// Marks the values that results of a purpose are made as, and tells a step of those among its own.
void ts_values_note_purposes(const ts_values *values, ts_bindings results);
void ts_values_tell_purposes(const ts_values *values, const ts_step *step, ts_fusion *fusion);

// A result, which counts as a use. That of a model is contiguous, lies on the model's device, and
// shares memory with nothing, unless it is a state. That of a subgraph is only owned.
ts_tensor *ts_values_take(const ts_values *values, int slot);

void ts_values_clear(const ts_values *values);

#endif
