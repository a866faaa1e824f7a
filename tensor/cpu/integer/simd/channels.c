// Windows over each channel apart: depthwise convolution and max pooling.
#include "tensor/cpu/integer/simd/vectors.h"

#ifdef X86
// Two cells at a time are widened and interleaved, so that one instruction multiplies both and adds
// them. Interleaving works within 128 bits: of each eight channels, it puts four in a low vector
// and four in a high one. The weights lie in that order, and the sums are put back in theirs.
enum { UNIT = 2 * LANES, USUAL_STEPS = 10 };

int64_t ts_integer_depthwise_place(int64_t step, int64_t column, int64_t steps) {
    int64_t within = column % UNIT, is_high = within / 4 % 2, lane = within / 8 * 4 + within % 4;
    return (column / UNIT * steps + step / 2 * 2 + is_high) * UNIT + 2 * lane + step % 2;
}

INLINE native widen(const uint8_t *from) {
#if VECTOR_BYTES == 64
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)from));
#else
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)from));
#endif
}

INLINE void store_in_order(int32_t *out, ints low, ints high) {
#if VECTOR_BYTES == 64
    const __m512i first = _mm512_set_epi64(11, 10, 3, 2, 9, 8, 1, 0);
    const __m512i second = _mm512_set_epi64(15, 14, 7, 6, 13, 12, 5, 4);
    AT(ints, out) = (ints)_mm512_permutex2var_epi64((native)low, first, (native)high);
    AT(ints, out + LANES) = (ints)_mm512_permutex2var_epi64((native)low, second, (native)high);
#else
    AT(ints, out) = (ints)_mm256_permute2x128_si256((native)low, (native)high, 0x20);
    AT(ints, out + LANES) = (ints)_mm256_permute2x128_si256((native)low, (native)high, 0x31);
#endif
}

INLINE void weigh_unit(const ts_integer_block *block, int64_t column, const int64_t *offsets,
                       const ints *weights, int64_t steps) {
    const uint8_t *const *rows = block->rows;
    int32_t *out = block->sums + column;
    for (int64_t left = block->count; left > 0; left--, rows++, out += STRIP) {
        const uint8_t *in = *rows + column;
        ints low = {0}, high = {0};
        _Pragma("GCC unroll 5") for (int64_t step = 0; step < steps; step += 2) {
            native a = widen(in + offsets[step]), b = widen(in + offsets[step + 1]);
            low += (ints)X86(madd_epi16)(X86(unpacklo_epi16)(a, b), (native)weights[step]);
            high += (ints)X86(madd_epi16)(X86(unpackhi_epi16)(a, b), (native)weights[step + 1]);
        }
        store_in_order(out, low, high);
    }
}

// A window of 3 by 3 keeps its weights and offsets in registers.
static void weigh_usual_unit(const ts_integer_block *block, int64_t column, const ints *weights) {
    ints held[USUAL_STEPS];
    int64_t offsets[USUAL_STEPS];
    UNROLL for (int step = 0; step < USUAL_STEPS; step++) {
        held[step] = weights[step];
        offsets[step] = block->offsets[step];
    }
    weigh_unit(block, column, offsets, held, USUAL_STEPS);
}

void ts_integer_depthwise(const ts_integer_block *block, const int16_t *weights) {
    for (int64_t column = 0; column < block->width; column += UNIT) {
        const ints *own = (const ints *)(weights + column * block->steps);
        if (block->steps == USUAL_STEPS)
            weigh_usual_unit(block, column, own);
        else
            weigh_unit(block, column, block->offsets, own, block->steps);
    }
}
#else
int64_t ts_integer_depthwise_place(int64_t step, int64_t column, int64_t steps) {
    (void)steps;
    return step * STRIP + column;
}

void ts_integer_depthwise(const ts_integer_block *block, const int16_t *weights) {
    for (int64_t row = 0; row < block->count; row++) {
        int32_t sums[STRIP] = {0};
        for (int64_t step = 0; step < block->steps; step++) {
            const input_byte *in = (const input_byte *)block->rows[row] + block->offsets[step];
            SIMD for (int j = 0; j < STRIP; j++) sums[j] += in[j] * weights[step * STRIP + j];
        }
        memcpy(block->sums + row * STRIP, sums, sizeof sums);
    }
}
#endif

typedef uint8_t sixteen __attribute__((vector_size(16), aligned(1), may_alias));

INLINE sixteen larger(sixteen a, sixteen b) {
#ifdef X86
    return (sixteen)_mm_max_epu8((__m128i)a, (__m128i)b);
#else
    sixteen above = (sixteen)(a > b);
    return (above & a) | (~above & b);
#endif
}

INLINE void take_largest(uint8_t *out, const uint8_t *in, uint8_t flip, const ts_sweep *s,
                         const ts_run *run, int vectors) {
    sixteen best[4] = {0};
    for (int64_t i = 0; i < run->inside[0]; i++)
        for (int64_t j = 0; j < run->inside[1]; j++) {
            const uint8_t *cell = in + ts_run_line(s, run, i, j);
            for (int64_t k = 0; k < run->inside[2]; k++, cell += s->cell_steps[2]) {
                UNROLL for (int v = 0; v < vectors; v++) best[v] =
                    larger(best[v], AT(const sixteen, cell + 16 * v) ^ flip);
            }
        }
    UNROLL for (int v = 0; v < vectors; v++) AT(sixteen, out + 16 * v) = best[v] ^ flip;
}

// The last vector may overlap the one before it.
void ts_integer_largest(uint8_t *out, ts_byte_rows in, const ts_sweep *sweep, const ts_run *run) {
    const int64_t channels = in.stride;
    const uint8_t flip = in.dtype == TS_INT8 ? TS_SIGN_BIT : 0;
    for (int64_t i = 0; i < run->count; i++, in.data += sweep->step, out += channels) {
        int64_t channel = 0;
        for (; channel + 64 <= channels; channel += 64)
            take_largest(out + channel, in.data + channel, flip, sweep, run, 4);
        for (; channel < channels; channel += 16) {
            int64_t at = TS_MIN(channel, channels - 16);
            take_largest(out + at, in.data + at, flip, sweep, run, 1);
        }
    }
}
