// Products with weights of 2, 4 or 8 bits. A lane is a column, and its word holds the codes of
// several rows. A code is masked where it lies, without a shift: its row of `a` has been scaled
// down by as much. Only the topmost is shifted, because of the sign.
#include "tensor/cpu/simd/floats.h"

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

enum { VECTORS = 4, PANELS = VECTORS / TILE_VECTORS }; // that a row works on at once

INLINE int64_t word_rows(const ts_coded_panels *w) {
    return w->blocks * w->block * w->bits / 32;
}

void ts_simd_ready_coded_row(const ts_coded_panels *w, const float *row, int64_t k, float *ready) {
    float shrinks[16], *totals = ready + w->blocks * w->block;
    for (int64_t i = 0; i < 16; i++)
        shrinks[i] = (i + 1) * w->bits % 32 ? 1 / (float)(1u << i * w->bits % 32) : 1;
    memcpy(ready, row, (size_t)k * sizeof *row);
    memset(ready + k, 0, (size_t)(totals - ready - k) * sizeof *row);
    for (int64_t b = 0; b < w->blocks; b++) {
        float sums[16] = {0}, total = 0;
        for (float *at = ready + b * w->block, *end = at + w->block; at < end; at += 16) {
            SIMD for (int i = 0; i < 16; i++) sums[i] += at[i], at[i] *= shrinks[i];
        }
        for (int i = 0; i < 16; i++)
            total += sums[i];
        totals[b] = total;
    }
}

INLINE floats code_in_place(words word, int place, int bits) {
    if ((place + 1) * bits == 32)
        word >>= 32 - bits;
    else
        word &= ((1u << bits) - 1) << place * bits;
    return __builtin_convertvector((ints)word, floats);
}

// The sums of one block, for each vector.
INLINE void sum_block(floats *sums, const uint32_t *at, int64_t panel_step, const float *a,
                      int64_t block, int bits, int vectors) {
    for (const float *end = a + block; a < end; a += 32 / bits, at += PANEL) {
        UNROLL for (int v = 0; v < vectors; v += TILE_VECTORS)
            __builtin_prefetch(at + v / TILE_VECTORS * panel_step + 16 * PANEL);
        UNROLL for (int place = 0, places = 32 / bits; place < places; place++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                words word =
                    *(const words *)(at + v / TILE_VECTORS * panel_step + v % TILE_VECTORS * LANES);
                sums[v] += a[place] * code_in_place(word, place, bits);
            }
        }
    }
}

INLINE void row_of_panels(const ts_coded_panels *w, const float *ready, int64_t column,
                          float *results, int bits, int vectors) {
    const int64_t rows = word_rows(w), blocks = w->blocks, block = w->block;
    const float *totals = ready + blocks * block;
    UNROLL for (int v = 0; v < vectors; v++) AT(results + v * LANES) = splat(0);
    for (int64_t b = 0; b < blocks; b++) {
        floats sums[VECTORS] = {0};
        sum_block(sums, w->words + column * rows + b * block * bits / 32 * PANEL, rows * PANEL,
                  ready + b * block, block, bits, vectors);
        UNROLL for (int v = 0; v < vectors; v++) {
            int64_t at = column * blocks + (v / TILE_VECTORS * blocks + b) * PANEL +
                         v % TILE_VECTORS * LANES;
            floats zero = w->zeros ? AT(w->zeros + at) : splat((float)(1 << (bits - 1)));
            AT(results + v * LANES) += (sums[v] - zero * totals[b]) * AT(w->scales + at);
        }
    }
}

INLINE void row_fixed(const ts_coded_panels *w, const float *ready, int64_t n, float *c, int bits) {
    int64_t j = 0;
    for (; j + PANELS * PANEL <= n; j += PANELS * PANEL)
        row_of_panels(w, ready, j, c + j, bits, VECTORS);
    for (; j < n; j += PANEL) {
        float edge[PANEL];
        row_of_panels(w, ready, j, edge, bits, TILE_VECTORS);
        memcpy(c + j, edge, (size_t)TS_MIN(PANEL, n - j) * sizeof *c);
    }
}

void ts_simd_coded_row(const ts_coded_panels *w, const float *ready, int64_t n, float *c) {
    if (w->bits == 4)
        row_fixed(w, ready, n, c, 4);
    else if (w->bits == 8)
        row_fixed(w, ready, n, c, 8);
    else
        row_fixed(w, ready, n, c, 2);
}

INLINE void decode_fixed(const ts_coded_panels *w, float *panel, int bits) {
    const int64_t block_rows = w->block * bits / 32;
    for (int64_t b = 0; b < w->blocks; b++)
        for (int64_t lane = 0; lane < PANEL; lane += LANES) {
            floats scale = AT(w->scales + b * PANEL + lane),
                   zero =
                       w->zeros ? AT(w->zeros + b * PANEL + lane) : splat((float)(1 << (bits - 1)));
            for (int64_t i = b * block_rows; i < (b + 1) * block_rows; i++) {
                words word = *(const words *)(w->words + i * PANEL + lane);
                UNROLL for (int place = 0, places = 32 / bits; place < places; place++) {
                    ints code = (ints)(word >> place * bits & ((1u << bits) - 1));
                    AT(panel + (i * (32 / bits) + place) * PANEL + lane) =
                        (__builtin_convertvector(code, floats) - zero) * scale;
                }
            }
        }
}

void ts_simd_decode_panel(const ts_coded_panels *w, float *panel) {
    if (w->bits == 4)
        decode_fixed(w, panel, 4);
    else if (w->bits == 8)
        decode_fixed(w, panel, 8);
    else
        decode_fixed(w, panel, 2);
}
