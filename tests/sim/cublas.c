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
    const void *workspace;
    size_t workspace_bytes;
};

// What the real one takes for itself, in each graph that is captured without a workspace.
enum { OWN_WORKSPACE_BYTES = 32 << 20, WORKSPACE_ALIGNMENT = 256 };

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
    cudaDataType type, result_type;
    bool tf32;
    const void *workspace;
    size_t workspace_bytes;
} product;

static size_t size_of(cudaDataType type) {
    switch (type) {
    case CUDA_R_8I:
        return 1;
    case CUDA_R_32F:
    case CUDA_R_32I:
        return 4;
    case CUDA_R_64F:
        return 8;
    default:
        return 2;
    }
}

static const char *name_of(cudaDataType type) {
    static const char *const names[] = {[CUDA_R_8I] = "int8",
                                        [CUDA_R_16F] = "float16",
                                        [CUDA_R_16BF] = "bfloat16",
                                        [CUDA_R_32F] = "float32",
                                        [CUDA_R_64F] = "float64"};
    return names[type];
}

static double get(const char *bytes, size_t at, cudaDataType type) {
    if (type == CUDA_R_8I)
        return ((const int8_t *)bytes)[at];
    if (type == CUDA_R_32I)
        return ((const int32_t *)bytes)[at];
    if (size_of(type) == 2)
        return (type == CUDA_R_16F ? ts_float16_widen
                                   : ts_bfloat16_widen)(((const uint16_t *)bytes)[at]);
    return type == CUDA_R_64F ? ((const double *)bytes)[at] : ((const float *)bytes)[at];
}

static void put(char *bytes, size_t at, cudaDataType type, double value) {
    if (size_of(type) == 2)
        ((uint16_t *)bytes)[at] =
            (type == CUDA_R_16F ? ts_float16_narrow : ts_bfloat16_narrow)((float)value);
    else if (type == CUDA_R_32I)
        ((int32_t *)bytes)[at] = (int32_t)value;
    else if (type == CUDA_R_64F)
        ((double *)bytes)[at] = value;
    else
        ((float *)bytes)[at] = (float)value;
}

static char *locate(CUcontext context, cudaDataType type, matrices x, int index) {
    size_t span = (size_t)(x.columns - 1) * (size_t)x.leading + (size_t)x.rows;
    return sim_library_resolve(
        context, (const char *)x.data + index * x.batch_stride * (long long)size_of(type),
        span * size_of(type));
}

static double entry(const product *p, const matrices *x, const char *bytes, size_t row,
                    size_t column) {
    double value =
        get(bytes,
            x->transposed ? column + row * (size_t)x->leading : row + column * (size_t)x->leading,
            p->type);
    return p->tf32 ? ts_float_of_bits((ts_float_bits((float)value) + 0x1000) & ~0x1fffU) : value;
}

static size_t elements_of(matrices x) {
    return (size_t)x.rows * (size_t)x.columns;
}

static CUresult multiply(CUcontext context, void *data) {
    const product *p = data;
    if (p->workspace && !sim_library_resolve(context, p->workspace, p->workspace_bytes)) {
        fputs("simulated cuBLAS: its workspace has been freed\n", stderr);
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    size_t bytes = (elements_of(p->a) + elements_of(p->b)) * size_of(p->type) +
                   elements_of(p->c) * size_of(p->result_type);
    sim_library_trace("product", name_of(p->type), bytes * (size_t)p->batch);
    for (int index = 0; index < p->batch; index++) {
        char *a = locate(context, p->type, p->a, index), *b = locate(context, p->type, p->b, index),
             *c = locate(context, p->result_type, p->c, index);
        if (!a || !b || !c)
            return fputs("simulated cuBLAS: a matrix leaves the device's memory\n", stderr),
                   CUDA_ERROR_ILLEGAL_ADDRESS;
        for (size_t i = 0; i < (size_t)p->c.rows * (size_t)p->c.columns; i++) {
            size_t row = i % (size_t)p->c.rows, column = i / (size_t)p->c.rows,
                   at = row + column * (size_t)p->c.leading;
            double total = 0;
            for (size_t step = 0; step < (size_t)p->k; step++)
                total += entry(p, &p->a, a, row, step) * entry(p, &p->b, b, step, column);
            put(c, at, p->result_type,
                p->alpha * total + (p->beta == 0 ? 0 : p->beta * get(c, at, p->result_type)));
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

// The manual wants both operands of int8 in whole words, and its fast kernels want A transposed.
static bool suits_int8(const product *p) {
    uintptr_t bits = (uintptr_t)p->a.data | (uintptr_t)p->b.data | (uintptr_t)p->a.leading |
                     (uintptr_t)p->b.leading | (uintptr_t)p->k | (uintptr_t)p->c.rows;
    return bits % 4 == 0 && p->a.transposed && !p->b.transposed;
}

SIM_EXPORT cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void *alpha, const void *A, cudaDataType Atype, int lda, long long strideA, const void *B,
    cudaDataType Btype, int ldb, long long strideB, const void *beta, void *C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType,
    cublasGemmAlgo_t algo) {
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    bool is_int8 = Atype == CUDA_R_8I && Ctype == CUDA_R_32I && computeType == CUBLAS_COMPUTE_32I;
    bool is_float = Atype == Ctype && is_supported(Ctype, computeType);
    if (Atype != Btype || !(is_int8 || is_float) || algo != CUBLAS_GEMM_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    cudaDataType scalars = size_of(Ctype) == 2 ? CUDA_R_32F : Ctype;
    product wanted = {stored(A, transa, m, k, lda, strideA),
                      stored(B, transb, k, n, ldb, strideB),
                      stored(C, CUBLAS_OP_N, m, n, ldc, strideC),
                      k,
                      batchCount,
                      get(alpha, 0, scalars),
                      get(beta, 0, scalars),
                      Atype,
                      Ctype,
                      computeType == CUBLAS_COMPUTE_32F_FAST_TF32,
                      handle->workspace,
                      handle->workspace_bytes};
    if (is_int8 && !suits_int8(&wanted))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!handle->workspace && sim_library_is_capturing(handle->stream))
        sim_library_trace("allocate", "cublas", OWN_WORKSPACE_BYTES);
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
    sim_library_start();
    if (!(*handle = calloc(1, sizeof **handle)))
        return CUBLAS_STATUS_ALLOC_FAILED;
    (*handle)->next = all, (*handle)->context = context;
    context->objects++;
    all = *handle;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    handle->workspace = NULL; // as the manual says
    return CUBLAS_STATUS_SUCCESS;
}

SIM_EXPORT cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->workspace = workspace;
    handle->workspace_bytes = bytes;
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
