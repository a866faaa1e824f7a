// Windows, and pooling.
#include "gpu/ops/window.h"

#include "tensor/ops/pool.h"

enum { COLUMNS_BYTES = 256 << 20, MOST_TAPS_IN_FLOAT32 = 64 };

ts_status ts_gpu_sweep_init(ts_gpu_sweep *s, const ts_window *window, const ts_tensor *in,
                            const ts_shape *result, int64_t groups) {
    const int64_t channels = in->shape.dims[1], filters = result->dims[1];
    *s = (ts_gpu_sweep){.in = in, .pixels = result->dims[0], .taps = 1, .groups = groups};
    ts_gpu_window *w = &s->arguments;
    int64_t largest = TS_MAX(TS_MAX(channels, filters), in->size / channels);
    for (int i = window->rank - 1, slot = TS_MAX_SPATIAL - 1; slot >= 0; i--, slot--) {
        ts_window_axis a = i >= 0 ? window->axes[i] : (ts_window_axis){1, 1, 1};
        int64_t length = i >= 0 ? in->shape.dims[2 + i] : 1;
        int64_t places = i >= 0 ? result->dims[2 + i] : 1;
        w->axes[slot] = (ts_gpu_window_axis){(int32_t)length,          (int32_t)a.stride,
                                             (int32_t)a.dilation,      (int32_t)a.before,
                                             (int32_t)a.after,         ts_gpu_divisor_of(places),
                                             ts_gpu_divisor_of(a.size)};
        s->pixels *= places;
        s->taps = TS_MIN(s->taps, INT32_MAX) * a.size;
        largest = TS_MAX(largest, length + a.before + a.after + a.stride);
    }
    if (TS_MAX(largest, s->pixels) >= INT32_MAX || s->taps >= INT32_MAX / channels)
        return ts_fail("on a GPU, axes, windows and the pixels of a batch must be under 2^31");
    w->in = in->data;
    w->channels = (int32_t)channels;
    w->filters = (int32_t)filters;
    w->taps = ts_gpu_divisor_of(s->taps);
    w->depth = ts_gpu_divisor_of(channels / groups);
    w->group_filters = ts_gpu_divisor_of(filters / groups);
    return TS_OK;
}

bool ts_gpu_sweep_is_pointwise(const ts_gpu_sweep *s) {
    for (const ts_gpu_window_axis *a = s->arguments.axes; a < s->arguments.axes + TS_MAX_SPATIAL;
         a++)
        if (a->size.value != 1 || a->stride != 1 || a->before || a->after)
            return false;
    return true;
}

int64_t ts_gpu_sweep_slab(const ts_gpu_sweep *s) {
    int64_t row_bytes = s->taps * s->arguments.channels * ts_dtype_size(s->in->dtype);
    return TS_MIN(s->pixels, TS_MAX(COLUMNS_BYTES / row_bytes, 1));
}

static int vector_for(const ts_gpu_sweep *s, int64_t length) {
    return ts_gpu_is_aligned(s->in->data) ? ts_gpu_vector_for(s->in->dtype, length) : 1;
}

ts_status ts_gpu_sweep_columns(const ts_gpu_sweep *s, void *columns, int64_t first, int64_t count) {
    ts_gpu_window w = s->arguments;
    int vector = vector_for(s, w.depth.value);
    w.out = columns;
    w.depth = ts_gpu_divisor_of(w.depth.value / (uint32_t)vector);
    w.row = ts_gpu_divisor_of(s->taps * w.channels / vector);
    w.first = (uint32_t)first;
    w.size = (uint32_t)count * w.row.value;
    ts_gpu_kernel kernel = {"window.cu",
                            {{"ELEMENT", ts_gpu_type(s->in->dtype)},
                             {"VECTOR", ts_gpu_number(vector)},
                             {"COLUMNS", ""}},
                            .entry = "columns"};
    return TS_LAUNCH(ts_card_of(s->in), kernel, ts_gpu_threads(w.size), w);
}

// A thread for each vector of the result, in launches of under 2^31.
static ts_status fill(const ts_gpu_sweep *s, const ts_tensor *out, const ts_gpu_kernel *kernel,
                      int vector) {
    ts_gpu_window w = s->arguments;
    w.row = ts_gpu_divisor_of(w.filters / vector);
    const int64_t at_once = INT32_MAX / TS_MAX(w.row.value, 1);
    for (int64_t first = 0; first < s->pixels; first += at_once) {
        const int64_t offset = first * w.filters * ts_dtype_size(out->dtype);
        w.out = out->data + offset;
        if (w.finish.addend)
            w.finish.addend = (const char *)s->arguments.finish.addend + offset;
        w.first = (uint32_t)first;
        w.size = (uint32_t)TS_MIN(at_once, s->pixels - first) * w.row.value;
        TS_TRY(TS_LAUNCH(ts_card_of(out), *kernel, ts_gpu_threads(w.size), w));
    }
    return TS_OK;
}

ts_status ts_gpu_sweep_directly(const ts_gpu_sweep *s, const ts_tensor *out,
                                const char *activation) {
    const ts_gpu_window *w = &s->arguments;
    bool of_bytes = out->dtype == TS_INT32;
    bool is_depthwise = w->channels == s->groups && w->filters == s->groups;
    int vector = 1;
    if (is_depthwise && !of_bytes && ts_gpu_is_aligned(out->data))
        vector = vector_for(s, w->channels);
    ts_gpu_kernel kernel = {"window.cu",
                            {{"ELEMENT", ts_gpu_type(s->in->dtype)},
                             {"VECTOR", ts_gpu_number(vector)},
                             {of_bytes ? "DIRECT_BYTES" : "DIRECT", ""},
                             {"ACTIVATION", activation}},
                            .entry = "conv_direct"};
    return fill(s, out, &kernel, vector);
}

ts_status ts_gpu_run_pool(const ts_call *call) {
    const ts_pool_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0];
    ts_gpu_sweep s;
    TS_TRY(ts_gpu_sweep_init(&s, &p->window, call->in[0], &out->shape, 1));
    s.arguments.count_padding = p->count_padding;
    int vector = vector_for(&s, s.arguments.channels);
    bool is_long_sum = p->average && s.taps > MOST_TAPS_IN_FLOAT32;
    ts_gpu_kernel kernel = {"window.cu",
                            {{"ELEMENT", ts_gpu_type(out->dtype)},
                             {"VECTOR", ts_gpu_number(vector)},
                             {"AVERAGE", ts_gpu_number(p->average)},
                             {"TOTAL", is_long_sum ? "float64" : "T"}},
                            .entry = "pool"};
    return fill(&s, out, &kernel, vector);
}
