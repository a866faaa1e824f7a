// Reductions, argmax and scans.
#include "tensor/ops/reduce.h"

#include <stdlib.h>

#include "gpu/ops/ops.h"

enum {
    BLOCKS_PER_PROCESSOR = 8, // that fill it
    MOST_SPLITS = 1024,
    STEPS_PER_THREAD = 8, // below which more threads do not help
    PARTIAL_BYTES = 16,
};

// The macros of fold.cuh, which the caller adds to.
enum { FOLD_MACROS = 7 };
static ts_gpu_kernel fold_kernel(const char *file, const ts_call *call) {
    static const struct {
        const char *identity, *term, *merge;
    } rows[] = {
#define REDUCTION(name, rule, on_complex, identity, term, merge, help) {#identity, #term, #merge},
#include "tensor/ops/reductions.def"
#undef REDUCTION
    };
    const ts_reduce_parameters *p = call->parameters;
    return (ts_gpu_kernel){file,
                           {{"IN", ts_gpu_type(call->in[0]->dtype)},
                            {"LOOP", ts_gpu_type(p->loop)},
                            {"TOTAL", ts_gpu_type(ts_reduce_accumulator(p->reduction, p->loop))},
                            {"OUT", ts_gpu_type(call->out[0]->dtype)},
                            {"IDENTITY", rows[p->reduction].identity},
                            {"TERM", rows[p->reduction].term},
                            {"MERGE", rows[p->reduction].merge}}};
}

// The bits of the least power of two that reaches `count`, up to `most`.
static int bits_for(int64_t count, int most) {
    int bits = 0;
    while (bits < most && INT64_C(1) << bits < count)
        bits++;
    return bits;
}

static int choose_vector(const ts_gpu_reduce *r, const ts_tensor *in) {
    int vector = 16 / ts_dtype_size(in->dtype);
    const ts_gpu_axis *inner = r->reduced.axes;
    bool fits = inner->strides[0] == 1 && (r->reduced.rank == 1 || inner->length % vector == 0) &&
                ts_gpu_nest_aligned(&r->reduced, 1, 0, in, vector) &&
                ts_gpu_nest_aligned(&r->kept, 0, 0, in, vector);
    return fits && inner->length >= 4L * vector ? vector : 1;
}

// Neighbouring threads take neighbouring elements, whichever axis those lie along.
static ts_gpu_grid share_out(ts_gpu_reduce *r, int64_t steps, bool by_columns, int processors) {
    const int block_bits = bits_for(TS_GPU_BLOCK, 32), warp_bits = bits_for(TS_GPU_WARP, 32);
    r->by_columns = by_columns;
    r->team_bits = bits_for(steps / STEPS_PER_THREAD,
                            block_bits - (by_columns ? bits_for(r->kept.size, warp_bits) : 0));
    if (!by_columns)
        r->team_bits = TS_MAX(r->team_bits, bits_for(steps, warp_bits));
    int64_t blocks = ts_divide_up(r->kept.size, TS_GPU_BLOCK >> r->team_bits);
    int64_t splits = TS_MIN((int64_t)processors * BLOCKS_PER_PROCESSOR / blocks,
                            (steps >> r->team_bits) / STEPS_PER_THREAD);
    return (ts_gpu_grid){blocks, TS_MIN(TS_MAX(splits, 1), MOST_SPLITS)};
}

// The arguments after the reduction's own are only for the source of a chain.
static ts_status launch_reduce(const ts_call *call, const char *source,
                               const ts_gpu_reduce_chained *r, ts_gpu_grid grid, int vector,
                               bool finish) {
    ts_gpu_kernel kernel = fold_kernel("reduce.cu", call);
    kernel.chain = source;
    const char *names[] = {"POSITION", "VECTOR", "FINISH"};
    const int values[] = {call->kernel == TS_KERNEL_EXTREME, vector, finish};
    for (int i = 0; i < TS_COUNT(names); i++)
        kernel.macros[FOLD_MACROS + i].name = names[i],
                                    kernel.macros[FOLD_MACROS + i].value = ts_gpu_number(values[i]);
    return ts_gpu_launch(ts_card_of(call->out[0]), &kernel, grid, r,
                         source ? sizeof *r : sizeof r->reduce);
}

static ts_status reduce(const ts_call *call, const char *source, ts_gpu_reduce_chained *all) {
    const ts_reduce_parameters *p = call->parameters;
    const ts_tensor *in = call->in[0], *out = call->out[0];
    ts_axes axes = call->kernel == TS_KERNEL_EXTREME ? 1U << 1 : p->axes;
    ts_gpu_reduce *r = &all->reduce;
    *r = (ts_gpu_reduce){out->data, .in = in->data, .divisor = p->divisor};
    ts_gpu_nest_init(&r->kept, (const ts_tensor *[]){in, out}, 2, ~axes, true);
    ts_gpu_nest_init(&r->reduced, &in, 1, axes, true);
    r->length = r->reduced.size;
    bool by_columns = r->kept.size > 1 &&
                      llabs(r->kept.axes[0].strides[0]) < llabs(r->reduced.axes[0].strides[0]);
    int vector = source ? 1 : choose_vector(r, in);
    ts_gpu_nest_vectorize(&r->reduced, vector);
    ts_gpu_grid grid = share_out(r, r->reduced.size, by_columns, ts_card_of(out)->facts.processors);
    if (grid.y == 1)
        return launch_reduce(call, source, all, grid, vector, false);
    ts_temps t = {0};
    r->partials = ts_gpu_scratch(&t, out, r->kept.size * grid.y, PARTIAL_BYTES);
    if (!r->partials || launch_reduce(call, source, all, grid, vector, false))
        return ts_temps_end_status(&t, TS_FAILED);
    r->length = grid.y;
    return ts_temps_end_status(
        &t, launch_reduce(call, NULL, all, share_out(r, r->length, false, 0), 1, true));
}

ts_status ts_gpu_run_reduce(const ts_call *call) {
    ts_gpu_reduce_chained all;
    return reduce(call, NULL, &all);
}

ts_status ts_gpu_reduce_chain(const ts_call *call, const char *source, const ts_gpu_chain *chain) {
    ts_gpu_reduce_chained all = {.chain = *chain};
    return reduce(call, source, &all);
}

ts_status ts_gpu_run_scan(const ts_call *call) {
    const ts_tensor *in = call->in[0], *out = call->out[0];
    ts_card *card = ts_card_of(out);
    ts_gpu_scan s = {.in = in->data, in->shape.dims[0], in->shape.dims[1], in->shape.dims[2]};
    int team = s.inner == 1 && s.length > STEPS_PER_THREAD ? TS_GPU_WARP : 1;
    int64_t threads = s.outer * s.inner * team,
            room = (int64_t)card->facts.processors * BLOCKS_PER_PROCESSOR * TS_GPU_BLOCK / threads;
    // Each part adds up the totals before it, so parts should be no more than they are long.
    int64_t most =
        TS_MIN(INT64_C(1) << bits_for(s.length, 62) / 2, s.length / team / STEPS_PER_THREAD);
    s.part_length = ts_piece_length(s.length, TS_MAX(TS_MIN(room, most), 1), team);
    s.parts = ts_divide_up(s.length, s.part_length);
    ts_gpu_kernel kernel = fold_kernel("scan.cu", call);
    kernel.macros[FOLD_MACROS].name = "TEAM";
    kernel.macros[FOLD_MACROS].value = ts_gpu_number(team);
    ts_temps t = {0};
    if (s.parts > 1 &&
        (!(s.totals = ts_gpu_scratch(&t, out, s.outer * s.parts * s.inner, PARTIAL_BYTES)) ||
         TS_LAUNCH(card, kernel, ts_gpu_threads(threads * s.parts), s)))
        return ts_temps_end_status(&t, TS_FAILED);
    s.out = out->data;
    return ts_temps_end_status(&t, TS_LAUNCH(card, kernel, ts_gpu_threads(threads * s.parts), s));
}
