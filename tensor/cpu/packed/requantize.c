// From a quantised convolution's sums to bytes, in one pass.
#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

typedef struct {
    const ts_loops *loops;
    const ts_tensor *sums, *out;
    ts_requantizing how;
} job;

static ts_status requantize_pixels(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    int64_t first = begin * j->how.width;
    j->loops->layers.requantize(&j->how, TS_ELEMENTS(int32_t, j->sums) + first, end - begin,
                                TS_ELEMENTS(uint8_t, j->out) + first);
    return TS_OK;
}

static const void *for_each_channel(ts_temps *t, const ts_tensor *x, ts_dtype dtype,
                                    int64_t channels) {
    x = ts_temp(t, ts_broadcast_to(ts_temp(t, ts_flatten(x)), TS_SHAPE(channels)));
    x = ts_temp(t, ts_arrange(x, dtype, NULL));
    return x ? x->data : NULL;
}

ts_tensor *ts_cpu_requantize(const ts_tensor *sums, const ts_tensor *bias, const ts_tensor *factor,
                             const ts_tensor *zero) {
    int order[TS_MAX_RANK];
    int64_t channels = sums->shape.dims[1];
    ts_layout_channels_last(sums->shape.rank, order);
    ts_temps t = {0};
    ts_tensor *out = ts_tensor_new_ordered(&ts_cpu, zero->dtype, &sums->shape, order);
    job j = {
        ts_cpu_loops(),
        ts_temp(&t, ts_arrange(sums, TS_INT32, order)),
        out,
        {channels,
         for_each_channel(&t, bias ? bias : ts_temp(&t, ts_weak_integer(0)), TS_INT32, channels),
         for_each_channel(&t, factor, TS_FLOAT32, channels),
         .least = zero->dtype == TS_INT8 ? INT8_MIN : 0}};
    bool done = j.loops && j.sums && out && j.how.bias && j.how.factors &&
                !ts_read(zero, TS_INT32, &j.how.zero) &&
                !ts_parallel_for(sums->size / channels, ts_grain(channels), requantize_pixels, &j);
    return ts_temps_end(&t, ts_tensor_checked(out, done ? TS_OK : TS_FAILED));
}
