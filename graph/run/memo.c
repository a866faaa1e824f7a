// What a step that works on shapes alone gave last. As in make, it is out of date when one of its
// inputs has changed since it was made.
#include <string.h>

#include "graph/run/step.h"
#include "tensor/core/layout.h"

enum { MOST_KEPT_BYTES = 1 << 20, MOST_COMPARED_BYTES = 128 };

static bool is_current(const ts_plan *plan, const ts_step *step, const ts_tensor *first) {
    const ts_memo *memo = step->memo;
    if (memo->measures)
        return memo->made && !ts_collection_in(first) &&
               ts_shape_equal(&first->shape, &memo->shape);
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i] != TS_NO_VALUE && plan->slots[step->inputs[i]].changed > memo->made)
            return false;
    return memo->made;
}

ts_tensor *ts_memo_recall(const ts_plan *plan, const ts_step *step, const ts_tensor *first) {
    return step->memo->result && is_current(plan, step, first)
               ? ts_tensor_retain(step->memo->result)
               : NULL;
}

static bool is_same(const ts_tensor *a, const ts_tensor *b) {
    return a && b && a->dtype == b->dtype && ts_shape_equal(&a->shape, &b->shape) &&
           ts_tensor_bytes(a) <= MOST_COMPARED_BYTES && ts_layout_is_contiguous(a) &&
           ts_layout_is_contiguous(b) &&
           (!a->size || memcmp(a->data, b->data, ts_tensor_bytes(a)) == 0);
}

void ts_memo_store(ts_plan *plan, const ts_step *step, const ts_tensor *first,
                   const ts_tensor *result) {
    ts_memo *memo = step->memo;
    bool keeps = ts_is_on_host(result) && !ts_collection_in(result) &&
                 ts_dtype_is_number(result->dtype) && result->storage->bytes <= MOST_KEPT_BYTES;
    const ts_tensor *kept = keeps ? result : NULL;
    if (!is_current(plan, step, first) && !is_same(memo->result, kept))
        plan->slots[step->outputs[0]].changed = ++plan->clock;
    memo->made = ++plan->clock;
    if (memo->measures)
        memo->shape = first->shape;
    ts_tensor_replace(&memo->result, ts_tensor_retain(kept));
}
