// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the distributions made from its bits.
#include "tensor/cpu/simd/maths.h"

enum { LANES = 16 };

// The analyser cannot see that philox fills all the words that are read.
// NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult,bugprone-macro-parentheses)

// The four words of each of `steps` counters.
static void philox(const ts_generator *generator, int64_t first, int64_t steps, uint32_t *words) {
    const uint64_t start = generator->counter + (uint64_t)first, seed = generator->seed;
    SIMD for (int64_t i = 0; i < steps; i++) {
        uint64_t counter = start + (uint64_t)i;
        uint32_t a = (uint32_t)counter, b = (uint32_t)(counter >> 32), c = 0, d = 0;
        UNROLL for (uint32_t round = 0; round < 10; round++) {
            uint32_t high_a = (uint32_t)((uint64_t)a * 0xD2511F53U >> 32), low_a = a * 0xD2511F53U;
            uint32_t high_c = (uint32_t)((uint64_t)c * 0xCD9E8D57U >> 32), low_c = c * 0xCD9E8D57U;
            a = high_c ^ b ^ ((uint32_t)seed + round * 0x9E3779B9U);
            c = high_a ^ d ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85U);
            b = low_c;
            d = low_a;
        }
        words[4 * i] = a, words[4 * i + 1] = b, words[4 * i + 2] = c, words[4 * i + 3] = d;
    }
}

INLINE uint64_t long_word(const uint32_t *words, int64_t i) {
    return words[2 * i] | (uint64_t)words[2 * i + 1] << 32;
}

// Box and Muller's transform of pairs of uniform numbers. Sines and cosines have loops of their
// own, or the compiler would join them into a call that it cannot vectorise.
#define DEFINE_FLOATS(name, type, uniform)                                              \
    static void name(bool normal, const uint32_t *words, int64_t count, type *values) { \
        type radii[TS_PATCH / 2], sines[TS_PATCH / 2], cosines[TS_PATCH / 2];           \
        SIMD for (int64_t i = 0; i < count; i++) values[i] = uniform;                   \
        int64_t pairs = normal ? count / 2 : 0;                                         \
        SIMD for (int64_t i = 0; i < pairs; i++) {                                      \
            radii[i] = sqrt(-2 * log(1 - values[2 * i]));                               \
            sines[i] = (type)(2 * M_PI) * values[2 * i + 1];                            \
            cosines[i] = cos(sines[i]);                                                 \
        }                                                                               \
        SIMD for (int64_t i = 0; i < pairs; i++) {                                      \
            values[2 * i] = radii[i] * cosines[i];                                      \
            values[2 * i + 1] = radii[i] * sin(sines[i]);                               \
        }                                                                               \
    }
DEFINE_FLOATS(make_floats, float, (float)(int32_t)(words[i] >> 8) * 0x1p-24F)
DEFINE_FLOATS(make_doubles, double, (double)(int64_t)(long_word(words, i) >> 11) * 0x1p-53)

// The top of a 128-bit fraction times the range, whose bias is below 2^-64.
static void make_integers(const ts_random_parameters *p, const uint32_t *words, int64_t count,
                          uint64_t *values) {
    for (int64_t i = 0; i < count; i++) {
        __uint128_t carry = (__uint128_t)long_word(words, 2 * i) * p->range >> 64;
        values[i] = (uint64_t)p->low +
                    (uint64_t)(((__uint128_t)long_word(words, 2 * i + 1) * p->range + carry) >> 64);
    }
}

// NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult,bugprone-macro-parentheses)

void ts_simd_random(const ts_random_parameters *p, ts_dtype dtype, int64_t first, int64_t n,
                    void *out) {
    _Alignas(64) uint32_t words[4 * TS_PATCH];
    ts_patch_buffer values;
    // Whole vectors, so that an element does not depend on how many follow it.
    int64_t count = (n + 2L * LANES - 1) & -2L * LANES, per_step = dtype == TS_FLOAT32   ? 4
                                                                   : dtype == TS_FLOAT64 ? 2
                                                                                         : 1;
    philox(&p->generator, first / per_step, count / per_step, words);
    if (dtype == TS_FLOAT32)
        make_floats(p->distribution == TS_NORMAL, words, count, (void *)&values);
    else if (dtype == TS_FLOAT64)
        make_doubles(p->distribution == TS_NORMAL, words, count, (void *)&values);
    else
        make_integers(p, words, count, (void *)&values);
    memcpy(out, &values, (size_t)(n * ts_dtype_size(dtype)));
}
