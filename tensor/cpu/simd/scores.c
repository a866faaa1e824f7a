// The softmax of attention, in two passes over a row. Its caller divides by the total afterwards,
// where there are fewer numbers.
#include "tensor/cpu/simd/floats.h"

// For x that is not above 0, to about one unit in the last place: 2^n times a polynomial,
// fitted by least squares, of what is left. Results that would be subnormal are 0.
INLINE floats exp_of_negative(floats x) {
    const float shifter = 0x1.8p23f; // adding it rounds to an integer, in the low bits
    floats shifted = x * (float)M_LOG2E + shifter, n = shifted - shifter;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    floats series = 0.0416695443f + r * (0.00836898723f + r * 0.00137511503f);
    series = 1 + r * (1 + r * (0.499999885f + r * (0.166665179f + r * series)));
    floats power = (floats)(((wholes)shifted + 127) << 23);
    return (floats)((wholes)(series * power) & ~(x < -87.0f));
}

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
