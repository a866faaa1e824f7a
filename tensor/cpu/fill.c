// Kernels that work out each element from its position: ramps and random numbers.
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/plane.h"
#include "tensor/ops/create.h"

static void ramp_block(const ts_call *call, int64_t first, int64_t n, void *out) {
    const ts_ramp_parameters *p = call->parameters;
    union {
        uint64_t integers[TS_PATCH];
        double numbers[TS_PATCH];
    } block;
    for (int64_t i = 0; p->is_integer && i < n; i++)
        block.integers[i] =
            (uint64_t)p->start.integer + (uint64_t)(first + i) * (uint64_t)p->step.integer;
    for (int64_t i = 0; !p->is_integer && i < n; i++)
        block.numbers[i] = p->start.number + (double)(first + i) * p->step.number;
    ts_array_cast(ts_cpu_loops(), out, call->out[0]->dtype, &block,
                  p->is_integer ? TS_INT64 : TS_FLOAT64, n);
}

static ts_status fill_blocks(void *context, int64_t begin, int64_t end) {
    const ts_call *call = context;
    ts_dtype dtype = call->out[0]->dtype;
    for (int64_t first = begin; first < end; first += TS_PATCH) {
        char *out = call->out[0]->data + first * ts_dtype_size(dtype);
        int64_t n = TS_MIN(end - first, TS_PATCH);
        if (call->kernel == TS_KERNEL_RAMP)
            ramp_block(call, first, n, out);
        else
            ts_cpu_loops()->random(call->parameters, dtype, first, n, out);
    }
    return TS_OK;
}

ts_status ts_cpu_fill(const ts_call *call) {
    if (!ts_cpu_loops())
        return TS_FAILED;
    return ts_parallel_for(call->out[0]->size, 16L * TS_PATCH, fill_blocks, (void *)call);
}
