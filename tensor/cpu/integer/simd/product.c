// Sums of products of bytes. A tile of them is held in registers while its rows sweep over a panel,
// and each sweep fetches its share of the next panel from memory.
#include "tensor/cpu/integer/simd/vectors.h"

typedef ints tile_sums[TILE_ROWS][TILE_VECTORS];

// Or the compiler makes all the products first, and runs out of registers.
#if VECTOR_BYTES == 32 && defined(__AVX2__)
#define SETTLE(sum) __asm__ volatile("" : "+v"(sum))
#else
#define SETTLE(sum) (void)0
#endif

// The four bytes of a step, in every lane.
INLINE ints broadcast_step(const uint8_t *from) {
    int32_t step;
    memcpy(&step, from, sizeof step);
    return step + (ints){0};
}

#ifdef INTEGER_AVX2
INLINE native pair_products(ints inputs, const int8_t *weights) {
    return _mm256_maddubs_epi16((native)inputs, (native)AT(const ints, weights));
}

INLINE ints widened(native pairs) {
    return (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#endif

// Adds to each lane the four products of its bytes.
INLINE ints add_products(ints sums, ints inputs, const int8_t *weights) {
#if defined(INTEGER_AVX512_VNNI) || defined(INTEGER_AVX_VNNI)
    return (ints)X86(dpbusd_epi32)((native)sums, (native)inputs, (native)AT(const ints, weights));
#elif defined(INTEGER_AVX2)
    return sums + widened(pair_products(inputs, weights));
#elif defined(INTEGER_DOTPROD)
    return (ints)vdotq_s32((int32x4_t)sums, (int8x16_t)inputs, vld1q_s8(weights));
#else
    // One product fits in 16 bits. The low and the high byte of each half take turns.
    typedef int16_t halves VECTOR;
    typedef uint16_t unsigned_halves VECTOR;
    halves w = AT(const halves, weights);
    halves low = ((halves)inputs & 0xff) * ((halves)((unsigned_halves)w << 8) >> 8);
    halves high = (halves)((unsigned_halves)inputs >> 8) * (w >> 8);
    return sums + ((ints)low >> 16) + ((ints)((words)low << 16) >> 16) + ((ints)high >> 16) +
           ((ints)((words)high << 16) >> 16);
#endif
}

INLINE void add_step(tile_sums sums, const uint8_t *const *starts, int64_t offset,
                     const int8_t *weights, int rows, int vectors) {
    ints held[TILE_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) held[j] = AT(const ints, weights + j * VECTOR_BYTES);
    UNROLL for (int i = 0; i < rows; i++) {
        ints inputs = broadcast_step(starts[i] + offset);
        UNROLL for (int j = 0; j < vectors; j++) {
            sums[i][j] = add_products(sums[i][j], inputs, (const int8_t *)&held[j]);
            SETTLE(sums[i][j]);
        }
    }
}

INLINE void add_two_steps(tile_sums sums, const uint8_t *const *starts, const int64_t *offsets,
                          const int8_t *weights, bool together, int rows, int vectors) {
    const int8_t *next = weights + vectors * VECTOR_BYTES;
    const int64_t offset = offsets[0], next_offset = offsets[1];
    if (!together) {
        add_step(sums, starts, offset, weights, rows, vectors);
        add_step(sums, starts, next_offset, next, rows, vectors);
        return;
    }
#ifdef INTEGER_AVX2
    ints held[TILE_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) held[j] = AT(const ints, weights + j * VECTOR_BYTES);
    UNROLL for (int i = 0; i < rows; i++) {
        ints inputs = broadcast_step(starts[i] + offset);
        ints next_inputs = broadcast_step(starts[i] + next_offset);
        UNROLL for (int j = 0; j < vectors; j++) {
            native first = pair_products(inputs, (const int8_t *)&held[j]);
            native second = pair_products(next_inputs, next + j * VECTOR_BYTES);
            sums[i][j] += widened(_mm256_add_epi16(first, second));
            SETTLE(sums[i][j]);
        }
    }
#endif
}

#ifdef INTEGER_AVX2
INLINE void add_extras(tile_sums sums, const uint8_t *const *starts, const int64_t *offsets,
                       const ts_extra_step *extras, int64_t first, int64_t end, int rows,
                       int vector) {
    for (; first < end; first++) {
        const int64_t offset = offsets[extras[first].step];
        ints held = AT(const ints, extras[first].weights);
        UNROLL for (int i = 0; i < rows; i++) {
            sums[i][vector] = add_products(sums[i][vector], broadcast_step(starts[i] + offset),
                                           (const int8_t *)&held);
            SETTLE(sums[i][vector]);
        }
    }
}
#endif

typedef struct {
    const ts_integer_block *block;
    const ts_integer_panel *panel;
    int32_t *sums;
    const char *ahead;
    int64_t ahead_step;
} sweep;

INLINE void multiply_tile(sweep *s, int64_t row, bool together, int rows, int vectors) {
    tile_sums sums = {0};
    const uint8_t *starts[TILE_ROWS];
    UNROLL for (int i = 0; i < rows; i++) starts[i] = s->block->rows[row + i];
    const int64_t *offsets = s->block->offsets, *end = offsets + s->block->steps;
    const int8_t *weights = s->panel->weights;
    const char *ahead = s->ahead;
    const int64_t ahead_step = s->ahead_step;
    do {
        __builtin_prefetch(ahead, 0, 2);
        add_two_steps(sums, starts, offsets, weights, together, rows, vectors);
        ahead += ahead_step;
        weights += 2 * vectors * VECTOR_BYTES;
        offsets += 2;
    } while (offsets < end);
    s->ahead = ahead;
#ifdef INTEGER_AVX2
    const ts_integer_panel *panel = s->panel;
    add_extras(sums, starts, s->block->offsets, panel->extras, 0, panel->first_extra_count, rows,
               0);
    if (vectors > 1)
        add_extras(sums, starts, s->block->offsets, panel->extras, panel->first_extra_count,
                   panel->extra_count, rows, 1);
#endif
    int32_t *out = s->sums + row * STRIP;
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) AT(ints, out + i * STRIP + j * LANES) = sums[i][j];
    }
}

INLINE void multiply_rows(sweep *s, bool together, int vectors) {
    const int64_t count = s->block->count;
    int64_t row = 0;
    for (; row + TILE_ROWS <= count; row += TILE_ROWS)
        multiply_tile(s, row, together, TILE_ROWS, vectors);
    WITH_FIXED(ROWS, count - row, TILE_ROWS - 1, multiply_tile(s, row, together, ROWS, vectors));
}

static void multiply_panel(sweep s, int64_t vectors) {
#ifdef INTEGER_AVX2
    if (s.panel->adds_two_steps) {
        WITH_FIXED(VECTORS, vectors, TILE_VECTORS, multiply_rows(&s, true, VECTORS));
        return;
    }
#endif
    WITH_FIXED(VECTORS, vectors, TILE_VECTORS, multiply_rows(&s, false, VECTORS));
}

void ts_integer_multiply(const ts_integer_block *block, const ts_integer_panel *panels) {
    const int64_t tiles = (block->count + TILE_ROWS - 1) / TILE_ROWS;
    const int64_t step_bytes = PANEL * TS_STEP_BYTES;
    for (int64_t column = 0; column < block->width; column += PANEL, panels++) {
        sweep s = {block, panels, block->sums + column,
                   .ahead = (const char *)panels->weights + block->steps * step_bytes,
                   .ahead_step = (2 * step_bytes + tiles - 1) / tiles};
        multiply_panel(s, vectors_for(TS_MIN(PANEL, block->width - column)));
    }
}
