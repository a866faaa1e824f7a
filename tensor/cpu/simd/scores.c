// The softmax of attention, in two passes over a row. Its caller divides by the total afterwards,
// where there are fewer numbers.
#include "tensor/cpu/simd/floats.h"

float ts_simd_weigh_scores(float *row, const float *mask, int64_t n, float scale) {
    enum { WAYS = 4 };
    const int64_t padded = (n + WAYS * LANES - 1) / (WAYS * LANES) * (WAYS * LANES);
    if (mask) {
        SIMD for (int64_t i = 0; i < n; i++) row[i] = row[i] * scale + mask[i];
    } else {
        SIMD for (int64_t i = 0; i < n; i++) row[i] *= scale;
    }
    for (int64_t i = n; i < padded; i++)
        row[i] = -INFINITY;
    floats tops[WAYS], sums = {0};
    UNROLL for (int k = 0; k < WAYS; k++) tops[k] = splat(-INFINITY);
    for (int64_t i = 0; i < padded; i += WAYS * LANES) {
        UNROLL for (int k = 0; k < WAYS; k++) tops[k] =
            clamp(tops[k], AT(row + i + k * LANES), splat(INFINITY));
    }
    float top = -INFINITY, total = 0;
    UNROLL for (int k = 1; k < WAYS; k++) tops[0] = clamp(tops[0], tops[k], splat(INFINITY));
    UNROLL for (int l = 0; l < LANES; l++) top = tops[0][l] > top ? tops[0][l] : top;
    top = top == -INFINITY ? 0 : top;
    for (int64_t i = 0; i < n; i += LANES)
        sums += AT(row + i) = exp_of_negative(AT(row + i) - top);
    UNROLL for (int l = 0; l < LANES; l++) total += sums[l];
    return total;
}

void ts_simd_scale_row(float *row, int64_t n, float scale) {
    SIMD for (int64_t i = 0; i < n; i++) row[i] *= scale;
}
