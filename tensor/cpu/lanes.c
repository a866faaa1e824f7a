// Kernels that run along the middle axis of (outer, n, inner): argmax and scans.
#include <string.h>

#include "base/interrupt.h"
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/plane.h"

typedef struct {
    const ts_loops *loops;
    const ts_reduce_parameters *p;
    const ts_tensor *in, *out;
    int64_t outer, n, inner;
    int64_t tiles; // runs of TS_PATCH lanes within `inner`
} lanes;

static lanes lanes_of(const ts_call *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    return (lanes){ts_cpu_loops(), call->parameters, call->in[0], call->out[0],
                   dims[0],        dims[1],          dims[2],     ts_divide_up(dims[2], TS_PATCH)};
}

static ts_status run_tiles(lanes *l, ts_range_fn work) {
    return ts_parallel_for(l->outer * l->tiles, ts_grain(l->n * TS_MIN(l->inner, TS_PATCH)), work,
                           l);
}

static char *element(const ts_tensor *x, int64_t index) {
    return x->data + index * ts_dtype_size(x->dtype);
}

static const ts_extreme_loops *extreme_loops(const lanes *l) {
    const ts_reduce_loops *loops = l->loops->reduce[l->p->loop];
    return l->p->reduction == TS_REDUCE_max ? &loops->largest : &loops->smallest;
}

static ts_status extreme_tiles(void *context, int64_t begin, int64_t end) {
    const lanes *l = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t outer = task / l->tiles, first = task % l->tiles * TS_PATCH;
        int64_t *out = (void *)element(l->out, outer * l->inner + first);
        const char *in = element(l->in, outer * l->n * l->inner + first);
        if (l->inner == 1)
            *out = extreme_loops(l)->row(l->n, in);
        else
            extreme_loops(l)->columns(l->n, TS_MIN(l->inner - first, TS_PATCH), in, l->inner, out);
    }
    return TS_OK;
}

enum { SEGMENTS = 64 };

typedef struct {
    const lanes *l;
    int64_t span, positions[SEGMENTS], values[SEGMENTS];
} contest;

static ts_status find_winner(void *context, int64_t begin, int64_t end) {
    contest *c = context;
    size_t size = (size_t)ts_dtype_size(c->l->in->dtype), segment = (size_t)(begin / c->span);
    c->positions[segment] = begin + extreme_loops(c->l)->row(end - begin, element(c->l->in, begin));
    memcpy((char *)c->values + segment * size, element(c->l->in, c->positions[segment]), size);
    return TS_OK;
}

ts_status ts_cpu_extreme(const ts_call *call) {
    lanes l = lanes_of(call);
    if (!l.loops || l.out->size > 1)
        return l.loops ? run_tiles(&l, extreme_tiles) : TS_FAILED;
    contest c = {.l = &l, .span = TS_MAX(ts_divide_up(l.n, SEGMENTS), 2 * ts_grain(1))};
    TS_TRY(ts_parallel_for(l.n, c.span, find_winner, &c));
    *(int64_t *)(void *)l.out->data =
        c.positions[extreme_loops(&l)->row(ts_divide_up(l.n, c.span), c.values)];
    return TS_OK;
}

// Scans one tile, a block at a time, in the accumulator's dtype.
static ts_status scan_tile(const lanes *l, int64_t start, int64_t width) {
    ts_dtype wide = ts_reduce_accumulator(l->p->reduction, l->p->loop);
    const ts_fold_loops *fold = &l->loops->reduce[wide]->folds[l->p->reduction];
    ts_patch_buffer totals, block;
    int64_t step = l->inner == 1 ? TS_PATCH : 1;
    fold->start(width, &totals);
    for (int64_t i = 0; i < l->n; i += step) {
        int64_t at = start + i * l->inner, count = l->inner == 1 ? TS_MIN(step, l->n - i) : width;
        ts_array_cast(l->loops, &block, wide, element(l->in, at), l->in->dtype, count);
        if (l->inner == 1)
            fold->scan(count, &totals, &block);
        else
            fold->columns(1, count, &block, 0, &totals);
        ts_array_cast(l->loops, element(l->out, at), l->out->dtype,
                      l->inner == 1 ? &block : &totals, wide, count);
        if (i > TS_PATCH)
            TS_TRY(ts_interrupt_check());
    }
    return TS_OK;
}

static ts_status scan_tiles(void *context, int64_t begin, int64_t end) {
    const lanes *l = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task % l->tiles * TS_PATCH;
        TS_TRY(scan_tile(l, task / l->tiles * l->n * l->inner + first,
                         TS_MIN(l->inner - first, TS_PATCH)));
    }
    return TS_OK;
}

ts_status ts_cpu_scan(const ts_call *call) {
    lanes l = lanes_of(call);
    return l.loops ? run_tiles(&l, scan_tiles) : TS_FAILED;
}
