// Gathers, scatters, and the positions of a mask.
#include "tensor/ops/gather.h"

#include "gpu/ops/ops.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/transfer.h"
#include "tensor/ops/view.h"

enum { PLAIN, BASE, POSITIONS };

static ts_gpu_gather describe(const ts_call *call, const ts_tensor *plain, const ts_tensor *base) {
    const ts_gather_parameters *p = call->parameters;
    ts_gpu_gather g = {plain->data, base->data, (const void *)call->in[1]->data,
                       NULL,        p->length,  p->stride};
    ts_gpu_nest_init(&g.nest, (const ts_tensor *[]){plain, base, call->in[1]}, 3, ~0U, false);
    return g;
}

// Where whole rows are picked, several elements move as one word. Gives how many.
static int widen_elements(ts_gpu_gather *g, const ts_tensor *plain, const ts_tensor *base) {
    int vector = 16 / ts_dtype_size(plain->dtype);
    ts_gpu_axis *inner = g->nest.axes;
    if (inner->strides[PLAIN] != 1 || inner->strides[BASE] != 1 || inner->strides[POSITIONS] != 0 ||
        inner->length % vector || g->stride % vector ||
        !ts_gpu_nest_aligned(&g->nest, 1, PLAIN, plain, vector) ||
        !ts_gpu_nest_aligned(&g->nest, 1, BASE, base, vector))
        return 1;
    ts_gpu_nest_vectorize(&g->nest, vector);
    g->stride /= vector;
    for (int i = 0; i < g->nest.rank; i++) {
        inner[i].strides[PLAIN] /= vector;
        inner[i].strides[BASE] /= vector;
    }
    return vector;
}

static ts_status move(ts_gpu_gather *g, const ts_tensor *base, int size, ts_gpu_pass pass) {
    ts_gpu_kernel kernel = {"gather.cu", {{"ELEMENT", ts_gpu_word(size)}}};
    g->pass = pass;
    return TS_LAUNCH(ts_card_of(base), kernel, ts_gpu_threads(g->nest.size), *g);
}

ts_status ts_gpu_run_gather(const ts_call *call) {
    const ts_tensor *out = call->out[0], *base = call->in[0];
    ts_gpu_gather g = describe(call, out, base);
    return move(&g, base, widen_elements(&g, out, base) * ts_dtype_size(out->dtype), TS_GPU_GATHER);
}

// Two steps can only meet along an axis on which the base stays put.
static bool may_repeat(const ts_gpu_nest *nest) {
    for (int i = 0; i < nest->rank; i++)
        if (nest->axes[i].length > 1 && nest->axes[i].strides[BASE] == 0)
            return true;
    return false;
}

static ts_status overwrite(ts_gpu_gather *g, const ts_tensor *base, int size) {
    if (!may_repeat(&g->nest))
        return move(g, base, size, TS_GPU_SCATTER);
    ts_temps t = {0};
    uint64_t *owners =
        ts_gpu_scratch(&t, base, (int64_t)base->storage->bytes / size + 1, sizeof *owners);
    g->owners = owners ? owners + (base->data - base->storage->base) / size : NULL;
    ts_status status = owners ? TS_OK : TS_FAILED;
    for (ts_gpu_pass pass = TS_GPU_CLEAR; status == TS_OK && pass <= TS_GPU_SCATTER; pass++)
        status = move(g, base, size, pass);
    return ts_temps_end_status(&t, status);
}

ts_status ts_gpu_run_scatter(const ts_call *call) {
    const ts_tensor *base = call->out[0], *values = call->in[0];
    ts_op merge = ((const ts_gather_parameters *)call->parameters)->merge;
    ts_gpu_gather g = describe(call, values, base);
    if (merge == TS_OVERWRITE)
        return overwrite(&g, base, widen_elements(&g, values, base) * ts_dtype_size(base->dtype));
    if (base->dtype == TS_COMPLEX128) // too wide for an atomic operation
        return ts_run_on_host(call, "a scatter that merges complex128");
    ts_gpu_kernel kernel = {"gather.cu",
                            {{"ELEMENT", ts_gpu_type(base->dtype)},
                             {"EXPRESSION", ts_op_expression(merge, base->dtype)},
                             {"ADDS", ts_gpu_number(merge == TS_OP_add)}}};
    return TS_LAUNCH(ts_card_of(base), kernel, ts_gpu_threads(g.nest.size), g);
}

ts_status ts_gpu_run_nonzero(const ts_call *call) {
    const ts_tensor *mask = call->in[0];
    ts_temps t = {0};
    const ts_tensor *ranks =
        ts_temp(&t, ts_scan(TS_REDUCE_sum, ts_temp(&t, ts_flatten(mask)), 0, TS_NO_DTYPE));
    ts_gpu_nonzero p = {(void *)call->out[0]->data, (const void *)mask->data, ts_gpu_data(ranks),
                        mask->size};
    ts_gpu_kernel kernel = {"nonzero.cu"};
    return ts_temps_end_status(
        &t, ranks ? TS_LAUNCH(ts_card_of(mask), kernel, ts_gpu_threads(mask->size), p) : TS_FAILED);
}
