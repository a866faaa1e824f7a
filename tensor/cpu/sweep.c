#include "tensor/cpu/sweep.h"

#include "base/threads.h"

enum { LAST = TS_MAX_SPATIAL - 1 };

ts_sweep ts_sweep_over(const ts_tensor *in, const ts_window *window, const ts_shape *result) {
    ts_sweep s = {.image = in->strides[0], .cells = 1};
    for (int slot = 0, i = window->rank - TS_MAX_SPATIAL; slot < TS_MAX_SPATIAL; slot++, i++) {
        s.axes[slot] = i < 0 ? (ts_window_axis){1, 1, 1} : window->axes[i];
        s.lengths[slot] = i < 0 ? 1 : in->shape.dims[2 + i];
        s.places[slot] = i < 0 ? 1 : result->dims[2 + i];
        s.strides[slot] = i < 0 ? 0 : in->strides[2 + i];
        s.cell_steps[slot] = s.axes[slot].dilation * s.strides[slot];
        s.cells = s.cells > INT64_MAX / s.axes[slot].size ? INT64_MAX : s.cells * s.axes[slot].size;
    }
    s.step = s.axes[LAST].stride * s.strides[LAST];
    return s;
}

// How many of a window's cells lie less than `distance` from its start.
static int64_t cells_within(const ts_window_axis *a, int64_t distance) {
    if (distance <= 0)
        return 0;
    if (a->dilation == 1)
        return TS_MIN(a->size, distance);
    return TS_MIN(a->size, ts_divide_up(distance, a->dilation));
}

ts_run ts_sweep_run(const ts_sweep *s, int64_t pixel, int64_t end) {
    ts_run r = {1, .padded_cells = 1};
    int64_t rest = pixel;
    for (int i = LAST; i >= 0; i--) {
        const ts_window_axis *a = &s->axes[i];
        int64_t place = rest % s->places[i], start = place * a->stride - a->before;
        rest /= s->places[i];
        r.skipped[i] = cells_within(a, -start);
        r.inside[i] = cells_within(a, s->lengths[i] - start) - r.skipped[i];
        r.padded_cells *= (double)cells_within(a, s->lengths[i] + a->after - start);
        r.offset += (start + r.skipped[i] * a->dilation) * s->strides[i];
        if (i == LAST && r.inside[i] == a->size) {
            int64_t room = s->lengths[i] - 1 - start - (a->size - 1) * a->dilation;
            r.count = TS_MIN(room / a->stride + 1, TS_MIN(s->places[i] - place, end - pixel));
        }
    }
    r.offset += rest * s->image;
    if (!r.inside[0] || !r.inside[1] || !r.inside[2])
        r.offset = r.inside[0] = r.inside[1] = r.inside[2] = 0;
    return r;
}

int64_t ts_sweep_grain(const ts_sweep *s, int64_t channels) {
    int64_t pixels = ts_grain(channels * ts_divide_up(TS_MIN(s->cells, 1 << 16), 3));
    return pixels < s->places[LAST] ? pixels : pixels / s->places[LAST] * s->places[LAST];
}
