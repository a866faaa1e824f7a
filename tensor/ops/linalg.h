// Factorisations of matrices, or of stacks of them. As in NumPy, the work is done in float64 or
// complex128, and results are rounded to the operands' precision.
//
// TS_KERNEL_LINALG: all operands have the same leading axes, and hold each matrix densely by
// columns, as LAPACK wants. in[0] may be overwritten. See ts_linalg_job for the rest.
#ifndef TS_LINALG_H
#define TS_LINALG_H

#include "tensor/core/device.h"

typedef enum {
    TS_SOLVE,           // out: the right-hand sides, overwritten by the solutions
    TS_LOG_DETERMINANT, // out: sign, logarithm of the magnitude
    TS_CHOLESKY,        // out: the lower factor
    TS_QR,              // out: Q, R
    TS_SVD,             // out: singular values, and optionally U and V^H
    TS_EIGH,            // out: eigenvalues, and optionally eigenvectors; from the lower triangle
    TS_EIG,             // out: eigenvalues, and optionally eigenvectors; all complex
} ts_linalg_job;

// What to make besides the values. For QR and the SVD, full means square factors.
typedef enum { TS_VALUES_ONLY, TS_VECTORS_REDUCED, TS_VECTORS_FULL } ts_vectors;

// Fills `results` with the job's outputs, and NULL after them. Not for TS_SOLVE.
ts_status ts_factorize(ts_linalg_job job, const ts_tensor *a, ts_vectors vectors,
                       ts_tensor *results[TS_CALL_OUTPUTS]);

// Solves a x = b. `b` is one vector, or a stack of matrices.
ts_tensor *ts_solve(const ts_tensor *a, const ts_tensor *b);

#endif
