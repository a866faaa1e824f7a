// Vectors of float32, for the loops of network layers.
#ifndef TS_SIMD_FLOATS_H
#define TS_SIMD_FLOATS_H

#include <math.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "tensor/cpu/simd/simd.h"

typedef float floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

enum {
    LANES = VECTOR_BYTES / 4,
    TILE_ROWS = 6,
    TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, // 24 of 32 registers, or 12 of 16
    PANEL = TILE_VECTORS * LANES,
    CACHE_LINE = 64,
};

#define AT(address) (*(floats *)(address))

INLINE floats splat(float x) {
    return x - (floats){0};
}

INLINE floats pick(ints mask, floats yes, floats no) {
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

// A NaN stays.
INLINE floats clamp(floats x, floats least, floats most) {
#ifdef __AVX512F__
    return _mm512_min_ps(most, _mm512_max_ps(least, x));
#elif VECTOR_BYTES == 32
    return _mm256_min_ps(most, _mm256_max_ps(least, x));
#else
    x = pick(x < least, least, x);
    return pick(x > most, most, x);
#endif
}

#if VECTOR_BYTES == 32
INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}
#endif

// The first `count` lanes, and no memory after them.
INLINE floats load_first(const float *from, int64_t count) {
#ifdef __AVX512F__
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif VECTOR_BYTES == 32
    return _mm256_maskload_ps(from, first_lanes(count));
#else
    floats x = {0};
    memcpy(&x, from, (size_t)count * sizeof(float));
    return x;
#endif
}

INLINE void store_first(float *to, floats x, int64_t count) {
#ifdef __AVX512F__
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
#elif VECTOR_BYTES == 32
    _mm256_maskstore_ps(to, first_lanes(count), x);
#else
    memcpy(to, &x, (size_t)count * sizeof(float));
#endif
}

// For x that is not above 0, to about one unit in the last place: 2^n times a polynomial,
// fitted by least squares, of what is left. Results that would be subnormal are 0.
INLINE floats exp_of_negative(floats x) {
    const float shifter = 0x1.8p23f; // adding it rounds to an integer, in the low bits
    floats shifted = x * (float)M_LOG2E + shifter, n = shifted - shifter;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    floats series = 0.0416695443f + r * (0.00836898723f + r * 0.00137511503f);
    series = 1 + r * (1 + r * (0.499999885f + r * (0.166665179f + r * series)));
    floats power = (floats)(((ints)shifted + 127) << 23);
    return (floats)((ints)(series * power) & ~(x < -87.0f));
}

// Relu and clip are done in registers, and any other activation by activate() afterwards.
typedef struct {
    float least, most;
} bounds;

INLINE bounds bounds_of(ts_activation a) {
    return a.given && a.op == TS_OP_relu   ? (bounds){0, INFINITY}
           : a.given && a.op == TS_OP_clip ? (bounds){a.operands[0], a.operands[1]}
                                           : (bounds){-INFINITY, INFINITY};
}

INLINE floats ended(floats sums, const ts_ending *e, bounds b, int64_t offset, int64_t column) {
    if (e->bias)
        sums += AT(e->bias + column);
    if (e->addend)
        sums += AT(e->addend + offset);
    return clamp(sums, splat(b.least), splat(b.most));
}

void ts_simd_activate(float *c, int64_t c_row, int64_t rows, int64_t width, ts_activation a);

void ts_simd_panel_product(const ts_panel_product *p);
int64_t ts_simd_row_by_halves(const ts_panel_product *p, ts_dtype dtype);
extern const ts_coded_loops ts_simd_coded;
void ts_simd_finish(float *c, int64_t c_row, int64_t rows, int64_t width, ts_ending ending);
float ts_simd_weigh_scores(float *row, const float *mask, int64_t n, float scale, float *largest);
void ts_simd_scale_row(float *row, int64_t n, float scale);
void ts_simd_add_scaled_row(float *row, const float *other, int64_t n, float scale);
void ts_simd_score_keys(const ts_key_chunk *chunk);
void ts_simd_sum_values(const ts_key_chunk *chunk);
void ts_simd_depthwise(const ts_channel_run *r);
void ts_simd_largest(const ts_channel_run *r);
void ts_simd_average(const ts_channel_run *r, float share);
void ts_simd_winograd_in(const ts_winograd_tile *tile, const float *const *cells);
bool ts_simd_winograd_out(const ts_winograd_tile *tile, float *out, int64_t out_row, int64_t rows,
                          int64_t columns, ts_ending ending);

#endif
