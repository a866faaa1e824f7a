// Products of 8-bit numbers. They are widened to 16 bits in registers, since the instruction that
// multiplies bytes saturates, and then gives wrong sums.
#include "tensor/cpu/simd/floats.h"

enum { WIDTH = TS_INT8_PANEL, ROWS = 6, ROWS_AT_ONCE = 192 };

typedef int32_t tile_sums[ROWS][WIDTH];

#ifdef __AVX2__
INLINE void multiply_fixed(tile_sums out, const int16_t *a, int64_t a_row, const int8_t *b,
                           int64_t k, int rows) {
    typedef int32_t eight __attribute__((vector_size(32)));
    eight sums[ROWS][2] = {0};
    for (int64_t p = 0; p < k; p += 2, b += 2 * WIDTH) {
        __m256i left = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)b)),
                right = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)b + 1));
        __builtin_prefetch(b + 1024);
        UNROLL for (int i = 0; i < rows; i++) {
            int32_t pair;
            memcpy(&pair, a + i * a_row + p, sizeof pair);
            sums[i][0] += (eight)_mm256_madd_epi16(_mm256_set1_epi32(pair), left);
            sums[i][1] += (eight)_mm256_madd_epi16(_mm256_set1_epi32(pair), right);
            // Or the compiler makes all the products first, and runs out of registers.
            __asm__ volatile("" : "+x"(sums[i][0]), "+x"(sums[i][1]));
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        _mm256_storeu_si256((__m256i *)out[i], (__m256i)sums[i][0]);
        _mm256_storeu_si256((__m256i *)out[i] + 1, (__m256i)sums[i][1]);
    }
}
#else
INLINE void multiply_fixed(tile_sums out, const int16_t *a, int64_t a_row, const int8_t *b,
                           int64_t k, int rows) {
    memset(out, 0, sizeof(tile_sums));
    for (int64_t p = 0; p < k; p += 2, b += 2 * WIDTH)
        for (int i = 0; i < rows; i++) {
            const int16_t *pair = a + i * a_row + p;
            SIMD for (int j = 0; j < WIDTH; j++) out[i][j] +=
                pair[0] * b[2 * j] + pair[1] * b[2 * j + 1];
        }
}
#endif

static void multiply(tile_sums out, const int16_t *a, int64_t a_row, const int8_t *b, int64_t k,
                     int64_t rows) {
    WITH_FIXED_ROWS(rows, multiply_fixed(out, a, a_row, b, k, FIXED_ROWS));
}

static void write_row(int32_t *c, const int32_t *sums, int64_t width, const int32_t *zeros,
                      int32_t total) {
    if (width == WIDTH && !zeros)
        memcpy(c, sums, WIDTH * sizeof *c);
    else
        for (int64_t j = 0; j < width; j++)
            c[j] = sums[j] - (zeros ? zeros[j] * total : 0);
}

static void run_rows(const ts_panel_product *p, const int32_t *zeros, int64_t first,
                     int64_t count) {
    const int16_t *a = (const int16_t *)p->a + first * p->a_row;
    int32_t totals[ROWS_AT_ONCE] = {0}, *c = (int32_t *)p->c + first * p->c_row;
    for (int64_t i = 0; zeros && i < count; i++)
        for (int64_t j = 0; j < p->k; j++)
            totals[i] += a[i * p->a_row + j];
    for (int64_t j = 0; j < p->n; j += WIDTH)
        for (int64_t i = 0; i < count; i += ROWS) {
            tile_sums sums;
            int64_t rows = TS_MIN(ROWS, count - i);
            multiply(sums, a + i * p->a_row, p->a_row, (const int8_t *)p->panels + j * p->k, p->k,
                     rows);
            for (int64_t r = 0; r < rows; r++)
                write_row(c + (i + r) * p->c_row + j, sums[r], TS_MIN(WIDTH, p->n - j),
                          zeros ? zeros + j : NULL, totals[i + r]);
        }
}

void ts_simd_int8_product(const ts_panel_product *p, const int32_t *zeros) {
    for (int64_t first = 0; first < p->m; first += ROWS_AT_ONCE)
        run_rows(p, zeros, first, TS_MIN(ROWS_AT_ONCE, p->m - first));
}

INLINE ints to_steps(const ts_requantizing *how, floats sums, floats bias, floats factors) {
    const float shifter = 0x1.8p23f, least = (float)(how->least - how->zero);
    typedef uint32_t wrapping __attribute__((vector_size(VECTOR_BYTES)));
    floats x = __builtin_convertvector((ints)((wrapping)sums + (wrapping)bias), floats) * factors;
    return (ints)(clamp(x, splat(least), splat(least + UINT8_MAX)) + shifter) + how->zero;
}

// The low byte of each lane.
INLINE void store_bytes(uint8_t *out, ints steps, int64_t count) {
    typedef uint8_t bytes __attribute__((vector_size(LANES)));
#if VECTOR_BYTES == 32
    __m256i halves = _mm256_shuffle_epi8((__m256i)steps, _mm256_set1_epi32(0x0c080400));
    bytes low = (bytes)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#else
    bytes low = __builtin_convertvector(steps, bytes);
#endif
    memcpy(out, &low, (size_t)count);
}

// The integers are loaded as the bits of floats.
void ts_simd_requantize(const ts_requantizing *given, const int32_t *sums, int64_t rows,
                        uint8_t *out) {
    const ts_requantizing how = *given;
    const int64_t whole = how.width / LANES * LANES, left = how.width - whole;
    for (; rows > 0; rows--, sums += how.width, out += how.width) {
        for (int64_t j = 0; j < whole; j += LANES)
            store_bytes(out + j,
                        to_steps(&how, AT(sums + j), AT(how.bias + j), AT(how.factors + j)), LANES);
        if (left)
            store_bytes(out + whole,
                        to_steps(&how, load_first((const float *)sums + whole, left),
                                 load_first((const float *)how.bias + whole, left),
                                 load_first(how.factors + whole, left)),
                        left);
    }
}
