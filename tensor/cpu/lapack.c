// The lapack module: TS_KERNEL_LINALG, one matrix after another.
#include <complex.h>
#include <lapacke.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/module.h"
#include "tensor/cpu/kernels.h"
#include "tensor/ops/linalg.h"

// One matrix of the stack, and where its results go.
typedef struct {
    bool is_complex;
    size_t size; // of an element
    int rows, columns;
    int out_columns; // of the first output that is a matrix
    void *a, *out[TS_CALL_OUTPUTS];
    void *scratch; // room for a complex number a row
} matrix;

// The real or the complex routine. They take the same arguments, here as void pointers.
#define EITHER(real_name, complex_name, ...)                               \
    (m->is_complex ? LAPACKE_##complex_name(LAPACK_COL_MAJOR, __VA_ARGS__) \
                   : LAPACKE_##real_name(LAPACK_COL_MAJOR, __VA_ARGS__))

#define NOT_FINITE "the matrix holds NaN or infinity"

// LAPACKE refuses an argument that holds NaN, which an earlier step may have made of an infinity.
static ts_status check(int info, const char *if_positive) {
    if (info == LAPACK_WORK_MEMORY_ERROR)
        return ts_mishap_add(), ts_fail("out of memory for LAPACK's workspace");
    return info == 0 ? TS_OK : ts_fail("%s", info > 0 ? if_positive : NOT_FINITE);
}

static int leading(int rows) {
    return TS_MAX(rows, 1);
}

static ts_status solve(const matrix *m) {
    return check(EITHER(dgesv_work, zgesv_work, m->rows, m->out_columns, m->a, m->rows, m->scratch,
                        m->out[0], m->rows),
                 "the matrix is singular");
}

static ts_status log_determinant(const matrix *m) {
    const lapack_int *pivots = m->scratch;
    int info =
        EITHER(dgetrf_work, zgetrf_work, m->rows, m->rows, m->a, leading(m->rows), m->scratch);
    double complex sign = info == 0;
    double logarithm = info == 0 ? 0 : -INFINITY;
    for (size_t i = 0; info == 0 && i < (size_t)m->rows; i++) {
        double complex pivot = 0;
        memcpy(&pivot, (char *)m->a + i * ((size_t)m->rows + 1) * m->size, m->size);
        double complex unit = m->is_complex ? pivot / cabs(pivot) : copysign(1, creal(pivot));
        sign *= (size_t)pivots[i] == i + 1 ? unit : -unit;
        logarithm += log(cabs(pivot));
    }
    memcpy(m->out[0], &sign, m->size);
    memcpy(m->out[1], &logarithm, sizeof logarithm);
    return TS_OK;
}

static void copy_part(const matrix *m, char part, int rows, int columns, void *to, int to_rows) {
    (void)EITHER(dlacpy_work, zlacpy_work, part, rows, columns, m->a, m->rows, to, to_rows);
}

static ts_status cholesky(const matrix *m) {
    copy_part(m, 'L', m->rows, m->rows, m->out[0], m->rows);
    return check(EITHER(dpotrf, zpotrf, 'L', m->rows, m->out[0], m->rows),
                 "the matrix is not positive definite");
}

static ts_status qr(const matrix *m) {
    int least = TS_MIN(m->rows, m->columns);
    TS_TRY(
        check(EITHER(dgeqrf, zgeqrf, m->rows, m->columns, m->a, m->rows, m->scratch), "QR failed"));
    copy_part(m, 'U', least, m->columns, m->out[1], m->out_columns);
    copy_part(m, 'A', m->rows, least, m->out[0], m->rows);
    return check(
        EITHER(dorgqr, zungqr, m->rows, m->out_columns, least, m->out[0], m->rows, m->scratch),
        "QR failed");
}

// LAPACK may loop for ever on an infinity.
static ts_status require_finite(const matrix *m, bool lower_only) {
    size_t parts = m->size / sizeof(double), height = (size_t)m->rows * parts;
    for (size_t j = 0; j < (size_t)m->columns; j++)
        for (size_t i = lower_only ? j * parts : 0; i < height; i++)
            if (!isfinite(((const double *)m->a)[j * height + i]))
                return ts_fail(NOT_FINITE);
    return TS_OK;
}

static ts_status svd(const matrix *m, int right_rows) {
    bool full = m->out_columns == m->rows && right_rows == m->columns;
    char job = (char)(!m->out[1] ? 'N' : full ? 'A' : 'S');
    TS_TRY(require_finite(m, false));
    return check(EITHER(dgesdd, zgesdd, job, m->rows, m->columns, m->a, m->rows, m->out[0],
                        m->out[1], m->rows, m->out[2], leading(right_rows)),
                 "the SVD did not converge");
}

static ts_status eigh(const matrix *m) {
    TS_TRY(require_finite(m, true));
    TS_TRY(
        check(EITHER(dsyevd, zheevd, m->out[1] ? 'V' : 'N', 'L', m->rows, m->a, m->rows, m->out[0]),
              "the eigenvalues did not converge"));
    if (m->out[1])
        copy_part(m, 'A', m->rows, m->rows, m->out[1], m->rows);
    return TS_OK;
}

static ts_status eig(const matrix *m) {
    TS_TRY(require_finite(m, false));
    return check(LAPACKE_zgeev(LAPACK_COL_MAJOR, 'N', m->out[1] ? 'V' : 'N', m->rows, m->a, m->rows,
                               m->out[0], NULL, 1, m->out[1], m->rows),
                 "the eigenvalues did not converge");
}

static int from_end(const ts_tensor *x, int place) {
    return x ? (int)ts_length_from_end(x, place) : 0;
}

static ts_status run_one(const ts_call *call, const matrix *m) {
    static ts_status (*const jobs[])(const matrix *) = {
        [TS_SOLVE] = solve,       [TS_LOG_DETERMINANT] = log_determinant,
        [TS_CHOLESKY] = cholesky, [TS_QR] = qr,
        [TS_EIGH] = eigh,         [TS_EIG] = eig};
    ts_linalg_job job = *(const ts_linalg_job *)call->parameters;
    return job == TS_SVD ? svd(m, from_end(call->out[2], 2)) : jobs[job](m);
}

static void *member(const ts_tensor *x, int64_t index, int64_t count) {
    return x ? x->data + ts_tensor_bytes(x) / (size_t)count * (size_t)index : NULL;
}

static ts_status run(const ts_call *call) {
    const ts_tensor *a = call->in[0], *factor = call->out[call->out[0]->shape.rank < a->shape.rank];
    int64_t count = ts_shape_span(&a->shape, 0, a->shape.rank - 2);
    if (a->size / count > INT_MAX || (factor && factor->size / count > INT_MAX))
        return ts_fail("shape %s is too large for LAPACK's 32-bit sizes",
                       ts_shape_format(&a->shape).text);
    matrix m = {a->dtype == TS_COMPLEX128, (size_t)ts_dtype_size(a->dtype), from_end(a, 2),
                from_end(a, 1),
                .out_columns = factor && factor->shape.rank >= 2 ? from_end(factor, 1) : 0};
    m.scratch = ts_heap_alloc((size_t)m.rows, sizeof(double complex));
    ts_status status = m.scratch ? TS_OK : TS_FAILED;
    for (int64_t i = 0; status == TS_OK && i < count; i++) {
        m.a = member(a, i, count);
        for (int k = 0; k < TS_CALL_OUTPUTS; k++)
            m.out[k] = member(call->out[k], i, count);
        status = ts_interrupt_check() ? TS_FAILED : run_one(call, &m);
        if (status && count > 1 && !ts_interrupt_pending())
            ts_error_prefix("matrix %" PRId64 " of shape %s", i, ts_shape_format(&a->shape).text);
    }
    free(m.scratch);
    return status;
}

// OpenBLAS has one count of workers for the whole process, and resizes their buffers without a lock
// when a caller's count differs from it.
static ts_status run_in_turn(const ts_call *call) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    ts_status status = run(call);
    pthread_mutex_unlock(&turn);
    return status;
}

TS_MODULE_EXPORT(ts_library_kernel) = {run_in_turn};
