// Factorisations by cuSOLVER, one matrix at a time.
#ifndef TS_GPU_SOLVER_H
#define TS_GPU_SOLVER_H

#include "gpu/driver/card.h"

// As in LAPACK, matrices are dense by columns, and results replace `a`.
typedef enum {
    TS_GETRF, // and `values` gets int32 pivots
    TS_GETRS, // of `a` and its pivots, for the `count` columns of `left`, which it replaces
    TS_POTRF, // of the lower triangle
    TS_GEQRF, // and `values` gets the reflectors' factors
    TS_ORGQR, // from `count` of those
    TS_GESVD, // into `values`, `left` and `right`, which is V and not its adjoint
    TS_SYEVD, // of the lower triangle; and `values` gets the eigenvalues
} ts_routine;

// The pointers are the card's.
typedef struct {
    ts_routine routine;
    bool is_complex, wants_vectors, is_reduced;
    int rows, columns, count;
    void *a, *values, *left, *right, *work;
    int work_length; // in elements
    int *info;       // positive if the matrix has no such factors, or they were not found
} ts_solver_call;

ts_status ts_solver_find(bool *is_installed);

// Sets the length of the call's workspace.
ts_status ts_solver_measure(ts_card *card, ts_solver_call *call);
ts_status ts_solver_run(ts_card *card, ts_solver_call *call);

#endif
