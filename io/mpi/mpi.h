// The table of the mpi module. Tensors are contiguous and on the host.
#ifndef TS_MPI_H
#define TS_MPI_H

#include "tensor/core/tensor.h"

typedef enum { TS_MPI_SUM, TS_MPI_PROD, TS_MPI_MIN, TS_MPI_MAX } ts_mpi_op;

typedef struct {
    ts_status (*start)(int *rank, int *size);
    // Each works in place, on bytes but for the first.
    ts_status (*allreduce)(const ts_tensor *x, ts_mpi_op op);
    ts_status (*broadcast)(const ts_tensor *x, int root);
    ts_status (*send)(const ts_tensor *x, int to);
    ts_status (*receive)(const ts_tensor *x, int from);
    void (*finish)(int status); // which, unless that is 0, ends every rank
} ts_mpi;

#endif
