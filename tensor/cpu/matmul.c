// Cuts a batch of matrix products into blocks for the threads. The inner axis is never cut, so
// results do not depend on how many there are.
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/packed/kept.h"
#include "tensor/cpu/walk.h"

enum { A, B, C };
enum { MOST_ROWS = 1020, FEW_ROWS = 12 };

typedef struct {
    const ts_gemm_loops *loops;
    ts_gemm whole;
    ts_nest batch;
    int64_t size; // of an element
    int64_t rows, columns, down, across;
} product;

static ts_status run_blocks(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % p->across * p->columns, row = task / p->across % p->down * p->rows;
        int64_t offsets[TS_WALK_OPERANDS] = {0};
        ts_nest_seek(&p->batch, p->batch.rank, task / p->across / p->down, offsets);
        ts_gemm block = p->whole;
        block.m = TS_MIN(p->rows, block.m - row);
        block.n = TS_MIN(p->columns, block.n - column);
        block.a += offsets[A] + row * block.a_row * p->size;
        block.b += offsets[B] + column * block.b_column * p->size;
        block.c += offsets[C] + (row * block.c_row + column) * p->size;
        TS_TRY(p->loops->run(&block));
    }
    return TS_OK;
}

static ts_gemm describe(const ts_tensor *a, const ts_tensor *b, const ts_tensor *c) {
    int rows = c->shape.rank - 2, columns = rows + 1;
    ts_gemm g = {c->shape.dims[rows],
                 c->shape.dims[columns],
                 a->shape.dims[columns],
                 a->data,
                 b->data,
                 c->data,
                 a->strides[rows],
                 a->strides[columns],
                 b->strides[rows],
                 b->strides[columns],
                 c->shape.dims[columns],
                 false};
    if (g.n == 1) // as its transpose, so that vectors run along the long side
        g = (ts_gemm){1,          g.m,     g.k,        g.b,     g.a, g.c,
                      g.b_column, g.b_row, g.a_column, g.a_row, g.m, false};
    g.few_rows = g.m <= FEW_ROWS;
    return g;
}

static void choose_blocks(product *p, int64_t batches) {
    const ts_gemm *g = &p->whole;
    bool worth_threads = (double)g->n * (double)g->k * (double)TS_MAX(g->m, 8) > 1e6;
    int64_t threads = worth_threads && batches < 4L * ts_threads_count() ? ts_threads_count() : 1;
    // With few rows nothing is packed, and long runs along the rows of b stream best.
    int64_t across = g->few_rows ? ts_piece_length(ts_divide_up(g->n, 2048), 1, threads)
                                 : ts_divide_up(g->n, p->loops->block_columns);
    int64_t down = ts_divide_up(g->m, MOST_ROWS);
    while (across * down % threads && across * down < 8 * threads) {
        if (g->m / down > g->n / across)
            down++;
        else
            across++;
    }
    p->rows = ts_piece_length(g->m, down, p->loops->tile_rows);
    p->columns = ts_piece_length(g->n, across, 256 / p->size);
    p->down = ts_divide_up(g->m, p->rows);
    p->across = ts_divide_up(g->n, p->columns);
}

static ts_status multiply(const ts_call *call, const ts_loops *loops) {
    const ts_tensor *a = call->in[0], *b = call->in[1], *c = call->out[0];
    product p = {loops->gemm[c->dtype], describe(a, b, c), .size = ts_dtype_size(c->dtype)};
    bool swapped = ts_length_from_end(c, 1) == 1;
    for (int i = 0; i < c->shape.rank - 2; i++)
        ts_nest_add(&p.batch, (ts_walk_axis){c->shape.dims[i],
                                             {(swapped ? b : a)->strides[i] * p.size,
                                              (swapped ? a : b)->strides[i] * p.size,
                                              c->strides[i] * p.size}});
    int64_t batches = ts_nest_size(&p.batch, p.batch.rank);
    choose_blocks(&p, batches);
    int64_t cost =
        TS_MIN(p.columns, p.whole.n) * p.whole.k * ts_divide_up(TS_MIN(p.rows, p.whole.m), 16);
    return ts_parallel_for(batches * p.down * p.across, ts_grain(cost + 64), run_blocks, &p);
}

// Few rows read `b` in place, and among many rows the cost of packing it is lost.
static bool gains_by_kept_weights(const ts_tensor *a, const ts_tensor *b) {
    enum { MANY_ROWS = 512, LEAST_SIDE = 32 };
    if (b->dtype != TS_FLOAT32 || b->shape.rank != 2 || a->strides[1] != 1)
        return false;
    int64_t rows = a->shape.dims[0];
    return rows > FEW_ROWS && rows <= MANY_ROWS && b->shape.dims[0] >= LEAST_SIDE &&
           b->shape.dims[1] >= LEAST_SIDE;
}

ts_status ts_cpu_matmul(const ts_call *call) {
    const ts_tensor *a = call->in[0], *b = call->in[1];
    const ts_loops *loops = ts_cpu_loops();
    if (!loops)
        return TS_FAILED;
    if (!gains_by_kept_weights(a, b))
        return multiply(call, loops);
    ts_weights_use use;
    TS_TRY(ts_weights_begin_use(&use, b, 1));
    ts_status status;
    if (use.packed) {
        // Summed in the same pieces, the result has the same bits as before the weights were kept.
        use.packed->most_steps = loops->gemm[TS_FLOAT32]->most_steps;
        status =
            ts_layer_multiply(&(ts_layer){use.packed, a, call->out[0], .in_row = a->strides[0]});
    } else {
        status = multiply(call, loops);
    }
    ts_weights_end_use(&use);
    return status;
}
