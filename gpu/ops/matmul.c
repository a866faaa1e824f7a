// Matrix products.
#include "gpu/driver/blas.h"
#include "gpu/ops/ops.h"
#include "tensor/ops/copy.h"

enum { REPEATED_BYTES = 16 << 20 };

static int64_t stride(const ts_tensor *x, int from_end) {
    return x->strides[x->shape.rank - from_end];
}

// Whether cuBLAS can read `x` where it lies.
static bool describe(const ts_tensor *x, ts_matrices *result) {
    ts_gpu_nest batch;
    ts_gpu_nest_init(&batch, &x, 1, ts_axes_all(x->shape.rank - 2), false);
    for (int inner = 1; inner <= 2 && batch.rank == 1 && batch.axes[0].strides[0] >= 0; inner++) {
        int64_t leading = ts_length_from_end(x, 3 - inner) == 1 ? ts_length_from_end(x, inner)
                                                                : stride(x, 3 - inner);
        *result = (ts_matrices){x->data, leading, batch.axes[0].strides[0], inner == 2};
        if ((stride(x, inner) == 1 || ts_length_from_end(x, inner) == 1) &&
            leading >= ts_length_from_end(x, inner) && leading <= INT32_MAX)
            return true;
    }
    return false;
}

static ts_status describe_or_copy(ts_temps *t, const ts_tensor *x, ts_matrices *result) {
    return describe(x, result) || ((x = ts_temp(t, ts_copy(x))) && describe(x, result)) ? TS_OK
                                                                                        : TS_FAILED;
}

// How many products one call can make, as far as this operand goes.
static int64_t most_at_once(const ts_tensor *x, ts_matrices matrices, int64_t batch) {
    int64_t bytes = ts_length_from_end(x, 2) * ts_length_from_end(x, 1) * ts_dtype_size(x->dtype);
    return matrices.batch_stride ? batch : TS_MIN(batch, TS_MAX(REPEATED_BYTES / bytes, 1));
}

// cuBLAS forbids a batch stride of 0, so a matrix that is broadcast is copied `count` times.
static ts_status repeat(ts_temps *t, const ts_tensor *x, int64_t count, ts_matrices *matrices) {
    if (matrices->batch_stride || count == 1)
        return TS_OK;
    x = ts_temp(
        t, ts_tensor_view(x, 0, TS_SHAPE(count, ts_length_from_end(x, 2), ts_length_from_end(x, 1)),
                          (int64_t[]){0, stride(x, 2), stride(x, 1)}));
    return x && (x = ts_temp(t, ts_copy(x))) && describe(x, matrices) ? TS_OK : TS_FAILED;
}

static ts_status multiply(ts_temps *t, const ts_call *call, ts_blas_product p) {
    const ts_tensor *a = call->in[0], *b = call->in[1];
    TS_TRY(describe_or_copy(t, a, &p.a));
    TS_TRY(describe_or_copy(t, b, &p.b));
    ts_matrices *all[] = {&p.a, &p.b, &p.c};
    const int64_t steps[] = {p.a.batch_stride, p.b.batch_stride, p.c.batch_stride};
    int64_t at_once = most_at_once(a, p.a, most_at_once(b, p.b, p.batch));
    TS_TRY(repeat(t, a, at_once, &p.a));
    TS_TRY(repeat(t, b, at_once, &p.b));
    for (int64_t left = p.batch; left > 0; left -= at_once) {
        p.batch = TS_MIN(left, at_once);
        TS_TRY(ts_blas_multiply(ts_card_of(a), &p));
        for (int i = 0; i < TS_COUNT(all); i++)
            all[i]->data = (char *)all[i]->data + p.batch * steps[i] * ts_dtype_size(p.dtype);
    }
    return TS_OK;
}

static ts_status multiply_plainly(const ts_tensor *a, const ts_tensor *b, const ts_tensor *c) {
    ts_gpu_matmul p = {c->data,
                       a->data,
                       b->data,
                       ts_length_from_end(a, 2),
                       ts_length_from_end(b, 1),
                       ts_length_from_end(a, 1),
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
    ts_blas_product p = {c->dtype, ts_length_from_end(a, 2), ts_length_from_end(b, 1),
                         ts_length_from_end(a, 1)};
    p.batch = c->size / p.m / p.n;
    p.c = (ts_matrices){c->data, p.n, p.m * p.n};
    if (c->dtype == TS_INT64 || TS_MAX(TS_MAX(p.m, p.n), TS_MAX(p.k, p.batch)) > INT32_MAX)
        return multiply_plainly(a, b, c);
    ts_temps t = {0};
    return ts_temps_end_status(&t, multiply(&t, call, p));
}
