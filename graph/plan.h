// A plan: the flat list of steps that makes certain values from certain others.
#ifndef TS_PLAN_H
#define TS_PLAN_H

#include "graph/operator.h"

// A node, or a convolution with the nodes after it merged in.
typedef struct {
    const ts_node *node; // NULL once it has been folded or merged away
    int input_count;
    int *inputs, *outputs; // slots
    bool fused, relu;
    ts_prepared *prepared;
} ts_step;

// The first slots are the model's values; the planner adds others for constants that it makes.
typedef struct {
    ts_tensor *constant; // on the host
    ts_tensor *placed;   // its copy on the model's card, once a step has needed it there
    int uses;            // by steps, and as a result
    bool fed;
} ts_slot;

typedef struct ts_plan {
    ts_model *model;
    int feed_count, result_count, step_count, slot_count, widest;
    int *results;
    ts_step *steps;
    ts_slot *slots;
    ts_arena arena;
    bool observed; // every node that can run is a step, as the file has it
    bool ready;    // until then, steps are run only to fold them, on the host
} ts_plan;

// The model's plan for these values, which it keeps.
ts_plan *ts_plan_for(ts_model *model, ts_bindings feeds, ts_bindings results);
void ts_plan_free(ts_plan *plan);

// NULL when the slot's value is not known before the run.
static inline const ts_tensor *ts_plan_constant(const ts_plan *plan, int slot) {
    return slot == TS_NO_VALUE ? NULL : plan->slots[slot].constant;
}

// Counts one use less, and lets go of a constant that has none left.
void ts_plan_drop_use(ts_plan *plan, int slot);

// Runs a step on `in`, a tensor or NULL for each of its inputs. `out` has room for plan->widest, is
// all NULL, and gets just the outputs that have a slot. The message names the node and what it was
// given.
ts_status ts_step_run(const ts_plan *plan, ts_step *step, const ts_tensor *const *in,
                      ts_tensor **out, bool addend_expendable);

// The passes, in the order in which they run.
ts_status ts_fold_constants(ts_plan *plan);
ts_status ts_fuse_convolutions(ts_plan *plan);

// The input of a fused convolution that holds its addend.
enum { TS_CONV_ADDEND = 3 };

#endif
