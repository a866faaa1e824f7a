// Windows over each channel apart: depthwise convolution and pooling. When the channels are no
// whole number of vectors, the last vector overlaps the one before it.
#include "tensor/cpu/simd/floats.h"

enum { SUMS = 8 };
typedef enum { WEIGHTED, LARGEST, TOTAL } way;

INLINE floats take_in(floats so_far, floats x, const float *weights, way how) {
    if (how != LARGEST)
        return how == WEIGHTED ? so_far + x * AT(weights) : so_far + x;
    // A comparison that holds is all ones, which is a NaN.
    return (floats)((wholes)clamp(so_far, x, splat(INFINITY)) | (x != x));
}

// `pixels` windows from number `first` of the run, and `vectors` from `channel` on.
INLINE void reduce_tile(const ts_channel_run *r, int64_t first, int64_t channel, float share,
                        way how, int pixels, int vectors) {
    const ts_sweep *s = r->sweep;
    const int64_t step = s->step, channels = r->channels, cell_step = s->cell_steps[2];
    floats sums[SUMS];
    UNROLL for (int k = 0; k < pixels * vectors; k++) sums[k] =
        splat(how == LARGEST ? -INFINITY : 0);
    for (int64_t i = 0; i < r->run.inside[0]; i++)
        for (int64_t j = 0; j < r->run.inside[1]; j++) {
            const float *in = r->in + ts_run_line(s, &r->run, i, j) + first * step + channel;
            const float *w = how == WEIGHTED
                                 ? r->weights + ts_run_cell(s, &r->run, i, j) * channels + channel
                                 : in;
            for (int64_t left = r->run.inside[2]; left > 0;
                 left--, in += cell_step, w += channels) {
                UNROLL for (int k = 0; k < pixels * vectors; k++) sums[k] =
                    take_in(sums[k], AT(in + k / vectors * step + k % vectors * LANES),
                            w + k % vectors * LANES, how);
            }
        }
    const ts_ending e = r->ending;
    const bounds b = bounds_of(e.activation);
    float *out = r->out;
    UNROLL for (int k = 0; k < pixels * vectors; k++) {
        int64_t column = channel + k % vectors * LANES,
                at = (first + k / vectors) * channels + column;
        if (how == WEIGHTED)
            AT(out + at) = ended(sums[k], &e, b, at, column);
        else
            AT(out + at) = sums[k] * share;
    }
}

INLINE void reduce_pixels(const ts_channel_run *r, int64_t first, float share, way how,
                          int pixels) {
    int64_t channel = 0;
    for (; pixels == 1 && channel + SUMS * LANES <= r->channels; channel += SUMS * LANES)
        reduce_tile(r, first, channel, share, how, 1, SUMS);
    for (; channel + 2 * LANES <= r->channels; channel += 2 * LANES)
        reduce_tile(r, first, channel, share, how, pixels, 2);
    for (; channel < r->channels; channel += LANES)
        reduce_tile(r, first, TS_MIN(channel, r->channels - LANES), share, how, pixels, 1);
}

INLINE void reduce_run(const ts_channel_run *r, float share, way how) {
    int64_t first = 0;
    for (; first + 4 <= r->run.count; first += 4)
        reduce_pixels(r, first, share, how, 4);
    for (; first < r->run.count; first++)
        reduce_pixels(r, first, share, how, 1);
}

void ts_simd_depthwise(const ts_channel_run *r) {
    reduce_run(r, 1, WEIGHTED);
    ts_simd_activate(r->out, r->channels, r->run.count, r->channels, r->ending.activation);
}

void ts_simd_largest(const ts_channel_run *r) {
    reduce_run(r, 1, LARGEST);
}

void ts_simd_average(const ts_channel_run *r, float share) {
    reduce_run(r, share, TOTAL);
}
