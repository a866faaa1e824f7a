// An activation with no layer before it.
#include <string.h>

#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/ops/copy.h"

typedef struct {
    const ts_loops *loops;
    const ts_tensor *in, *out;
    ts_ending ending;
} job;

static ts_status activate_range(void *context, int64_t begin, int64_t end) {
    enum { CACHED = 2048 };
    const job *j = context;
    for (; begin < end; begin += CACHED) {
        int64_t count = TS_MIN(CACHED, end - begin);
        float *out = TS_ELEMENTS(float, j->out) + begin;
        memcpy(out, TS_ELEMENTS(float, j->in) + begin, (size_t)count * sizeof *out);
        j->loops->layers.finish(out, count, 1, count, j->ending);
    }
    return TS_OK;
}

ts_tensor *ts_cpu_activate(const ts_tensor *x, ts_activation activation) {
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    ts_temps t = {0};
    ts_tensor *out = ts_tensor_new_ordered(&ts_cpu, TS_FLOAT32, &x->shape, order);
    job j = {ts_cpu_loops(),
             ts_temp(&t, ts_arrange(x, TS_FLOAT32, order)),
             out,
             {.activation = activation}};
    ts_status status = j.loops && j.in && out
                           ? ts_parallel_for(x->size, ts_grain(2), activate_range, &j)
                           : TS_FAILED;
    return ts_temps_end(&t, ts_tensor_checked(out, status));
}
