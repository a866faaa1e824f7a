// Pooling. With channels last, a window is rows of channels, so the reduction loops do the work.
#include "tensor/pool.h"

#include "tensor/cpu/kernels.h"
#include "tensor/cpu/plane.h"
#include "tensor/threads.h"

typedef struct {
    const ts_loops *loops;
    const ts_pool_parameters *p;
    const ts_tensor *in, *out;
    const ts_fold_loops *fold;
} pooling;

// The cells of the input under one window, as if there were always three spatial axes.
typedef struct {
    int64_t offset; // in elements, of the first
    int64_t counts[TS_MAX_SPATIAL], steps[TS_MAX_SPATIAL];
    double divisor;
} cover;

static cover find_cover(const pooling *pool, int64_t pixel) {
    const ts_window *window = &pool->p->window;
    cover c = {.counts = {1, 1, 1}, .divisor = 1};
    for (int i = window->rank - 1, slot = TS_MAX_SPATIAL - 1; i >= 0; i--, slot--) {
        const ts_window_axis *a = &window->axes[i];
        int64_t length = pool->in->shape.dims[2 + i], places = pool->out->shape.dims[2 + i];
        int64_t start = pixel % places * a->stride - a->before;
        int64_t skipped = start < 0 ? ts_divide_up(-start, a->dilation) : 0;
        int64_t within =
            start < length ? TS_MIN(a->size, ts_divide_up(length - start, a->dilation)) : 0;
        c.counts[slot] = TS_MAX(within - skipped, 0);
        c.steps[slot] = a->dilation * pool->in->strides[2 + i];
        c.offset += (start + skipped * a->dilation) * pool->in->strides[2 + i];
        c.divisor *=
            (double)(pool->p->count_padding
                         ? TS_MIN(a->size, ts_divide_up(length + a->after - start, a->dilation))
                         : c.counts[slot]);
        pixel /= places;
    }
    c.offset += pixel * pool->in->strides[0];
    return c;
}

static void pool_channels(const pooling *pool, const cover *c, int64_t first, int64_t width,
                          char *out) {
    double sums[TS_PATCH];
    void *totals = pool->p->average ? (void *)sums : out;
    pool->fold->start(width, totals);
    for (int64_t i = 0; i < c->counts[0] && c->counts[2]; i++) {
        for (int64_t j = 0; j < c->counts[1]; j++) {
            int64_t at = c->offset + first + i * c->steps[0] + j * c->steps[1];
            pool->fold->columns(c->counts[2], width,
                                pool->in->data + at * ts_dtype_size(pool->in->dtype), c->steps[2],
                                totals);
        }
    }
    if (!pool->p->average)
        return;
    double share = 1 / c->divisor;
    for (int64_t i = 0; i < width; i++)
        sums[i] *= share;
    ts_array_cast(pool->loops, out, pool->out->dtype, sums, TS_FLOAT64, width);
}

static ts_status pool_pixels(void *context, int64_t begin, int64_t end) {
    const pooling *pool = context;
    int64_t channels = pool->in->shape.dims[1];
    for (int64_t pixel = begin; pixel < end; pixel++) {
        cover c = find_cover(pool, pixel);
        for (int64_t first = 0; first < channels; first += TS_PATCH)
            pool_channels(pool, &c, first, TS_MIN(channels - first, TS_PATCH),
                          pool->out->data +
                              (pixel * channels + first) * ts_dtype_size(pool->out->dtype));
    }
    return TS_OK;
}

ts_status ts_cpu_pool(const ts_call *call) {
    pooling pool = {ts_cpu_loops(), call->parameters, call->in[0], call->out[0], NULL};
    if (!pool.loops)
        return TS_FAILED;
    pool.fold =
        &pool.loops->reduce[pool.in->dtype]->folds[pool.p->average ? TS_REDUCE_sum : TS_REDUCE_max];
    int64_t channels = pool.in->shape.dims[1], cost = channels + 32;
    for (int i = 0; i < pool.p->window.rank; i++)
        cost *= TS_MIN(pool.p->window.axes[i].size, pool.in->shape.dims[2 + i]);
    return ts_parallel_for(pool.out->size / channels, ts_grain(cost), pool_pixels, &pool);
}
