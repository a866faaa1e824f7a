// Windows over each channel apart: depthwise convolution and pooling. When the channels are no
// whole number of vectors, the last vector overlaps the one before it.
#include "tensor/cpu/simd/floats.h"

enum { SUMS = 8, STRETCH_FLOATS = 1536 };
typedef enum { WEIGHTED, LARGEST, TOTAL } way;

INLINE floats take_in(floats so_far, floats x, const float *weights, way how) {
    if (how != LARGEST)
        return how == WEIGHTED ? so_far + x * AT(weights) : so_far + x;
    // A comparison that holds is all ones, which is a NaN.
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
    return (floats)((ints)clamp(so_far, x, splat(INFINITY)) | (x != x));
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

// The usual window, three cells wide and two or three high, keeps its weights in registers.
INLINE void weigh_threes(const ts_channel_run *r, int64_t first, int64_t end, int64_t channel,
                         int lines) {
    const ts_sweep *s = r->sweep;
    const int64_t step = s->step, channels = r->channels, across = s->cell_steps[2],
                  down = s->cell_steps[1];
    const float *w = r->weights + ts_run_cell(s, &r->run, 0, 0) * channels + channel;
    const float *in = r->in + r->run.offset + first * step + channel;
    const floats bias = r->ending.bias ? AT(r->ending.bias + channel) : splat(0);
    const bounds b = bounds_of(r->ending.activation);
    floats weights[3][3];
    UNROLL for (int k = 0; k < 3 * lines; k++) weights[k / 3][k % 3] =
        AT(w + (k / 3 * s->axes[2].size + k % 3) * channels);
    float *out = r->out + first * channels + channel;
    for (; first < end; first++, in += step, out += channels) {
        floats sum = bias;
        UNROLL for (int j = 0; j < lines; j++) {
            const float *line = in + j * down;
            sum += AT(line) * weights[j][0] + AT(line + across) * weights[j][1] +
                   AT(line + 2 * across) * weights[j][2];
        }
        AT(out) = clamp(sum, splat(b.least), splat(b.most));
    }
}

// A stretch of pixels stays in the nearest cache while it is gone over for each vector of channels.
INLINE void weigh_run_of_threes(const ts_channel_run *r, int lines) {
    const int64_t stretch = TS_MAX(STRETCH_FLOATS / r->sweep->step, 7);
    for (int64_t first = 0; first < r->run.count; first += stretch)
        for (int64_t channel = 0; channel < r->channels; channel += LANES)
            weigh_threes(r, first, TS_MIN(first + stretch, r->run.count),
                         TS_MIN(channel, r->channels - LANES), lines);
}

INLINE void reduce_run(const ts_channel_run *r, float share, way how) {
    int64_t first = 0;
    for (; first + 4 <= r->run.count; first += 4)
        reduce_pixels(r, first, share, how, 4);
    for (; first < r->run.count; first++)
        reduce_pixels(r, first, share, how, 1);
}

void ts_simd_depthwise(const ts_channel_run *r) {
    bool threes =
        r->run.count > 2 && r->run.inside[0] == 1 && r->run.inside[2] == 3 && !r->ending.addend;
    if (threes && r->run.inside[1] == 3)
        weigh_run_of_threes(r, 3);
    else if (threes && r->run.inside[1] == 2)
        weigh_run_of_threes(r, 2);
    else
        reduce_run(r, 1, WEIGHTED);
    ts_simd_activate(r->out, r->channels, r->run.count, r->channels, r->ending.activation);
}

void ts_simd_largest(const ts_channel_run *r) {
    reduce_run(r, 1, LARGEST);
}

void ts_simd_average(const ts_channel_run *r, float share) {
    reduce_run(r, share, TOTAL);
}
