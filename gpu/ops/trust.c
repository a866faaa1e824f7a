// Kernels on the tensor cores depend on how a tile is spread over a warp's registers. The simulator
// has that from the same manual as they do, so it cannot vouch for them. Before one is used, it is
// held against the plain kernel on the card itself.
#include <math.h>

#include "gpu/ops/ops.h"
#include "tensor/ops/copy.h"

// Of the largest result. A misplaced element is off by far more, and bfloat16's rounding by less.
#define TOLERANCE 0.03F

ts_tensor *ts_gpu_sample(ts_card *card, ts_dtype dtype, const ts_shape *shape) {
    ts_tensor *x = ts_tensor_new(ts_host(), TS_FLOAT32, shape);
    for (int64_t i = 0; x && i < x->size; i++)
        TS_ELEMENTS(float, x)[i] = (float)sin((double)(i * i + x->size));
    ts_tensor_replace(&x, ts_cast(x, dtype));
    ts_tensor_replace(&x, ts_to_device(x, &card->device));
    return x;
}

// Takes over `x`.
static ts_tensor *fetched(ts_tensor *x) {
    ts_tensor_replace(&x, ts_to_device(x, ts_host()));
    ts_tensor_replace(&x, ts_arrange(x, TS_FLOAT32, NULL));
    return x;
}

static bool agree(const ts_tensor *got, const ts_tensor *expected) {
    const float *a = TS_ELEMENTS(float, got), *b = TS_ELEMENTS(float, expected);
    float largest = 0;
    for (int64_t i = 0; i < expected->size; i++)
        largest = fmaxf(largest, fabsf(b[i]));
    for (int64_t i = 0; i < expected->size; i++)
        if (!(fabsf(a[i] - b[i]) <= TOLERANCE * largest))
            return false;
    return true;
}

ts_status ts_gpu_trust(ts_card *card, int which, ts_dtype dtype, ts_gpu_trial run, bool *trusted) {
    static const char *const names[] = {
        [TS_CHECKED_CONV] = "convolution", [TS_CHECKED_ATTENTION] = "attention"};
    *trusted = false;
    if (dtype != TS_FLOAT16 && !(dtype == TS_BFLOAT16 && ts_gpu_if_sm_80(card)))
        return TS_OK;
    _Atomic ts_verdict *verdict = &card->verdicts[which][dtype == TS_BFLOAT16];
    if (*verdict == TS_UNCHECKED) {
        ts_temps t = {0};
        const ts_tensor *expected = ts_temp(&t, fetched(run(card, dtype, false)));
        const ts_tensor *got = expected ? ts_temp(&t, fetched(run(card, dtype, true))) : NULL;
        if (got)
            *verdict = agree(got, expected) ? TS_PASSED : TS_DISTRUSTED;
        TS_TRY(ts_temps_end_status(&t, got ? TS_OK : TS_FAILED));
        if (*verdict == TS_DISTRUSTED)
            ts_notice(
                "%s of %s on the tensor cores fails its check on %s, so a slower kernel is used",
                names[which], ts_dtype_name(dtype), card->name);
    }
    *trusted = *verdict == TS_PASSED;
    return TS_OK;
}
