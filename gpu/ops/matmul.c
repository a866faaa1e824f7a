// Matrix products.
#include "gpu/blas.h"
#include "gpu/ops/ops.h"
#include "tensor/copy.h"

static int64_t stride(const ts_tensor *x, int from_end) {
    return x->strides[x->shape.rank - from_end];
}

// Whether cuBLAS can read `x` where it lies.
static bool describe(const ts_tensor *x, ts_matrices *result) {
    ts_gpu_nest batch;
    ts_gpu_nest_init(&batch, &x, 1, ts_axes_all(x->shape.rank - 2), false);
    for (int inner = 1; inner <= 2 && batch.rank == 1 && batch.axes[0].strides[0] >= 0; inner++) {
        int64_t leading =
            ts_gpu_length(x, 3 - inner) == 1 ? ts_gpu_length(x, inner) : stride(x, 3 - inner);
        *result = (ts_matrices){x->data, leading, batch.axes[0].strides[0], inner == 2};
        if ((stride(x, inner) == 1 || ts_gpu_length(x, inner) == 1) &&
            leading >= ts_gpu_length(x, inner) && leading <= INT32_MAX)
            return true;
    }
    return false;
}

static ts_status describe_or_copy(ts_temps *t, const ts_tensor *x, ts_matrices *result) {
    return describe(x, result) || ((x = ts_temp(t, ts_copy(x))) && describe(x, result)) ? TS_OK
                                                                                        : TS_FAILED;
}

static ts_status multiply_plainly(const ts_tensor *a, const ts_tensor *b, const ts_tensor *c) {
    ts_gpu_matmul p = {c->data,
                       a->data,
                       b->data,
                       ts_gpu_length(a, 2),
                       ts_gpu_length(b, 1),
                       ts_gpu_length(a, 1),
                       stride(a, 2),
                       stride(a, 1),
                       stride(b, 2),
                       stride(b, 1)};
    ts_gpu_nest_init(&p.nest, (const ts_tensor *[]){a, b}, 2, ts_axes_all(a->shape.rank - 2),
                     false);
    ts_gpu_kernel kernel = {
        "matmul.cu",
        {{"ELEMENT", ts_gpu_type(c->dtype)},
         {"TOTAL", ts_gpu_type(c->dtype == TS_INT64 ? TS_UINT64 : TS_FLOAT64)}}};
    return TS_LAUNCH(ts_card_of(c), kernel, ts_gpu_threads(c->size), p);
}

ts_status ts_gpu_run_matmul(const ts_call *call) {
    const ts_tensor *a = call->in[0], *b = call->in[1], *c = call->out[0];
    ts_blas_product p = {c->dtype, ts_gpu_length(a, 2), ts_gpu_length(b, 1), ts_gpu_length(a, 1)};
    p.batch = c->size / p.m / p.n;
    p.c = (ts_matrices){c->data, p.n, p.m * p.n};
    if (c->dtype == TS_INT64 || TS_MAX(TS_MAX(p.m, p.n), TS_MAX(p.k, p.batch)) > INT32_MAX)
        return multiply_plainly(a, b, c);
    ts_temps t = {0};
    bool ready = !describe_or_copy(&t, a, &p.a) && !describe_or_copy(&t, b, &p.b);
    return ts_temps_end_status(&t, ready ? ts_blas_multiply(ts_card_of(c), &p) : TS_FAILED);
}
