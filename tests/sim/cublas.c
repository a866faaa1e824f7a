// A stand-in for the little of cuBLAS that tshell uses, written from its documentation: matrices
// are stored by columns, and C = alpha op(A) op(B) + beta C, where C is not read if beta is 0.
#include <cublas_v2.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/core/half.h"
#include "tests/sim/sim.h"

struct cublasContext {
    struct cublasContext *next;
    CUcontext context; // that it was made in; NULL once it is destroyed
    cudaStream_t stream;
};

static bool is_usable(cublasHandle_t handle) {
    CUcontext current;
    return sim_library_enter(&current) == CUDA_SUCCESS && handle->context == current;
}

typedef struct {
    const void *data;
    int rows, columns, leading; // as stored
    long long batch_stride;
    bool transposed;
} matrices;

typedef struct {
    matrices a, b, c;
    int k, batch;
    double alpha, beta;
    cudaDataType type;
    bool tf32;
} product;

static size_t size_of(cudaDataType type) {
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

static double get(const char *bytes, size_t at, cudaDataType type) {
    if (size_of(type) == 2)
        return (type == CUDA_R_16F ? ts_float16_widen
                                   : ts_bfloat16_widen)(((const uint16_t *)bytes)[at]);
    return type == CUDA_R_64F ? ((const double *)bytes)[at] : ((const float *)bytes)[at];
}

static void put(char *bytes, size_t at, cudaDataType type, double value) {
    if (size_of(type) == 2)
        ((uint16_t *)bytes)[at] =
            (type == CUDA_R_16F ? ts_float16_narrow : ts_bfloat16_narrow)((float)value);
    else if (type == CUDA_R_64F)
        ((double *)bytes)[at] = value;
    else
        ((float *)bytes)[at] = (float)value;
}

static char *locate(CUcontext context, const product *p, matrices x, int index) {
    size_t span = (size_t)(x.columns - 1) * (size_t)x.leading + (size_t)x.rows;
    return sim_library_resolve(
        context, (const char *)x.data + index * x.batch_stride * (long long)size_of(p->type),
        span * size_of(p->type));
}

static double entry(const product *p, const matrices *x, const char *bytes, size_t row,
                    size_t column) {
    double value =
        get(bytes,
            x->transposed ? column + row * (size_t)x->leading : row + column * (size_t)x->leading,
            p->type);
    return p->tf32 ? ts_float_of_bits((ts_float_bits((float)value) + 0x1000) & ~0x1fffU) : value;
}

static CUresult multiply(CUcontext context, void *data) {
    const product *p = data;
    for (int index = 0; index < p->batch; index++) {
        char *a = locate(context, p, p->a, index), *b = locate(context, p, p->b, index),
             *c = locate(context, p, p->c, index);
        if (!a || !b || !c)
            return fputs("simulated cuBLAS: a matrix leaves the device's memory\n", stderr),
                   CUDA_ERROR_ILLEGAL_ADDRESS;
        for (size_t i = 0; i < (size_t)p->c.rows * (size_t)p->c.columns; i++) {
            size_t row = i % (size_t)p->c.rows, column = i / (size_t)p->c.rows,
                   at = row + column * (size_t)p->c.leading;
            double total = 0;
            for (size_t step = 0; step < (size_t)p->k; step++)
                total += entry(p, &p->a, a, row, step) * entry(p, &p->b, b, step, column);
            put(c, at, p->type,
                p->alpha * total + (p->beta == 0 ? 0 : p->beta * get(c, at, p->type)));
        }
    }
    return CUDA_SUCCESS;
}

static matrices stored(const void *data, cublasOperation_t operation, int rows, int columns,
                       int leading, long long batch_stride) {
    bool transposed = operation != CUBLAS_OP_N;
    return (matrices){
        data,      transposed ? columns : rows, transposed ? rows : columns, leading, batch_stride,
        transposed};
}

static bool is_supported(cudaDataType type, cublasComputeType_t compute) {
    if (compute == CUBLAS_COMPUTE_32F)
        return type == CUDA_R_16F || type == CUDA_R_16BF || type == CUDA_R_32F;
    return (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && type == CUDA_R_32F) ||
           (compute == CUBLAS_COMPUTE_64F && type == CUDA_R_64F);
}

SIM_EXPORT cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void *alpha, const void *A, cudaDataType Atype, int lda, long long strideA, const void *B,
    cudaDataType Btype, int ldb, long long strideB, const void *beta, void *C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType,
    cublasGemmAlgo_t algo) {
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (Atype != Ctype || Btype != Ctype || !is_supported(Ctype, computeType) ||
        algo != CUBLAS_GEMM_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    cudaDataType scalars = Ctype == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
    product wanted = {stored(A, transa, m, k, lda, strideA),
                      stored(B, transb, k, n, ldb, strideB),
                      stored(C, CUBLAS_OP_N, m, n, ldc, strideC),
                      k,
                      batchCount,
                      get(alpha, 0, scalars),
                      get(beta, 0, scalars),
                      Ctype,
                      computeType == CUBLAS_COMPUTE_32F_FAST_TF32};
    if (m < 1 || n < 1 || k < 1 || batchCount < 1 || lda < wanted.a.rows || ldb < wanted.b.rows ||
        ldc < m || !strideA || !strideB || !strideC || (batchCount > 1 && llabs(strideC) < m))
        return CUBLAS_STATUS_INVALID_VALUE;
    product *p = malloc(sizeof *p);
    if (!p)
        return CUBLAS_STATUS_ALLOC_FAILED;
    *p = wanted;
    return sim_library_enqueue(handle->stream, multiply, p) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                            : CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    handle->context->objects--;
    handle->context = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    static cublasHandle_t all;
    CUcontext context;
    if (sim_library_enter(&context))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!(*handle = calloc(1, sizeof **handle)))
        return CUBLAS_STATUS_ALLOC_FAILED;
    (*handle)->next = all, (*handle)->context = context;
    context->objects++;
    all = *handle;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

// Sums are always exact here, so only modes that ask for no less are taken.
SIM_EXPORT cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    (void)handle;
    return mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION ? CUBLAS_STATUS_NOT_SUPPORTED
                                                                    : CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE   ? "CUBLAS_STATUS_INVALID_VALUE"
           : status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                                   : "another failure";
}
