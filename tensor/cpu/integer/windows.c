// Makes a layer's input readable by offsets alone: with its padding around it, in the kind of byte
// that the kernels multiply, and with room after it for steps that run over.
#include <string.h>

#include "base/threads.h"
#include "tensor/cpu/integer/integer.h"

enum { LAST = TS_MAX_SPATIAL - 1 };

typedef struct {
    const ts_integer_kernels *kernels;
    const ts_tensor *x;
    const ts_sweep *sweep;
    int64_t lengths[TS_MAX_SPATIAL]; // with the padding
    uint8_t *out;
    uint8_t padding;
} copying;

static ts_status copy_lines(void *context, int64_t begin, int64_t end) {
    const copying *c = context;
    const ts_sweep *s = c->sweep;
    const int64_t channels = c->x->shape.dims[1], line = c->lengths[LAST] * channels;
    const int64_t before = s->axes[LAST].before * channels, inside = s->lengths[LAST] * channels;
    for (int64_t i = begin; i < end; i++) {
        uint8_t *to = c->out + i * line;
        int64_t y = i % c->lengths[1] - s->axes[1].before;
        int64_t z = i / c->lengths[1] % c->lengths[0] - s->axes[0].before;
        int64_t image = i / c->lengths[1] / c->lengths[0];
        if (y < 0 || y >= s->lengths[1] || z < 0 || z >= s->lengths[0]) {
            memset(to, c->padding, (size_t)line);
            continue;
        }
        const uint8_t *from =
            TS_ELEMENTS(uint8_t, c->x) + ((image * s->lengths[0] + z) * s->lengths[1] + y) * inside;
        memset(to, c->padding, (size_t)before);
        if (c->x->dtype == c->kernels->input)
            memcpy(to + before, from, (size_t)inside);
        else
            c->kernels->flip_signs(to + before, from, inside);
        memset(to + before + inside, c->padding, (size_t)(line - before - inside));
    }
    return TS_OK;
}

static ts_status copy_input(ts_temps *t, copying *c) {
    int64_t size;
    TS_TRY(ts_shape_size(TS_SHAPE(c->x->shape.dims[0], c->lengths[0], c->lengths[1], c->lengths[2],
                                  c->x->shape.dims[1]),
                         &size));
    ts_tensor *copy =
        ts_temp(t, ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(size + TS_WIDEST_STRIP)));
    if (!copy)
        return TS_FAILED;
    c->out = TS_ELEMENTS(uint8_t, copy);
    memset(c->out + size, 0, TS_WIDEST_STRIP);
    int64_t line = c->lengths[LAST] * c->x->shape.dims[1];
    return ts_parallel_for(size / line, ts_grain(line), copy_lines, c);
}

// `strides` are those of the input's pixels. The step that makes their number even has no weights.
static void set_offsets(int64_t *offsets, const ts_integer_weights *w, const ts_sweep *s,
                        const int64_t *strides) {
    offsets[w->steps - 1] = 0;
    for (int64_t cell = 0; cell < w->cells; cell += w->segment_cells) {
        int64_t start = 0, rest = cell;
        for (int axis = LAST; axis >= 0; axis--) {
            start += rest % s->axes[axis].size * s->axes[axis].dilation * strides[axis];
            rest /= s->axes[axis].size;
        }
        for (int64_t step = 0; step < w->segment_steps; step++)
            *offsets++ = start + step * TS_STEP_BYTES;
    }
}

static bool reads_past_its_windows(const ts_integer_weights *w) {
    if (w->is_depthwise)
        return w->n != w->padded_n;
    return w->segment_cells * w->depth % TS_STEP_BYTES != 0;
}

ts_status ts_integer_find_windows(ts_temps *t, ts_integer_windows *windows,
                                  const ts_integer_weights *w, const ts_tensor *x, int32_t zero,
                                  const ts_sweep *s) {
    if (x->dtype != w->kernels->input)
        zero += x->dtype == TS_INT8 ? TS_SIGN_BIT : -TS_SIGN_BIT;
    copying c = {w->kernels, x, s, .out = TS_ELEMENTS(uint8_t, x), .padding = (uint8_t)zero};
    bool is_padded = false;
    for (int axis = 0; axis < TS_MAX_SPATIAL; axis++) {
        c.lengths[axis] = s->axes[axis].before + s->lengths[axis] + s->axes[axis].after;
        is_padded |= c.lengths[axis] > s->lengths[axis];
    }
    if (is_padded || x->dtype != w->kernels->input || reads_past_its_windows(w))
        TS_TRY(copy_input(t, &c));
    ts_tensor *offsets = ts_temp(t, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(w->steps)));
    if (!offsets)
        return TS_FAILED;

    *windows = (ts_integer_windows){c.out, zero, .offsets = TS_ELEMENTS(int64_t, offsets)};
    int64_t strides[TS_MAX_SPATIAL], stride = x->shape.dims[1];
    for (int axis = LAST; axis >= 0; axis--) {
        strides[axis] = stride;
        windows->strides[axis] = stride * s->axes[axis].stride;
        windows->places[axis] = s->places[axis];
        stride *= c.lengths[axis];
    }
    windows->image = stride;
    set_offsets(TS_ELEMENTS(int64_t, offsets), w, s, strides);
    return TS_OK;
}
