// Reductions over any axes of any layout. The input is seen as a nest of kept axes and a nest of
// reduced ones. A tile is a run of results along the innermost kept axis. When there are few tiles,
// each is cut into segments, by size alone, so that results do not depend on the threads.
#include <stdlib.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "tensor/cpu/chain.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/walk.h"

enum { IN, OUT };
enum { ENOUGH_TASKS = 32, RUN_ELEMENTS = 1 << 16 };

typedef struct {
    const ts_loops *loops;
    const ts_fold_loops *fold;
    const ts_reduce_parameters *p;
    const ts_tensor *in, *out;
    const ts_chain_plan *chain; // if not NULL, it computes `in`, which has no data
    ts_dtype total_dtype;
    ts_nest kept, reduced;
    ts_walk_axis tiled, folded; // the innermost axis of each
    bool by_columns;            // the tiled axis is the one that is nearer to contiguous
    int64_t count;              // elements behind each result
    int64_t tile, tiles_across, tiles, segments;
    char *partials;
} reduction;

typedef struct {
    int64_t width, in; // the second is in bytes
    char *out;
} tile;

static tile find_tile(const reduction *r, int64_t index) {
    int64_t offsets[TS_WALK_OPERANDS] = {0}, first = index % r->tiles_across * r->tile;
    ts_nest_seek(&r->kept, r->kept.rank - 1, index / r->tiles_across, offsets);
    return (tile){TS_MIN(r->tile, r->tiled.length - first),
                  offsets[IN] + first * r->tiled.strides[IN],
                  r->out->data + offsets[OUT] + first * r->tiled.strides[OUT]};
}

// The layout of a chain is dense, so the elements of each row follow one another.
static void compute_rows(const reduction *r, int64_t in, int64_t row_stride, const ts_plane *to,
                         int64_t rows, int64_t columns) {
    int64_t size = ts_dtype_size(r->in->dtype), at_once = row_stride == columns * size ? rows : 1;
    for (int64_t row = 0; row < rows; row += at_once)
        ts_chain_evaluate(r->chain, (in + row * row_stride) / size, at_once * columns,
                          to->data + row * to->row_stride, to->dtype);
}

// Folds in up to `length` positions of the folded axis, and gives how many it took.
static int64_t fold_run(const reduction *r, int64_t in, int64_t width, int64_t length,
                        void *totals) {
    const ts_walk_axis *inner = r->by_columns ? &r->tiled : &r->folded,
                       *outer = r->by_columns ? &r->folded : &r->tiled;
    ts_plane plane = {r->chain ? NULL : r->in->data + in, outer->strides[IN], inner->strides[IN],
                      r->in->dtype};
    bool direct = !r->chain && ts_plane_has_rows(&plane, r->p->loop, inner->length);
    length = TS_MIN(length, (direct ? RUN_ELEMENTS : TS_PATCH) / width);
    int64_t rows = r->by_columns ? length : width, columns = r->by_columns ? width : length;
    ts_patch_buffer buffer;
    if (!direct) {
        ts_plane dense = ts_plane_dense(&buffer, r->p->loop, columns);
        if (r->chain)
            compute_rows(r, in, plane.row_stride, &dense, rows, columns);
        else
            ts_plane_copy(r->loops, &dense, &plane, rows, columns);
        plane = dense;
    }
    (r->by_columns ? r->fold->columns : r->fold->rows)(
        rows, columns, plane.data, plane.row_stride / ts_dtype_size(r->p->loop), totals);
    return length;
}

static ts_status fold_range(const reduction *r, const tile *t, int64_t begin, int64_t end,
                            void *totals) {
    r->fold->start(t->width, totals);
    for (int64_t at = begin; at < end;) {
        int64_t offsets[TS_WALK_OPERANDS] = {0};
        ts_nest_seek(&r->reduced, r->reduced.rank, at, offsets);
        int64_t left = TS_MIN(end - at, r->folded.length - at % r->folded.length);
        at += fold_run(r, t->in + offsets[IN], t->width, left, totals);
        if (end - at > RUN_ELEMENTS)
            TS_TRY(ts_interrupt_check());
    }
    return TS_OK;
}

static void store(const reduction *r, const tile *t, void *totals) {
    for (int64_t i = 0; r->p->divisor != 1 && i < t->width * ts_dtype_size(r->total_dtype) / 8; i++)
        ((double *)totals)[i] /= r->p->divisor;
    ts_plane from = ts_plane_dense(totals, r->total_dtype, t->width);
    ts_plane_copy(r->loops, &(ts_plane){t->out, 0, r->tiled.strides[OUT], r->out->dtype}, &from, 1,
                  t->width);
}

static char *partial(const reduction *r, int64_t task) {
    return r->partials + task * r->tile * ts_dtype_size(r->total_dtype);
}

static ts_status run_tasks(void *context, int64_t begin, int64_t end) {
    const reduction *r = context;
    int64_t span = ts_divide_up(r->count, r->segments);
    ts_patch_buffer totals;
    for (int64_t task = begin; task < end; task++) {
        tile t = find_tile(r, task % r->tiles);
        int64_t first = task / r->tiles * span;
        TS_TRY(fold_range(r, &t, first, TS_MIN(first + span, r->count), &totals));
        if (r->partials)
            ts_array_cast(r->loops, partial(r, task), r->total_dtype, &totals, r->total_dtype,
                          t.width);
        else
            store(r, &t, &totals);
    }
    return TS_OK;
}

static void merge_segments(const reduction *r) {
    for (int64_t index = 0; index < r->tiles; index++) {
        tile t = find_tile(r, index);
        for (int64_t segment = 1; segment < r->segments; segment++)
            r->fold->merge(t.width, partial(r, index), partial(r, segment * r->tiles + index));
        store(r, &t, partial(r, index));
    }
}

static void split_axes(reduction *r) {
    for (int i = 0; i < r->in->shape.rank; i++) {
        bool reduced = ts_axes_has(r->p->axes, i);
        ts_walk_axis axis = {r->in->shape.dims[i],
                             {r->in->strides[i] * ts_dtype_size(r->in->dtype),
                              reduced ? 0 : r->out->strides[i] * ts_dtype_size(r->out->dtype)}};
        ts_nest_add(reduced ? &r->reduced : &r->kept, axis);
    }
    ts_nest_sort(&r->kept);
    ts_nest_merge(&r->kept, 1);
    ts_nest_sort(&r->reduced);
    ts_nest_merge(&r->reduced, 1);
    r->tiled = r->kept.axes[r->kept.rank - 1];
    r->folded = r->reduced.axes[r->reduced.rank - 1];
    r->count = ts_nest_size(&r->reduced, r->reduced.rank);
}

static void plan_tasks(reduction *r) {
    r->by_columns = r->tiled.length > 1 &&
                    (r->count == 1 || llabs(r->tiled.strides[IN]) < llabs(r->folded.strides[IN]));
    r->tile =
        TS_MIN(r->tiled.length, r->by_columns ? TS_PATCH : TS_MIN(ts_grain(r->count), TS_PATCH));
    r->tiles_across = ts_divide_up(r->tiled.length, r->tile);
    r->tiles = ts_nest_size(&r->kept, r->kept.rank - 1) * r->tiles_across;
    r->segments = TS_MAX(TS_MIN(ENOUGH_TASKS / r->tiles, r->count * r->tile / RUN_ELEMENTS), 1);
}

static ts_status run(const ts_reduce_parameters *p, const ts_tensor *in, const ts_chain_plan *chain,
                     const ts_tensor *out) {
    reduction r = {.loops = ts_cpu_loops(), .p = p, .in = in, .out = out, .chain = chain};
    if (!r.loops)
        return TS_FAILED;
    r.fold = &r.loops->reduce[p->loop]->folds[p->reduction];
    r.total_dtype = ts_reduce_accumulator(p->reduction, p->loop);
    split_axes(&r);
    plan_tasks(&r);
    int64_t tasks = r.tiles * r.segments;
    if (r.segments > 1 && !(r.partials = ts_heap_alloc((size_t)(tasks * r.tile),
                                                       (size_t)ts_dtype_size(r.total_dtype))))
        return TS_FAILED;
    ts_status status =
        ts_parallel_for(tasks, ts_grain(r.tile * r.count / r.segments), run_tasks, &r);
    if (status == TS_OK && r.partials)
        merge_segments(&r);
    free(r.partials);
    return status;
}

ts_status ts_cpu_reduce(const ts_call *call) {
    return run(call->parameters, call->in[0], NULL, call->out[0]);
}

ts_status ts_cpu_reduce_chain(const ts_chain_plan *plan, const ts_tensor *out) {
    return run(plan->chain->reduce, plan->chain->layout, plan, out);
}
