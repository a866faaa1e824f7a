// The elementwise operations that strings have: comparisons, joining and choosing. The output is
// always a new tensor.
#include "base/interrupt.h"
#include "tensor/core/text.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/walk.h"

static bool satisfies(ts_op op, int order) {
    if (order == 0)
        return op == TS_OP_equal || op == TS_OP_less_equal || op == TS_OP_greater_equal;
    if (order < 0)
        return op == TS_OP_not_equal || op == TS_OP_less || op == TS_OP_less_equal;
    return op == TS_OP_not_equal || op == TS_OP_greater || op == TS_OP_greater_equal;
}

static ts_status apply(ts_op op, const ts_tensor *out, void *const *at) {
    const ts_text **result = at[0];
    if (op == TS_OP_where) {
        *result = *(const ts_text **)at[*(const bool *)at[1] ? 2 : 3];
        return TS_OK;
    }
    const ts_text *a = *(const ts_text **)at[1], *b = *(const ts_text **)at[2];
    if (op == TS_OP_add)
        return ts_text_set_joined(out, result - (const ts_text **)(void *)out->data, a, b);
    *(bool *)at[0] = satisfies(op, ts_text_compare(a, b));
    return TS_OK;
}

ts_status ts_cpu_map_strings(const ts_call *call) {
    const ts_map_parameters *p = call->parameters;
    const ts_tensor *operands[] = {call->out[0], call->in[0], call->in[1],
                                   call->in[call->in[2] ? 2 : 1]};
    ts_walk walk;
    TS_TRY(ts_walk_init(&walk, operands, TS_COUNT(operands), false));
    for (int64_t index = 0; index < walk.total; index++) {
        ts_patch patch;
        ts_walk_patch(&walk, index, &patch);
        for (int64_t i = 0; i < patch.rows * patch.width; i++) {
            void *at[TS_COUNT(operands)];
            for (int k = 0; k < TS_COUNT(operands); k++) {
                const ts_plane *plane = &patch.planes[k];
                at[k] = plane->data + i / patch.width * plane->row_stride +
                        i % patch.width * plane->stride;
            }
            TS_TRY(apply(p->op, call->out[0], at));
        }
        if (index > 0)
            TS_TRY(ts_interrupt_check());
    }
    return TS_OK;
}
