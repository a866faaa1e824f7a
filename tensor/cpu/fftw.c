// The fftw module: TS_KERNEL_FFT. One plan serves every row, on any thread.
#include <fftw3.h>
#include <pthread.h>

#include "base/module.h"
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/ops/fft.h"

typedef struct {
    const ts_fft_parameters *p;
    const ts_tensor *in, *out;
    bool single;
    void *plan;
} transform;

// The float or the double form of a function. Both take the same arguments, here as void pointers.
#define EITHER(name, ...) (t->single ? fftwf_##name(__VA_ARGS__) : fftw_##name(__VA_ARGS__))
#define PLAN(name, ...)                                                           \
    (t->single ? (void *)fftwf_plan_guru64_##name(1, &axis, 0, NULL, __VA_ARGS__) \
               : (void *)fftw_plan_guru64_##name(1, &axis, 0, NULL, __VA_ARGS__))

static pthread_mutex_t planner = PTHREAD_MUTEX_INITIALIZER; // FFTW's is not reentrant

static size_t row_bytes(const ts_tensor *x) {
    return (size_t)(ts_length_from_end(x, 1) * ts_dtype_size(x->dtype));
}

static void *make_plan(const transform *t) {
    fftw_iodim64 axis = {t->p->length, 1, 1};
    void *in = t->in->data, *out = t->out->data;
    unsigned flags =
        FFTW_ESTIMATE | ((row_bytes(t->in) | row_bytes(t->out)) % 16 ? FFTW_UNALIGNED : 0);
    if (!t->p->real)
        return PLAN(dft, in, out, t->p->inverse ? FFTW_BACKWARD : FFTW_FORWARD, flags);
    return t->p->inverse ? PLAN(dft_c2r, in, out, flags) : PLAN(dft_r2c, in, out, flags);
}

static ts_status run_rows(void *context, int64_t begin, int64_t end) {
    const transform *t = context;
    for (size_t row = (size_t)begin; row < (size_t)end; row++) {
        void *in = t->in->data + row * row_bytes(t->in),
             *out = t->out->data + row * row_bytes(t->out);
        if (!t->p->real)
            EITHER(execute_dft, t->plan, in, out);
        else if (t->p->inverse)
            EITHER(execute_dft_c2r, t->plan, in, out);
        else
            EITHER(execute_dft_r2c, t->plan, in, out);
    }
    return TS_OK;
}

static ts_status run(const ts_call *call) {
    transform job = {call->parameters, call->in[0], call->out[0],
                     ts_dtype_real(call->in[0]->dtype) == TS_FLOAT32, NULL};
    transform *t = &job;
    pthread_mutex_lock(&planner);
    t->plan = make_plan(t);
    pthread_mutex_unlock(&planner);
    if (!t->plan)
        return ts_fail("FFTW has no plan for %" PRId64 " points", t->p->length);
    int64_t rows = (int64_t)(ts_tensor_bytes(t->in) / row_bytes(t->in));
    ts_status status = ts_parallel_for(rows, ts_grain(4 * t->p->length), run_rows, t);
    pthread_mutex_lock(&planner);
    EITHER(destroy_plan, t->plan);
    pthread_mutex_unlock(&planner);
    return status;
}

TS_MODULE_EXPORT(ts_library_kernel) = {run};
