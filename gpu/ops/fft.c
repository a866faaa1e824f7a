// Fourier transforms by cuFFT. A plan takes milliseconds to make, so a card keeps its latest ones.
#include "tensor/ops/fft.h"

#include <cufft.h>
#include <string.h>

#include "base/heap.h"
#include "gpu/driver/tape.h"
#include "gpu/ops/ops.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

// clang-format off
#define FFT_FUNCTIONS(X)                                                                           \
    X(cufftCreate) X(cufftDestroy) X(cufftSetAutoAllocation) X(cufftMakePlanMany64)                \
    X(cufftSetStream) X(cufftSetWorkArea) X(cufftExecC2C) X(cufftExecR2C) X(cufftExecC2R)          \
    X(cufftExecZ2Z) X(cufftExecD2Z) X(cufftExecZ2D)
// clang-format on

enum { KEPT_PLANS = 8 };

static struct { FFT_FUNCTIONS(TS_FUNCTION_FIELD) } fft;
static bool is_installed;

typedef struct {
    cufftType type;
    long long length, rows;
    cufftHandle handle;
    size_t work_bytes;
} plan;

struct ts_fft_plans {
    int count;
    plan items[KEPT_PLANS]; // the newest first
};

static ts_status check(cufftResult result) {
    if (result == CUFFT_ALLOC_FAILED)
        return ts_fail("out of memory for a plan of cuFFT");
    return result == CUFFT_SUCCESS ? TS_OK : ts_fail("cuFFT failed with error %d", result);
}

static ts_status load(void) {
    static const char *const names[] = {FFT_FUNCTIONS(TS_FUNCTION_NAME) NULL};
    is_installed = ts_toolkit_has("cufft", "TSHELL_CUFFT");
    return is_installed ? ts_toolkit_load("cufft", "TSHELL_CUFFT", names, &fft) : TS_OK;
}

void ts_card_drop_fft_plans(ts_card *card) {
    for (int i = 0; card->fft_plans && i < card->fft_plans->count; i++)
        fft.cufftDestroy(card->fft_plans->items[i].handle);
    free(card->fft_plans);
    card->fft_plans = NULL;
}

// Its work area comes from our own allocator at each run, and so counts against a lease's limit.
static ts_status make_plan(ts_card *card, plan *p) {
    TS_TRY(check(fft.cufftCreate(&p->handle)));
    if (check(fft.cufftSetAutoAllocation(p->handle, false)) ||
        check(fft.cufftMakePlanMany64(p->handle, 1, &p->length, NULL, 1, 0, NULL, 1, 0, p->type,
                                      p->rows, &p->work_bytes)) ||
        check(fft.cufftSetStream(p->handle, card->stream))) {
        fft.cufftDestroy(p->handle);
        return TS_FAILED;
    }
    return TS_OK;
}

// Completes `wanted`, during a turn.
static ts_status find_plan(ts_card *card, plan *wanted) {
    if (!card->fft_plans && !(card->fft_plans = ts_heap_zeros(1, sizeof *card->fft_plans)))
        return TS_FAILED;
    struct ts_fft_plans *all = card->fft_plans;
    for (const plan *p = all->items; p < all->items + all->count; p++) {
        if (p->type == wanted->type && p->length == wanted->length && p->rows == wanted->rows) {
            *wanted = *p;
            return TS_OK;
        }
    }
    if (all->count == KEPT_PLANS) {
        TS_TRY(CU(cuStreamSynchronize(card->stream)));
        fft.cufftDestroy(all->items[--all->count].handle);
    }
    TS_TRY(make_plan(card, wanted));
    memmove(all->items + 1, all->items, (size_t)all->count++ * sizeof *all->items);
    all->items[0] = *wanted;
    return TS_OK;
}

static cufftType type_of(const ts_fft_parameters *p, bool is_single) {
    if (!p->real)
        return is_single ? CUFFT_C2C : CUFFT_Z2Z;
    if (p->inverse)
        return is_single ? CUFFT_C2R : CUFFT_Z2D;
    return is_single ? CUFFT_R2C : CUFFT_D2Z;
}

static cufftResult execute(const plan *p, void *in, void *out, int direction) {
    switch (p->type) {
    case CUFFT_C2C:
        return fft.cufftExecC2C(p->handle, in, out, direction);
    case CUFFT_Z2Z:
        return fft.cufftExecZ2Z(p->handle, in, out, direction);
    case CUFFT_C2R:
        return fft.cufftExecC2R(p->handle, in, out);
    case CUFFT_Z2D:
        return fft.cufftExecZ2D(p->handle, in, out);
    case CUFFT_R2C:
        return fft.cufftExecR2C(p->handle, in, out);
    default:
        return fft.cufftExecD2Z(p->handle, in, out);
    }
}

// A real signal's spectrum is real at its first frequency, and for an even length at its last.
// NumPy ignores anything else there, and cuFFT's result would be undefined.
static ts_status make_ends_real(ts_temps *t, const ts_tensor *spectrum, int64_t length) {
    ts_slice ends = {0, 1, 1};
    if (length % 2 == 0)
        ends = (ts_slice){0, length / 2 + 1, length / 2};
    const ts_tensor *imaginary = ts_temp(t, ts_complex_part(spectrum, true));
    return ts_copy_into(ts_temp(t, ts_slice_axis(imaginary, -1, ends)),
                        ts_temp(t, ts_weak_float(0)));
}

static ts_status run_plan(ts_card *card, plan *p, const ts_call *call, void *work) {
    const ts_fft_parameters *how = call->parameters;
    TS_TRY(find_plan(card, p)); // another thread may have pushed it out
    TS_TRY(check(fft.cufftSetWorkArea(p->handle, work)));
    ts_tape_spoil(card); // a tape would outlive the plan
    return check(execute(p, call->in[0]->data, call->out[0]->data,
                         how->inverse ? CUFFT_INVERSE : CUFFT_FORWARD));
}

// Allocating may collect garbage, and so is not done during a turn.
static ts_status transform(ts_temps *t, const ts_call *call) {
    const ts_fft_parameters *how = call->parameters;
    const ts_tensor *in = call->in[0], *out = call->out[0];
    ts_card *card = ts_card_of(out);
    if (how->real && how->inverse)
        TS_TRY(make_ends_real(t, in, how->length));
    if (how->length == 1)
        return ts_copy_into(out, in);
    plan p = {type_of(how, ts_dtype_real(in->dtype) == TS_FLOAT32), how->length,
              in->size / ts_length_from_end(in, 1)};
    TS_TRY(ts_card_end_turn(card, ts_card_take_turn(card, true) ? TS_FAILED : find_plan(card, &p)));
    void *work = ts_gpu_scratch(t, out, (int64_t)p.work_bytes + 1, 1);
    if (!work)
        return TS_FAILED;
    return ts_card_end_turn(card, ts_card_take_turn(card, true) ? TS_FAILED
                                                                : run_plan(card, &p, call, work));
}

ts_status ts_gpu_run_fft(const ts_call *call) {
    static atomic_bool loaded;
    TS_TRY(ts_load_once(&loaded, load));
    if (!is_installed)
        return ts_run_on_host(call, "without cuFFT, the Fourier transform");
    ts_temps t = {0};
    return ts_temps_end_status(&t, transform(&t, call));
}
