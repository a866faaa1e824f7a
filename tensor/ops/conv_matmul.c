// Convolution as a sum of matrix products, one for each cell of the window. Each multiplies a
// shifted view of the input, so memory does not grow with the window.
#include "tensor/ops/conv.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/view.h"

static ts_tensor *padded_input(const ts_tensor *x, const ts_window *window) {
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    for (int i = 0; i < window->rank; i++) {
        before[2 + i] = window->axes[i].before;
        after[2 + i] = window->axes[i].after;
    }
    return ts_pad(x, before, after, TS_PAD_CONSTANT, NULL);
}

static ts_status add_to(const ts_tensor *sum, const ts_tensor *term, bool first) {
    if (first)
        return ts_copy_into(sum, term);
    ts_tensor *result = ts_map(TS_OP_add, (const ts_tensor *[]){sum, term}, sum);
    ts_tensor_release(result);
    return result ? TS_OK : TS_FAILED;
}

static ts_status add_cell(const ts_call *call, const ts_tensor *padded, int64_t cell) {
    const ts_conv_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0], *weights = call->in[1];
    ts_temps t = {0};
    const ts_tensor *seen = padded, *tap = weights;
    bool first = cell == 0 && !p->accumulate;
    for (int i = 0; i < p->window.rank; i++) {
        const ts_window_axis *a = &p->window.axes[i];
        int64_t place = cell % a->size, start = place * a->dilation;
        int64_t stop = start + (out->shape.dims[2 + i] - 1) * a->stride + 1;
        seen = ts_temp(&t, ts_slice_axis(seen, 2 + i, (ts_slice){start, stop, a->stride}));
        tap = ts_temp(&t, ts_narrow(tap, 2 + i, place, 1));
        cell /= a->size;
    }
    int64_t depth = weights->shape.dims[1];
    tap = ts_temp(&t, ts_reshape(tap, TS_SHAPE(p->groups, -1, depth)));
    seen = ts_temp(&t, ts_reshape(seen, TS_SHAPE(out->shape.dims[0], p->groups, depth, -1)));
    ts_tensor *term = ts_temp(&t, ts_reshape(ts_temp(&t, ts_matmul(tap, seen)), &out->shape));
    return ts_temps_end_status(&t, add_to(out, term, first));
}

ts_status ts_conv_by_matmul(const ts_call *call) {
    const ts_conv_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0], *weights = call->in[1];
    ts_temps t = {0};
    ts_tensor *padded = ts_temp(&t, padded_input(call->in[0], &p->window));
    ts_status status = padded ? TS_OK : TS_FAILED;
    for (int64_t cell = 0; !status && cell < ts_shape_span(&weights->shape, 2, weights->shape.rank);
         cell++)
        status = add_cell(call, padded, cell);
    if (!status && call->in[2])
        status = add_to(ts_temp(&t, ts_move_axis(out, 1, -1)), call->in[2], false);
    if (!status && p->relu && !ts_temp(&t, ts_map(TS_OP_relu, &out, out)))
        status = TS_FAILED;
    return ts_temps_end_status(&t, status);
}
