// The transforms of Winograd's method (Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks"), with a channel in each lane. The points are 0, then each pair of p and -p, then
// infinity. The last vector may overlap the one before it.
#include "tensor/cpu/simd/floats.h"

#define NEAR TS_WINOGRAD_NEAR
#define FAR TS_WINOGRAD_FAR

INLINE void spread_line(floats *v, const floats *d, int side) {
    if (side == 2) {
        v[0] = d[2] - d[0];
        v[1] = d[2] + d[1];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
        return;
    }
    floats near_even = d[4] - FAR * FAR * d[2], near_odd = d[3] - FAR * FAR * d[1];
    floats far_even = d[4] - NEAR * NEAR * d[2], far_odd = d[3] - NEAR * NEAR * d[1];
    v[0] = near_even - NEAR * NEAR * (d[2] - FAR * FAR * d[0]);
    v[1] = near_even + NEAR * near_odd;
    v[2] = near_even - NEAR * near_odd;
    v[3] = far_even + FAR * far_odd;
    v[4] = far_even - FAR * far_odd;
    v[5] = d[5] - FAR * FAR * d[3] - NEAR * NEAR * near_odd;
}

INLINE void gather_line(floats *y, const floats *m, int side) {
    floats near_even = m[1] + m[2], near_odd = m[1] - m[2];
    if (side == 2) {
        y[0] = m[0] + near_even;
        y[1] = near_odd + m[3];
        return;
    }
    floats far_even = m[3] + m[4], far_odd = m[3] - m[4];
    y[0] = m[0] + near_even + far_even;
    y[1] = NEAR * near_odd + FAR * far_odd;
    y[2] = NEAR * NEAR * near_even + FAR * FAR * far_even;
    y[3] = m[5] + NEAR * NEAR * NEAR * near_odd + FAR * FAR * FAR * far_odd;
}

INLINE void spread_fixed(ts_winograd_tile tile, const float *const *cells, int side) {
    const int span = side + 2;
    for (int64_t next = 0; next < tile.channels; next += LANES) {
        int64_t channel = TS_MIN(next, tile.channels - LANES);
        floats half[6][6], line[6], made[6];
        for (int i = 0; i < span; i++) {
            UNROLL for (int j = 0; j < span; j++) line[j] = AT(cells[i * span + j] + channel);
            spread_line(half[i], line, side);
        }
        for (int j = 0; j < span; j++) {
            UNROLL for (int i = 0; i < span; i++) line[i] = half[i][j];
            spread_line(made, line, side);
            UNROLL for (int i = 0; i < span; i++)
                AT(tile.image + (i * span + j) * tile.step + channel) = made[i];
        }
    }
}

void ts_simd_winograd_in(const ts_winograd_tile *tile, const float *const *cells) {
    if (tile->side == 2)
        spread_fixed(*tile, cells, 2);
    else
        spread_fixed(*tile, cells, 4);
}

// Gives zeros, or NaN in a lane where a sum was not finite.
INLINE floats gather_fixed(ts_winograd_tile tile, float *out, int64_t out_row, int64_t rows,
                           int64_t columns, ts_ending e, int side) {
    const int span = side + 2;
    const bounds b = bounds_of(e.activation);
    floats faults = {0};
    for (int64_t next = 0; next < tile.channels; next += LANES) {
        int64_t channel = TS_MIN(next, tile.channels - LANES);
        floats half[6][4], line[6], made[4];
        for (int j = 0; j < span; j++) {
            UNROLL for (int i = 0; i < span; i++) line[i] =
                AT(tile.image + (i * span + j) * tile.step + channel);
            gather_line(half[j], line, side);
        }
        for (int i = 0; i < side && i < rows; i++) {
            UNROLL for (int j = 0; j < span; j++) line[j] = half[j][i];
            gather_line(made, line, side);
            faults += (made[0] + made[side - 1]) * 0; // every term is in one of these
            UNROLL for (int j = 0; j < side; j++) {
                int64_t at = i * out_row + j * tile.channels + channel;
                if (j < columns)
                    AT(out + at) = ended(made[j], &e, b, at, channel);
            }
        }
    }
    return faults;
}

bool ts_simd_winograd_out(const ts_winograd_tile *tile, float *out, int64_t out_row, int64_t rows,
                          int64_t columns, ts_ending ending) {
    floats faults = tile->side == 2 ? gather_fixed(*tile, out, out_row, rows, columns, ending, 2)
                                    : gather_fixed(*tile, out, out_row, rows, columns, ending, 4);
    ts_simd_activate(out, out_row, rows, columns * tile->channels, ending.activation);
    bool finite = true;
    for (int i = 0; i < LANES; i++)
        finite &= faults[i] == 0;
    return finite;
}
