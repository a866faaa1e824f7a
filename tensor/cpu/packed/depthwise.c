// Shares a depthwise convolution's pixels among the threads.
#include "base/threads.h"
#include "tensor/cpu/packed/weights.h"

static ts_status run_pixels(void *context, int64_t begin, int64_t end) {
    const ts_layer *layer = context;
    const ts_packed *w = layer->weights;
    ts_channel_run r = {layer->sweep, .channels = w->groups, TS_ELEMENTS(float, layer->in),
                        TS_ELEMENTS(float, w->panels)};
    for (int64_t pixel = begin; pixel < end; pixel += r.run.count) {
        r.run = ts_sweep_run(layer->sweep, pixel, end);
        r.out = TS_ELEMENTS(float, layer->out) + pixel * r.channels;
        r.ending = ts_ending_at(layer->ending, pixel * r.channels, 0);
        w->loops->depthwise(&r);
    }
    return TS_OK;
}

ts_status ts_layer_depthwise(const ts_layer *layer) {
    int64_t channels = layer->weights->groups;
    return ts_parallel_for(layer->out->size / channels, ts_sweep_grain(layer->sweep, channels),
                           run_pixels, (void *)layer);
}
