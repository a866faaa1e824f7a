#include "gpu/driver/blas.h"

#include <cublas_v2.h>

#include "gpu/driver/tape.h"

#define BLAS_FUNCTIONS(X) \
    X(cublasCreate)       \
    X(cublasDestroy)      \
    X(cublasSetWorkspace) \
    X(cublasSetStream) X(cublasSetMathMode) X(cublasGetStatusString) X(cublasGemmStridedBatchedEx)

static struct { BLAS_FUNCTIONS(TS_FUNCTION_FIELD) } blas;

static ts_status check(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS
               ? TS_OK
               : ts_fail("cuBLAS failed: %s", blas.cublasGetStatusString(status));
}

static ts_status load(void) {
    static const char *const names[] = {BLAS_FUNCTIONS(TS_FUNCTION_NAME) NULL};
    return ts_toolkit_load("cublas", "TSHELL_CUBLAS", names, &blas);
}

// Without one, cuBLAS allocates for each graph that is captured, outside any limit of ours. The
// sizes are those that its manual advises, unless that is much of the card.
static ts_status give_workspace(ts_card *card) {
    enum { FIRST_WITH_MORE = 90, SHARE_OF_MEMORY = 128, LEAST_BYTES = 16 << 10 };
    size_t bytes = card->facts.architecture >= FIRST_WITH_MORE ? 32 << 20 : 4 << 20;
    while (bytes > LEAST_BYTES && bytes > card->device.total / SHARE_OF_MEMORY)
        bytes /= 2;
    ts_tape_spoil(card); // its earlier work would write over a block that it has freed
    if (!(card->workspace = ts_card_allocate(&card->device, bytes))) {
        ts_card_empty_cache(&card->device);
        card->workspace = ts_card_allocate(&card->device, bytes);
    }
    if (!card->workspace)
        return ts_fail("out of memory on %s: cuBLAS needs %zu bytes to work in", card->name, bytes);
    card->workspace_bytes = bytes;
    return check(blas.cublasSetWorkspace(card->blas, card->workspace, bytes));
}

static ts_status start(ts_card *card) {
    static atomic_bool loaded;
    TS_TRY(ts_load_once(&loaded, load));
    cublasHandle_t handle;
    if (blas.cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) { // it needs memory of its own
        ts_card_empty_cache(&card->device);
        TS_TRY(check(blas.cublasCreate(&handle)));
    }
    card->blas = handle;
    // Without that mode, partial sums of float16 products may be rounded to float16.
    if (check(blas.cublasSetStream(handle, card->stream)) || give_workspace(card) ||
        check(blas.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))) {
        ts_blas_drop(card);
        return TS_FAILED;
    }
    return TS_OK;
}

void ts_blas_drop(ts_card *card) {
    if (card->blas)
        blas.cublasDestroy(card->blas);
    if (card->workspace)
        ts_card_release(&card->device, card->workspace, card->workspace_bytes);
    card->blas = NULL;
    card->workspace = NULL;
    card->workspace_bytes = 0;
}

static cublasOperation_t operation(ts_matrices x) {
    return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS wants no stride of 0, also where it has no use for one.
static long long batch_stride(ts_matrices x, int64_t rows, int64_t columns, int64_t batch) {
    return batch > 1 ? x.batch_stride : x.leading * (x.transposed ? columns : rows);
}

// cuBLAS counts by columns, so it is asked for the transpose of c: that of b times that of a.
static ts_status multiply(ts_card *card, const void *data) {
    const ts_blas_product *p = data;
    static const cudaDataType types[TS_DTYPE_COUNT] = {[TS_INT8] = CUDA_R_8I,
                                                       [TS_FLOAT16] = CUDA_R_16F,
                                                       [TS_BFLOAT16] = CUDA_R_16BF,
                                                       [TS_FLOAT32] = CUDA_R_32F,
                                                       [TS_FLOAT64] = CUDA_R_64F};
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    static const int32_t integers[] = {0, 1};
    const void *alpha = &singles[1], *beta = &singles[p->accumulate];
    cudaDataType type = types[p->dtype], result_type = type;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
    if (p->dtype == TS_FLOAT64) {
        compute = CUBLAS_COMPUTE_64F;
        alpha = &doubles[1];
        beta = &doubles[p->accumulate];
    } else if (p->dtype == TS_INT8) {
        compute = CUBLAS_COMPUTE_32I;
        result_type = CUDA_R_32I;
        alpha = &integers[1];
        beta = &integers[p->accumulate];
    } else if (p->dtype == TS_FLOAT32 && ts_allows_tf32()) {
        compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    }
    return check(blas.cublasGemmStridedBatchedEx(
        card->blas, operation(p->b), operation(p->a), (int)p->n, (int)p->m, (int)p->k, alpha,
        p->b.data, type, (int)p->b.leading, batch_stride(p->b, p->k, p->n, p->batch), p->a.data,
        type, (int)p->a.leading, batch_stride(p->a, p->m, p->k, p->batch), beta, p->c.data,
        result_type, (int)p->c.leading, p->c.batch_stride, (int)p->batch, compute,
        CUBLAS_GEMM_DEFAULT));
}

ts_status ts_blas_multiply(ts_card *card, const ts_blas_product *p) {
    ts_status status = ts_card_take_turn(card, true);
    if (status == TS_OK && !card->blas)
        status = start(card);
    return ts_card_end_turn(card, status ? status : ts_card_do(card, multiply, p, sizeof *p));
}
