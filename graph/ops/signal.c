// Windows, filter banks and Fourier transforms. A complex number is a last axis of length 2.
#include <math.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/fft.h"

enum { HANN, HAMMING, BLACKMAN };

static ts_tensor *window(ts_invocation *c) {
    static const double terms[][3] = {{0.5, 0.5}, {25.0 / 46, 21.0 / 46}, {0.42, 0.5, 0.08}};
    const double *a = terms[ts_variant(c)];
    bool chosen = ts_variant(c) == HAMMING && c->opset >= 29;
    double level = chosen ? ts_attribute_float(c, "alpha", 0.54) : a[0],
           swing = chosen ? ts_attribute_float(c, "beta", 0.46) : a[1];
    int64_t size = ts_input_int(c, 0, 0);
    double step = 2 * M_PI / ((double)size - !ts_attribute_int(c, "periodic", 1));
    ts_tensor *y = ts_keep(c, ts_tensor_new(ts_host(), TS_FLOAT64, TS_SHAPE(size)));
    for (int64_t i = 0; y && i < size; i++) {
        double angle = step * (double)i;
        TS_ELEMENTS(double, y)[i] = level - swing * cos(angle) + a[2] * cos(2 * angle);
    }
    return ts_cast(y, ts_attribute_dtype(c, "output_datatype", TS_FLOAT32));
}

static double to_mel(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

static void draw_triangle(const ts_tensor *bank, int64_t filter, const double *corners) {
    for (int64_t bin = 0; bin < bank->shape.dims[0]; bin++) {
        double at = (double)bin, foot = corners[at < corners[1] ? 0 : 2];
        bool inside = at > corners[0] && at < corners[2];
        double height = 0;
        if (at == corners[1])
            height = 1;
        else if (inside)
            height = (at - foot) / (corners[1] - foot);
        TS_ELEMENTS(double, bank)[bin * bank->shape.dims[1] + filter] = height;
    }
}

static ts_tensor *mel_bank(ts_invocation *c) {
    int64_t filters = ts_input_int(c, 0, 0), length = ts_input_int(c, 1, 0);
    double rate = ts_input_float(c, 2, 1), low = to_mel(ts_input_float(c, 3, 0)),
           step = (to_mel(ts_input_float(c, 4, 0)) - low) / ((double)filters + 2);
    ts_tensor *bank =
        ts_keep(c, ts_tensor_new(ts_host(), TS_FLOAT64, TS_SHAPE(length / 2 + 1, filters)));
    for (int64_t filter = 0; bank && bank->size && filter < filters; filter++) {
        double corners[3];
        for (int i = 0; i < 3; i++)
            corners[i] = floor(((double)length + 1) * 700 *
                               (pow(10, (low + step * (double)(filter + i)) / 2595) - 1) / rate);
        draw_triangle(bank, filter, corners);
    }
    return ts_cast(bank, ts_attribute_dtype(c, "output_datatype", TS_FLOAT32));
}

static ts_tensor *from_parts(ts_temps *t, const ts_tensor *x) {
    int64_t parts = x->shape.rank > 1 ? ts_length_from_end(x, 1) : 0;
    if (parts != 1 && parts != 2)
        return ts_fail_null("the last axis of a signal must have length 1, or 2 if it is complex");
    bool wide = x->dtype == TS_FLOAT64;
    x = ts_temp(t, ts_arrange(x, wide ? TS_FLOAT64 : TS_FLOAT32, NULL));
    return ts_term_at(
        t, parts == 1 ? x : ts_temp(t, ts_reinterpret(x, wide ? TS_COMPLEX128 : TS_COMPLEX64)), -1,
        0);
}

static ts_tensor *transform(ts_invocation *c, const ts_tensor *x, int axis, ts_fft_parameters p) {
    ts_tensor *y = ts_keep(c, ts_fft(x, axis, p, p.inverse ? 1 / (double)p.length : 1));
    y = ts_keep(c, ts_contiguous(ts_keep(c, ts_expand_dims(y, TS_SHAPE(-1)))));
    return y ? ts_cast(ts_keep(c, ts_reinterpret(y, ts_dtype_real(y->dtype))), c->in[0]->dtype)
             : NULL;
}

static ts_tensor *fourier(ts_invocation *c) {
    const ts_shape *shape = &c->in[0]->shape;
    ts_fft_parameters p = {0, ts_attribute_int(c, "inverse", 0),
                           ts_attribute_int(c, "onesided", 0)};
    int axis;
    if (ts_shape_axis(
            shape, c->opset < 20 ? ts_attribute_int(c, "axis", 1) : ts_input_int(c, 2, -2), &axis))
        return NULL;
    p.length =
        ts_input_int(c, 1, p.inverse && p.real ? 2 * (shape->dims[axis] - 1) : shape->dims[axis]);
    return transform(c, from_parts(&c->temps, c->in[0]), axis, p);
}

// In float32, a faint bin can cancel to exactly 0, and models that take its phase divide by it.
static ts_tensor *short_time_fourier(ts_invocation *c) {
    const ts_tensor *given = ts_term_as(&c->temps, c->in[0], TS_FLOAT64), *taper = ts_input(c, 2);
    const ts_tensor *x = !given || given->shape.rank == 2 ? given : from_parts(&c->temps, given);
    if (!x)
        return NULL;
    int64_t step = ts_input_int(c, 1, 1), total = x->shape.dims[1],
            length = ts_input_int(c, 3, taper ? taper->size : total);
    if (x->shape.rank != 2 || step < 1 || length < 1 || length > total)
        return ts_fail_null("frames of %" PRId64 " every %" PRId64 " do not fit the signal", length,
                            step);
    ts_tensor *frames = ts_keep(
        c, ts_tensor_view(
               x, 0, TS_SHAPE(x->shape.dims[0], 1 + (total - length) / step, length),
               (int64_t[]){x->strides[0], TS_MIN(step, total) * x->strides[1], x->strides[1]}));
    if (taper)
        frames = ts_term2(&c->temps, TS_OP_multiply, frames,
                          ts_keep(c, ts_to_device(taper, ts_tensor_device(x))));
    return transform(c, frames, 2,
                     (ts_fft_parameters){length, false, ts_attribute_int(c, "onesided", 1)});
}

const ts_operator ts_signal_operators[] = {{"BlackmanWindow", 17, 1, 1, window, BLACKMAN},
                                           {"DFT", 17, 1, 3, fourier, .data_inputs = 1},
                                           {"HammingWindow", 17, 1, 1, window, HAMMING},
                                           {"HannWindow", 17, 1, 1, window, HANN},
                                           {"MelWeightMatrix", 17, 5, 5, mel_bank},
                                           {"STFT", 17, 2, 4, short_time_fourier, .data_inputs = 1},
                                           {0}};
