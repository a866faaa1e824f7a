#include "tensor/cpu/plain.h"

#include "tensor/core/operation.h"
#include "tensor/cpu/loops.h"

enum { MOST_ELEMENTS = 512 };

static inline bool is_plain(const ts_tensor *x, const ts_tensor *like) {
    if (x->weak || x->storage->device != &ts_cpu || x->dtype != like->dtype ||
        x->shape.rank != like->shape.rank)
        return false;
    for (int64_t i = x->shape.rank - 1, stride = 1; i >= 0; stride *= x->shape.dims[i--])
        if (x->strides[i] != stride || x->shape.dims[i] != like->shape.dims[i])
            return false;
    return true;
}

bool ts_plain_serves(ts_op op, const ts_tensor *a, const ts_tensor *b) {
    const ts_op_info *info = &ts_ops[op];
    if (ts_context.defers || ts_context.tracer)
        return false;
    bool fits = b && info->rule == TS_RULE_SAME && ts_dtype_is_integer(a->dtype);
    if (a->dtype == TS_FLOAT32 || a->dtype == TS_FLOAT64)
        fits = info->rule <= TS_RULE_DIVIDE && info->on_kind[TS_KIND_FLOAT] && op != TS_OP_power;
    return fits && info->arity <= 2 && a->size > 0 && a->size <= MOST_ELEMENTS && is_plain(a, a) &&
           (!b || is_plain(b, a));
}

ts_tensor *ts_plain_map(ts_op op, const ts_tensor *a, const ts_tensor *b, double number) {
    union {
        float singles[MOST_ELEMENTS];
        double doubles[MOST_ELEMENTS];
    } repeated;
    int64_t copies = !b && ts_ops[op].arity == 2 ? a->size : 0;
    for (int64_t i = 0; a->dtype == TS_FLOAT32 && i < copies; i++)
        repeated.singles[i] = (float)number;
    for (int64_t i = 0; a->dtype == TS_FLOAT64 && i < copies; i++)
        repeated.doubles[i] = number;
    const ts_loops *loops = ts_cpu_loops();
    ts_tensor *out = loops ? ts_tensor_new_same_layout(a) : NULL;
    if (out)
        loops->map[a->dtype][op](a->size, out->data,
                                 (const void *[]){a->data, b ? (void *)b->data : &repeated});
    return out;
}
