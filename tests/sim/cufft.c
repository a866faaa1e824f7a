// A stand-in for the little of cuFFT that tshell uses, written from its documentation: batches of
// dense rows, not normalised, with a work area of the caller's. It sums term by term. As the real
// one may, it spoils the input of a transform to real numbers, and gives NaN if that is no such
// spectrum.
#include <complex.h>
#include <cufft.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/sim.h"

enum { MOST_PLANS = 64 };

typedef struct {
    CUcontext context; // NULL for one that is free
    cudaStream_t stream;
    size_t length, rows;
    void *work, *in, *out;
    cufftType type;
    int direction;
    bool allocates;
} plan;

static plan plans[MOST_PLANS];

static bool is_single(const plan *p) {
    return p->type == CUFFT_C2C || p->type == CUFFT_R2C || p->type == CUFFT_C2R;
}

static size_t work_bytes(const plan *p) {
    return p->length * p->rows * (is_single(p) ? 8 : 16);
}

// One side of a transform.
typedef struct {
    char *bytes;
    size_t length, parts, part_bytes; // of a row, and of a number
} rows;

static rows side_of(const plan *p, const void *address, bool is_real, bool is_half) {
    rows r = {NULL, is_half ? p->length / 2 + 1 : p->length, is_real ? 1 : 2, is_single(p) ? 4 : 8};
    if ((uintptr_t)address % (2 * r.part_bytes) == 0)
        r.bytes =
            sim_library_resolve(p->context, address, p->rows * r.length * r.parts * r.part_bytes);
    return r;
}

static double complex get(rows r, size_t at) {
    double parts[2] = {0};
    for (size_t i = 0; i < r.parts; i++)
        parts[i] = r.part_bytes == 4 ? ((float *)r.bytes)[at * r.parts + i]
                                     : ((double *)r.bytes)[at * r.parts + i];
    return CMPLX(parts[0], parts[1]);
}

static void put(rows r, size_t at, double complex value) {
    const double parts[] = {creal(value), cimag(value)};
    for (size_t i = 0; i < r.parts; i++) {
        if (r.part_bytes == 4)
            ((float *)r.bytes)[at * r.parts + i] = (float)parts[i];
        else
            ((double *)r.bytes)[at * r.parts + i] = parts[i];
    }
}

static void transform_row(const plan *p, rows in, rows out, size_t row, const double complex *turns,
                          double complex *terms) {
    const size_t n = p->length;
    for (size_t j = 0; j < n; j++)
        terms[j] = j < in.length ? get(in, row * in.length + j) : conj(terms[n - j]);
    if (out.parts == 1 && (cimag(terms[0]) != 0 || (n % 2 == 0 && cimag(terms[n / 2]) != 0)))
        terms[0] = NAN;
    for (size_t k = 0; k < out.length; k++) {
        long double complex total = 0;
        for (size_t j = 0; j < n; j++)
            total += terms[j] * turns[j * k % n];
        put(out, row * out.length + k, (double complex)total);
    }
}

static CUresult transform(CUcontext context, void *data) {
    const plan *p = data;
    const bool from_real = p->type == CUFFT_R2C || p->type == CUFFT_D2Z;
    const bool to_real = p->type == CUFFT_C2R || p->type == CUFFT_Z2D;
    rows in = side_of(p, p->in, from_real, to_real), out = side_of(p, p->out, to_real, from_real);
    if (!in.bytes || !out.bytes ||
        !(p->allocates || sim_library_resolve(context, p->work, work_bytes(p))))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    double complex *turns = calloc(2 * p->length, sizeof *turns);
    if (!turns)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t j = 0; j < p->length; j++)
        turns[j] = (double complex)cexpl(2 * M_PIl * I * p->direction * j / p->length);
    for (size_t row = 0; row < p->rows; row++)
        transform_row(p, in, out, row, turns, turns + p->length);
    if (to_real)
        memset(in.bytes, 0xff, p->rows * in.length * in.parts * in.part_bytes);
    free(turns);
    sim_library_trace("fft", "-", 0);
    return CUDA_SUCCESS;
}

static bool is_usable(cufftHandle handle) {
    CUcontext context;
    return handle >= 0 && handle < MOST_PLANS && sim_library_enter(&context) == CUDA_SUCCESS &&
           plans[handle].context == context;
}

static cufftResult execute(cufftHandle handle, cufftType type, void *in, void *out, int direction) {
    if (!is_usable(handle) || plans[handle].type != type)
        return CUFFT_INVALID_PLAN;
    plan *p = malloc(sizeof *p);
    if (!p)
        return CUFFT_ALLOC_FAILED;
    *p = plans[handle];
    p->in = in;
    p->out = out;
    p->direction = direction;
    return sim_library_enqueue(p->stream, transform, p) ? CUFFT_EXEC_FAILED : CUFFT_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define BOTH_WAYS(kind, Number)                                                              \
    SIM_EXPORT cufftResult cufftExec##kind(cufftHandle handle, Number *idata, Number *odata, \
                                           int direction) {                                  \
        return execute(handle, CUFFT_##kind, idata, odata, direction);                       \
    }
#define ONE_WAY(kind, In, Out, direction)                                               \
    SIM_EXPORT cufftResult cufftExec##kind(cufftHandle handle, In *idata, Out *odata) { \
        return execute(handle, CUFFT_##kind, idata, odata, direction);                  \
    }
// NOLINTEND(bugprone-macro-parentheses)

BOTH_WAYS(C2C, cufftComplex)
BOTH_WAYS(Z2Z, cufftDoubleComplex)
ONE_WAY(R2C, cufftReal, cufftComplex, CUFFT_FORWARD)
ONE_WAY(D2Z, cufftDoubleReal, cufftDoubleComplex, CUFFT_FORWARD)
ONE_WAY(C2R, cufftComplex, cufftReal, CUFFT_INVERSE)
ONE_WAY(Z2D, cufftDoubleComplex, cufftDoubleReal, CUFFT_INVERSE)

SIM_EXPORT cufftResult cufftCreate(cufftHandle *handle) {
    CUcontext context;
    if (sim_library_enter(&context))
        return CUFFT_SETUP_FAILED;
    sim_library_start();
    for (*handle = 0; *handle < MOST_PLANS; ++*handle) {
        if (!plans[*handle].context) {
            plans[*handle] = (plan){context, .allocates = true};
            context->objects++;
            return CUFFT_SUCCESS;
        }
    }
    return CUFFT_ALLOC_FAILED;
}

SIM_EXPORT cufftResult cufftDestroy(cufftHandle handle) {
    if (!is_usable(handle))
        return CUFFT_INVALID_PLAN;
    plans[handle].context->objects--;
    plans[handle].context = NULL;
    return CUFFT_SUCCESS;
}

SIM_EXPORT cufftResult cufftSetAutoAllocation(cufftHandle handle, int autoAllocate) {
    plans[handle].allocates = autoAllocate;
    return CUFFT_SUCCESS;
}

// Without the two embeddings, strides and distances are ignored.
SIM_EXPORT cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long *n,
                                           long long *inembed, long long istride, long long idist,
                                           long long *onembed, long long ostride, long long odist,
                                           cufftType type, long long batch, size_t *workSize) {
    if (!is_usable(handle))
        return CUFFT_INVALID_PLAN;
    if (rank != 1 || inembed || onembed || *n < 1 || batch < 1)
        return CUFFT_INVALID_SIZE;
    (void)istride, (void)idist, (void)ostride, (void)odist;
    plans[handle].type = type;
    plans[handle].length = (size_t)*n;
    plans[handle].rows = (size_t)batch;
    *workSize = work_bytes(&plans[handle]);
    return CUFFT_SUCCESS;
}

SIM_EXPORT cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
    plans[handle].stream = stream;
    return CUFFT_SUCCESS;
}

SIM_EXPORT cufftResult cufftSetWorkArea(cufftHandle handle, void *workArea) {
    plans[handle].work = workArea;
    return CUFFT_SUCCESS;
}
