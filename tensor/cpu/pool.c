// Pooling. With channels last, a window is rows of channels, so the reduction loops can do the work
// where the loops for small windows of float32 do not apply.
#include "tensor/ops/pool.h"

#include "base/threads.h"
#include "tensor/cpu/integer/kernels.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/plane.h"

enum { SMALL_WINDOW = 256 }; // whose sum float32 holds well enough

typedef struct {
    const ts_loops *loops;
    const ts_pool_parameters *p;
    const ts_tensor *in, *out;
    ts_sweep sweep;
    const ts_integer_kernels *bytes; // where those apply
} pooling;

static double share_of_each(const pooling *pool, const ts_run *run) {
    return 1 / (pool->p->count_padding
                    ? run->padded_cells
                    : (double)(run->inside[0] * run->inside[1] * run->inside[2]));
}

static void fold_channels(const pooling *pool, const ts_run *run, int64_t offset, int64_t width,
                          char *out) {
    const ts_fold_loops *fold = &pool->loops->reduce[pool->in->dtype]
                                     ->folds[pool->p->average ? TS_REDUCE_sum : TS_REDUCE_max];
    double sums[TS_PATCH];
    void *totals = pool->p->average ? (void *)sums : out;
    fold->start(width, totals);
    for (int64_t i = 0; i < run->inside[0]; i++)
        for (int64_t j = 0; j < run->inside[1]; j++) {
            int64_t at = ts_run_line(&pool->sweep, run, i, j) + offset;
            fold->columns(run->inside[2], width,
                          pool->in->data + at * ts_dtype_size(pool->in->dtype),
                          pool->sweep.cell_steps[2], totals);
        }
    if (!pool->p->average)
        return;
    double share = share_of_each(pool, run);
    for (int64_t i = 0; i < width; i++)
        sums[i] *= share;
    ts_array_cast(pool->loops, out, pool->out->dtype, sums, TS_FLOAT64, width);
}

static void pool_run(const pooling *pool, const ts_run *run, char *out) {
    const ts_layer_loops *layers = &pool->loops->layers;
    int64_t channels = pool->in->shape.dims[1], size = ts_dtype_size(pool->out->dtype);
    if (pool->bytes) {
        ts_byte_rows in = {TS_ELEMENTS(uint8_t, pool->in), channels, pool->in->dtype};
        pool->bytes->largest((uint8_t *)out, in, &pool->sweep, run);
        return;
    }
    if (pool->in->dtype == TS_FLOAT32 && channels >= layers->lanes &&
        pool->sweep.cells <= SMALL_WINDOW) {
        ts_channel_run r = {&pool->sweep, *run, channels, TS_ELEMENTS(float, pool->in),
                            .out = (float *)(void *)out};
        if (pool->p->average)
            layers->average(&r, (float)share_of_each(pool, run));
        else
            layers->largest(&r);
        return;
    }
    for (int64_t i = 0; i < run->count; i++)
        for (int64_t first = 0; first < channels; first += TS_PATCH)
            fold_channels(pool, run, i * pool->sweep.step + first,
                          TS_MIN(channels - first, TS_PATCH), out + (i * channels + first) * size);
}

static ts_status pool_pixels(void *context, int64_t begin, int64_t end) {
    const pooling *pool = context;
    for (int64_t pixel = begin; pixel < end;) {
        ts_run run = ts_sweep_run(&pool->sweep, pixel, end);
        pool_run(pool, &run,
                 pool->out->data +
                     pixel * pool->in->shape.dims[1] * ts_dtype_size(pool->out->dtype));
        pixel += run.count;
    }
    return TS_OK;
}

ts_status ts_cpu_pool(const ts_call *call) {
    pooling pool = {ts_cpu_loops(), call->parameters, call->in[0], call->out[0]};
    if (!pool.loops)
        return TS_FAILED;
    pool.sweep = ts_sweep_over(pool.in, &pool.p->window, &pool.out->shape);
    int64_t channels = pool.in->shape.dims[1];
    if (ts_dtype_is_byte(pool.in->dtype) && channels >= 16 &&
        !(pool.bytes = ts_cpu_integer_kernels()))
        return TS_FAILED;
    return ts_parallel_for(pool.out->size / channels, ts_sweep_grain(&pool.sweep, channels + 8),
                           pool_pixels, &pool);
}
