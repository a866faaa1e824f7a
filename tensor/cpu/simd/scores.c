// The loops of attention. Its softmax is two passes over a row, and the caller divides by the total
// afterwards, where there are fewer numbers.
#include "tensor/cpu/simd/floats.h"

enum { LINE_FLOATS = CACHE_LINE / 4, KEYS_AHEAD = 8 };

INLINE float sum_of_lanes(floats x) {
    typedef float four __attribute__((vector_size(16)));
    union {
        floats all;
        four parts[LANES / 4];
    } split = {x};
    four sums = split.parts[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) sums += split.parts[i];
    sums += (four){sums[2], sums[3], sums[2], sums[3]};
    return sums[0] + sums[1];
}

float ts_simd_weigh_scores(float *row, const float *mask, int64_t n, float scale, float *largest) {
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
    float top = -INFINITY;
    UNROLL for (int k = 1; k < WAYS; k++) tops[0] = clamp(tops[0], tops[k], splat(INFINITY));
    UNROLL for (int l = 0; l < LANES; l++) top = tops[0][l] > top ? tops[0][l] : top;
    *largest = top;
    top = top == -INFINITY ? 0 : top;
    for (int64_t i = 0; i < n; i += LANES)
        sums += AT(row + i) = exp_of_negative(AT(row + i) - top);
    return sum_of_lanes(sums);
}

void ts_simd_scale_row(float *row, int64_t n, float scale) {
    SIMD for (int64_t i = 0; i < n; i++) row[i] *= scale;
}

void ts_simd_add_scaled_row(float *row, const float *other, int64_t n, float scale) {
    SIMD for (int64_t i = 0; i < n; i++) row[i] += other[i] * scale;
}

// The values are fetched meanwhile, since sum_values goes through them by columns.
INLINE void score_keys(const ts_key_chunk *c, int rows) {
    const int64_t depth = c->depth, whole = depth / LANES * LANES;
    for (int64_t j = 0; j < c->count; j++) {
        const float *key = c->keys + j * c->key_row;
        for (int64_t at = 0; at < depth; at += LINE_FLOATS)
            __builtin_prefetch(key + KEYS_AHEAD * c->key_row + at);
        for (int64_t at = 0; at < c->width; at += LINE_FLOATS)
            __builtin_prefetch(c->values + j * c->value_row + at, 0, 2);
        floats sums[TS_CHUNK_QUERIES] = {0};
        _Pragma("GCC unroll 4") for (int64_t at = 0; at < whole; at += LANES) {
            UNROLL for (int i = 0; i < rows; i++) sums[i] += AT(key + at) * AT(c->queries[i] + at);
        }
        if (whole < depth) {
            UNROLL for (int i = 0; i < rows; i++) sums[i] +=
                load_first(key + whole, depth - whole) *
                load_first(c->queries[i] + whole, depth - whole);
        }
        UNROLL for (int i = 0; i < rows; i++) c->scores[i * c->score_row + j] =
            sum_of_lanes(sums[i]);
    }
}

void ts_simd_score_keys(const ts_key_chunk *chunk) {
    const ts_key_chunk c = *chunk; // which no store can then change
    WITH_FIXED_ROWS(c.rows, score_keys(&c, FIXED_ROWS));
}

// Either some whole vectors of columns, or the first `lanes` of one.
INLINE void sum_columns(const ts_key_chunk *c, int64_t column, int rows, int vectors,
                        int64_t lanes) {
    floats sums[TS_CHUNK_QUERIES][4] = {0};
    for (int64_t j = 0; j < c->count; j++) {
        const float *value = c->values + j * c->value_row + column;
        UNROLL for (int v = 0; v < vectors; v++) {
            floats x = lanes == LANES ? AT(value + v * LANES) : load_first(value, lanes);
            UNROLL for (int i = 0; i < rows; i++) sums[i][v] += c->scores[i * c->score_row + j] * x;
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            if (lanes == LANES)
                AT(c->sums[i] + column + v * LANES) = sums[i][v];
            else
                store_first(c->sums[i] + column, sums[i][v], lanes);
        }
    }
}

INLINE void sum_values(const ts_key_chunk *c, int rows) {
    const int vectors = rows <= 3 ? 4 : 2; // for 12 registers of sums at most
    int64_t column = 0;
    for (; column + vectors * LANES <= c->width; column += vectors * LANES)
        sum_columns(c, column, rows, vectors, LANES);
    for (; column < c->width; column += LANES)
        sum_columns(c, column, rows, 1, TS_MIN(LANES, c->width - column));
}

void ts_simd_sum_values(const ts_key_chunk *chunk) {
    WITH_FIXED_ROWS(chunk->rows, sum_values(chunk, FIXED_ROWS));
}
