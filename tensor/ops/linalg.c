#include "tensor/ops/linalg.h"

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/view.h"

// A stack of matrices.
typedef struct {
    ts_device *device;
    ts_shape batch;
    int64_t rows, columns;
    ts_dtype dtype; // float64 or complex128
    bool single;    // whether results are rounded to 32 bits a part
} stack;

static ts_status describe(const ts_tensor *a, ts_dtype dtype, bool square, stack *s) {
    int rank = a->shape.rank;
    TS_TRY(ts_dtype_require_number(dtype));
    if (rank < 2 || (square && a->shape.dims[rank - 1] != a->shape.dims[rank - 2]))
        return ts_fail("needs %smatrices, not shape %s", square ? "square " : "",
                       ts_shape_format(&a->shape).text);
    *s = (stack){ts_tensor_device(a),
                 a->shape,
                 a->shape.dims[rank - 2],
                 a->shape.dims[rank - 1],
                 ts_dtype_promote(dtype, TS_FLOAT64),
                 ts_dtype_is_inexact(dtype) && ts_dtype_real(dtype) != TS_FLOAT64};
    s->batch.rank -= 2;
    return TS_OK;
}

static ts_tensor *matrices_new(const stack *s, int64_t rows, int64_t columns) {
    ts_shape shape = ts_shape_of_matrices(s->batch, columns, rows);
    ts_tensor *x = ts_zeros(s->device, s->dtype, &shape);
    ts_tensor_replace(&x, ts_move_axis(x, -1, -2));
    return x;
}

static ts_tensor *matrices_from(const stack *s, const ts_tensor *x) {
    ts_tensor *copy = matrices_new(s, s->rows, ts_length_from_end(x, 1));
    return ts_tensor_checked(copy, ts_copy_into(copy, x));
}

static ts_tensor *values_new(const stack *s, ts_dtype dtype) {
    ts_shape shape = s->batch;
    shape.dims[shape.rank++] = TS_MIN(s->rows, s->columns);
    return ts_tensor_new(s->device, dtype, &shape);
}

// Gives how many outputs the job has.
static int make_outputs(ts_linalg_job job, const stack *s, ts_vectors vectors, ts_tensor **out) {
    int64_t least = TS_MIN(s->rows, s->columns),
            left = vectors == TS_VECTORS_FULL ? s->rows : least;
    switch (job) {
    case TS_LOG_DETERMINANT:
        out[0] = ts_tensor_new(s->device, s->dtype, &s->batch);
        out[1] = ts_tensor_new(s->device, TS_FLOAT64, &s->batch);
        return 2;
    case TS_CHOLESKY:
        out[0] = matrices_new(s, s->rows, s->rows);
        return 1;
    case TS_QR:
        out[0] = matrices_new(s, s->rows, left);
        out[1] = matrices_new(s, left, s->columns);
        return 2;
    default:
        out[0] = values_new(s, job == TS_EIG ? s->dtype : TS_FLOAT64);
        if (vectors == TS_VALUES_ONLY)
            return 1;
        out[1] = matrices_new(s, s->rows, left);
        if (job == TS_SVD)
            out[2] = matrices_new(s, vectors == TS_VECTORS_FULL ? s->columns : least, s->columns);
        return job == TS_SVD ? 3 : 2;
    }
}

// LAPACK counts the workspace of these two in 32 bits, and does not notice when that overflows.
static bool workspace_fits(ts_linalg_job job, const stack *s, ts_vectors vectors) {
    double least = (double)TS_MIN(s->rows, s->columns), most = (double)TS_MAX(s->rows, s->columns);
    double svd = s->dtype == TS_COMPLEX128 ? least * TS_MAX(5 * least + 7, 2 * (most + least) + 1)
                                           : least * (4 * least + 7) + most;
    double needed = 0;
    if (job == TS_SVD)
        needed = svd;
    else if (job == TS_EIGH)
        needed = least * (2 * least + 6) + 1;
    return vectors == TS_VALUES_ONLY || needed <= INT32_MAX;
}

static ts_tensor *rounded(const stack *s, const ts_tensor *x) {
    if (!x)
        return NULL;
    ts_dtype single = x->dtype == TS_FLOAT64 ? TS_FLOAT32 : TS_COMPLEX64;
    return ts_arrange(x, s->single ? single : x->dtype, NULL);
}

static ts_status factorize(ts_linalg_job job, const ts_tensor *a, ts_vectors vectors,
                           ts_tensor *results[TS_CALL_OUTPUTS]) {
    stack s;
    if (!a || describe(a, a->dtype, job != TS_QR && job != TS_SVD, &s))
        return TS_FAILED;
    if (vectors == TS_VECTORS_FULL && s.rows != s.columns && (s.rows == 0 || s.columns == 0))
        return ts_fail("there are no full factors of the empty shape %s",
                       ts_shape_format(&a->shape).text);
    if (!workspace_fits(job, &s, vectors))
        return ts_fail(
            "the vectors of shape %s need more workspace than LAPACK's 32-bit sizes allow",
            ts_shape_format(&a->shape).text);
    if (job == TS_EIG)
        s.dtype = TS_COMPLEX128;
    ts_tensor *work = matrices_from(&s, a), *out[TS_CALL_OUTPUTS] = {0};
    int count = make_outputs(job, &s, vectors, out);
    ts_status status = work ? TS_OK : TS_FAILED;
    for (int i = 0; i < count; i++)
        status = out[i] ? status : TS_FAILED;
    if (status == TS_OK)
        status = ts_call_run(&(ts_call){TS_KERNEL_LINALG, {out[0], out[1], out[2]}, {work}, &job});
    for (int i = 0; status == TS_OK && i < count; i++)
        status = ts_tensor_replace(&out[i], rounded(&s, out[i]));
    for (int i = 0; i < TS_CALL_OUTPUTS; i++)
        results[i] = ts_tensor_checked(out[i], status);
    ts_tensor_release(work);
    return status;
}

ts_status ts_factorize(ts_linalg_job job, const ts_tensor *a, ts_vectors vectors,
                       ts_tensor *results[TS_CALL_OUTPUTS]) {
    return TS_OPERATION_STATUS(factorize(job, a, vectors, results), "factorize", TS_INPUTS(a),
                               TS_SETTINGS(TS_INTEGER("job", job), TS_INTEGER("vectors", vectors)),
                               .result_count = TS_CALL_OUTPUTS,
                               .results = (const ts_tensor *const *)results);
}

static ts_tensor *solve_matrices(const ts_tensor *a, const ts_tensor *b, stack *s) {
    ts_shape batch = b->shape;
    batch.rank -= 2;
    if (batch.rank < 0 || b->shape.dims[batch.rank] != s->rows ||
        ts_shape_broadcast(&s->batch, &batch))
        return ts_fail_null("the right-hand side %s does not fit the matrix %s",
                            ts_shape_format(&b->shape).text, ts_shape_format(&a->shape).text);
    ts_temps t = {0};
    ts_linalg_job job = TS_SOLVE;
    ts_tensor *work = ts_temp(&t, matrices_from(s, a));
    ts_tensor *x = ts_call_fill(work ? matrices_from(s, b) : NULL,
                                (ts_call){TS_KERNEL_LINALG, .in = {work}, .parameters = &job});
    return ts_temps_end(&t, rounded(s, ts_temp(&t, x)));
}

static ts_tensor *solve(const ts_tensor *a, const ts_tensor *b) {
    stack s;
    ts_dtype dtype;
    if (!a || !b || ts_result_dtype((const ts_tensor *[]){a, b}, 2, &dtype) ||
        describe(a, dtype, true, &s))
        return NULL;
    if (b->shape.rank != 1 || b->shape.dims[0] != s.rows)
        return solve_matrices(a, b, &s);
    ts_temps t = {0};
    ts_tensor *column = ts_temp(&t, ts_expand_dims(b, TS_SHAPE(1)));
    return ts_temps_end(
        &t, column ? ts_squeeze(ts_temp(&t, solve_matrices(a, column, &s)), TS_SHAPE(-1)) : NULL);
}

ts_tensor *ts_solve(const ts_tensor *a, const ts_tensor *b) {
    return TS_OPERATION(solve(a, b), "solve", TS_INPUTS(a, b));
}
