// Convolution and pooling. A convolution is a matrix product of its weights with the input under
// each window, laid out in rows; only groups that are too thin for that get a kernel of their own.
#include "gpu/driver/blas.h"
#include "gpu/ops/ops.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/pool.h"
#include "tensor/ops/view.h"

enum { COLUMNS_BYTES = 256 << 20, THINNEST_GROUP = 8 };

static ts_status describe(ts_gpu_window *w, const ts_window *window, const ts_tensor *in,
                          const ts_tensor *out) {
    *w = (ts_gpu_window){out->data, in->data, .size = out->size,
                         .channels = (int32_t)in->shape.dims[1],
                         .filters = (int32_t)out->shape.dims[1]};
    int64_t largest = TS_MAX(in->shape.dims[1], out->shape.dims[1]), row = in->shape.dims[1];
    for (int i = window->rank - 1, slot = TS_MAX_SPATIAL - 1; slot >= 0; i--, slot--) {
        ts_window_axis a = i >= 0 ? window->axes[i] : (ts_window_axis){1, 1, 1};
        int64_t length = i >= 0 ? in->shape.dims[2 + i] : 1,
                places = i >= 0 ? out->shape.dims[2 + i] : 1;
        w->axes[slot] = (ts_gpu_window_axis){
            (int32_t)length,     (int32_t)places,   (int32_t)a.size, (int32_t)a.stride,
            (int32_t)a.dilation, (int32_t)a.before, (int32_t)a.after};
        row = TS_MIN(row, INT32_MAX) * a.size;
        largest = TS_MAX(TS_MAX(largest, row), length + a.before + a.after + a.stride);
    }
    return largest < INT32_MAX ? TS_OK
                               : ts_fail("on a GPU, axes and windows must be under 2^31 elements");
}

static ts_status launch(const ts_tensor *out, const char *macro, const char *value,
                        const ts_gpu_window *w) {
    ts_gpu_kernel kernel = {"window.cu", {{"ELEMENT", ts_gpu_type(out->dtype)}, {macro, value}}};
    return TS_LAUNCH(ts_card_of(out), kernel, ts_gpu_threads(w->size), *w);
}

ts_status ts_gpu_run_pool(const ts_call *call) {
    const ts_pool_parameters *p = call->parameters;
    ts_gpu_window w;
    TS_TRY(describe(&w, &p->window, call->in[0], call->out[0]));
    w.count_padding = p->count_padding;
    return launch(call->out[0], "AVERAGE", ts_gpu_number(p->average), &w);
}

// As (filters, taps, channels), or for the direct kernel (taps, channels, filters).
static ts_tensor *arrange_weights(const ts_tensor *weights, bool direct, ts_prepared **kept) {
    ts_tensor *result = ts_prepared_tensor(kept);
    if (result)
        return result;
    result = ts_move_axis(weights, 1, -1);
    ts_tensor_replace(&result, ts_move_axis(result, 0, direct ? -1 : 0));
    ts_tensor_replace(&result, ts_contiguous(result));
    return ts_prepared_keep(kept, result);
}

static bool is_pointwise(const ts_gpu_window *w) {
    for (int i = 0; i < TS_MAX_SPATIAL; i++)
        if (w->axes[i].size != 1 || w->axes[i].stride != 1 || w->axes[i].before || w->axes[i].after)
            return false;
    return true;
}

static ts_status multiply(ts_temps *t, const ts_tensor *out, ts_gpu_window w, int64_t depth) {
    int64_t pixels = out->size / w.filters, row = depth * w.groups, filters = w.filters / w.groups,
            size = ts_dtype_size(out->dtype);
    bool pointwise = is_pointwise(&w);
    int64_t at_once = TS_MIN(pixels, pointwise ? INT32_MAX : TS_MAX(COLUMNS_BYTES / size / row, 1));
    if (!pointwise && !(w.out = ts_gpu_scratch(t, out, at_once * row, (int)size)))
        return TS_FAILED;
    for (w.first = 0; w.first < pixels; w.first += at_once) {
        ts_blas_product p = {out->dtype,
                             TS_MIN(at_once, pixels - w.first),
                             filters,
                             depth,
                             w.groups,
                             {pointwise ? (char *)w.in + w.first * row * size : w.out, row, depth},
                             {(void *)w.weights, depth, filters * depth, true},
                             {out->data + w.first * w.filters * size, w.filters, filters},
                             w.accumulate};
        w.size = p.m * row;
        TS_TRY(pointwise ? TS_OK : launch(out, "COLUMNS", "", &w));
        TS_TRY(ts_blas_multiply(ts_card_of(out), &p));
    }
    return TS_OK;
}

// The bias and the Relu, in one pass.
static ts_status finish(ts_temps *t, const ts_tensor *out, const ts_tensor *bias, bool relu) {
    const ts_tensor *in[] = {ts_temp(t, ts_move_axis(out, 1, -1)), bias};
    if (!bias && !relu)
        return TS_OK;
    ts_op op = relu ? TS_OP_add_relu : TS_OP_add;
    return ts_temp(t, ts_map(bias ? op : TS_OP_relu, in, in[0])) ? TS_OK : TS_FAILED;
}

static ts_status convolve(ts_temps *t, const ts_call *call) {
    const ts_conv_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0], *given = call->in[1];
    bool direct = p->groups > 1 && given->shape.dims[0] / p->groups < THINNEST_GROUP;
    const ts_tensor *in = ts_temp(t, ts_channels_last(call->in[0], out->dtype)),
                    *weights = ts_temp(t, arrange_weights(given, direct, p->prepared));
    const ts_tensor *bias = ts_temp(t, ts_contiguous(call->in[2]));
    ts_gpu_window w;
    if (!in || !weights || (call->in[2] && !bias) || describe(&w, &p->window, in, out))
        return TS_FAILED;
    w.weights = weights->data;
    w.bias = ts_gpu_data(bias);
    w.groups = (int32_t)p->groups;
    w.accumulate = p->accumulate;
    w.relu = p->relu;
    if (direct)
        return launch(out, "DIRECT", "", &w);
    return multiply(t, out, w, given->size / w.filters) ? TS_FAILED : finish(t, out, bias, p->relu);
}

ts_status ts_gpu_run_conv(const ts_call *call) {
    ts_temps t = {0};
    return ts_temps_end_status(&t, convolve(&t, call));
}
