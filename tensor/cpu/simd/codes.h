// Reading the codes and the scales of block-quantised weights: see tensor/cpu/coded.h.
#ifndef TS_SIMD_CODES_H
#define TS_SIMD_CODES_H

#include "tensor/core/half.h"
#include "tensor/cpu/simd/floats.h"

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

enum {
    PANEL_VECTORS = TS_CODED_PANEL / LANES,
    QUADS = TS_CODED_STEP / 4,
    WORDS_AHEAD = 1024, // how far a product with one row fetches ahead of itself
};

// Runs a statement with FIXED_BITS and FIXED_RUN as constants, for each kind of weights that there
// is.
#define WITH_FIXED_CODES(w, statement)    \
    switch ((w)->bits * 100 + (w)->run) { \
        FIXED_CODES(2, 16, statement);    \
        FIXED_CODES(2, 32, statement);    \
        FIXED_CODES(4, 16, statement);    \
        FIXED_CODES(4, 32, statement);    \
        FIXED_CODES(5, 32, statement);    \
        FIXED_CODES(6, 16, statement);    \
        FIXED_CODES(8, 16, statement);    \
        FIXED_CODES(8, 32, statement);    \
    default:                              \
        break;                            \
    }
#define FIXED_CODES(bits, run, statement)                \
    case (bits)*100 + (run): {                           \
        enum { FIXED_BITS = (bits), FIXED_RUN = (run) }; \
        statement;                                       \
        break;                                           \
    }

INLINE words bit_field(const uint32_t *lines, int bits, int quad) {
    words line = *(const words *)(lines + quad % bits * TS_CODED_PANEL);
    return line >> quad / bits * bits & ((1u << bits) - 1) * 0x01010101u;
}

// Four codes in each lane, a byte each.
INLINE words read_quad(const uint32_t *step, int bits, int quad) {
    if (bits == 5 || bits == 6)
        return bit_field(step, 4, quad) | bit_field(step + 4 * TS_CODED_PANEL, bits - 4, quad) << 4;
    return bit_field(step, bits, quad);
}

INLINE floats widen_halves(const uint16_t *from) {
#if VECTOR_BYTES == 64
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif VECTOR_BYTES == 32
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#else
    ints halves = {from[0], from[1], from[2], from[3]};
    floats finite = (floats)((halves & 0x7fff) << 13) * 0x1p112f; // moves the exponent's bias
    ints endless = ((halves & 0x7c00) == 0x7c00) & 0x7f800000;
    return (floats)((ints)finite | endless | (halves & 0x8000) << 16);
#endif
}

INLINE floats widen_bytes(const int8_t *from) {
#if VECTOR_BYTES == 64
    ints wide = (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
#elif VECTOR_BYTES == 32
    ints wide = (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
#else
    ints wide = {from[0], from[1], from[2], from[3]};
#endif
    return __builtin_convertvector(wide, floats);
}

// A place in one panel, which moves down it run by run.
typedef struct {
    const uint32_t *step;
    int64_t number, factor; // where those of the panel's first column lie
    int64_t runs_left;      // in this block
} cursor;

INLINE cursor cursor_at(const ts_coded_panels *w, int64_t column) {
    int64_t lane = column % TS_CODED_PANEL;
    int64_t first = column - lane;
    return (cursor){w->words + first * w->steps * w->bits + lane, first * w->blocks + lane,
                    first * w->spans + lane, w->runs_in_block};
}

INLINE void end_run(cursor *at, const ts_coded_panels *w) {
    if (--at->runs_left == 0) {
        at->runs_left = w->runs_in_block;
        at->number += TS_CODED_PANEL;
    }
}

INLINE void end_step(cursor *at, int64_t step, int bits) {
    at->step += bits * TS_CODED_PANEL;
    if ((step + 1) % (TS_CODED_SPAN / TS_CODED_STEP) == 0)
        at->factor += TS_CODED_PANEL;
}

INLINE floats read_numbers(const ts_block_numbers *numbers, const cursor *at, int lane) {
    int64_t i = at->number + lane;
    if (numbers->form == TS_AS_HALVES)
        return widen_halves((const uint16_t *)numbers->data + i);
    if (numbers->form == TS_AS_FLOATS)
        return AT((const float *)numbers->data + i);
    floats bytes = widen_bytes((const int8_t *)numbers->data + i);
    if (numbers->form == TS_AS_BYTES)
        return bytes;
    return bytes * AT(numbers->factors + at->factor + lane);
}

// What the middle code stands for. The weights must have offsets.
INLINE floats read_offsets(const ts_coded_panels *w, const cursor *at, int lane, floats scales) {
    floats numbers = read_numbers(&w->offsets, at, lane);
    if (w->offset_kind == TS_ZERO_POINTS)
        return -numbers * scales;
    return numbers + (float)(1 << (w->bits - 1)) * scales;
}

// The processor's own fetching stops at each page, and does not keep enough lines on their way.
INLINE void fetch_ahead(const ts_coded_panels *w, const cursor *at, int bits) {
    UNROLL for (int line = 0; line < bits; line++)
        __builtin_prefetch(at->step + WORDS_AHEAD + line * TS_CODED_PANEL);
    int size = 1;
    if (w->scales.form == TS_AS_FLOATS)
        size = 4;
    else if (w->scales.form == TS_AS_HALVES)
        size = 2;
    __builtin_prefetch((const char *)w->scales.data + (at->number + WORDS_AHEAD / 2) * size);
}

// The first `count` of some vectors' lanes; none if that is not positive.
INLINE void store_columns(float *to, const floats *from, int vectors, int64_t count) {
    UNROLL for (int v = 0; v < vectors; v++) {
        if (count >= (v + 1) * LANES)
            AT(to + v * LANES) = from[v];
        else if (count > v * LANES)
            store_first(to + v * LANES, from[v], count - v * LANES);
    }
}

// With the instructions that every processor of this module has, and with those for dot products.
extern const ts_rounded_loops ts_simd_rounded_plain, ts_simd_rounded_dot;
bool ts_simd_has_dot_products(void);

#endif
