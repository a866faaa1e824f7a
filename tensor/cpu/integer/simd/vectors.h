// What the files of an integer module share: its vectors, the shape of its tiles, and the few
// steps that need a particular instruction.
#ifndef TS_INTEGER_VECTORS_H
#define TS_INTEGER_VECTORS_H

#include <string.h>

#include "tensor/cpu/integer/kernels.h"

// The build names the module. Without a name, it is the portable one.
#if defined(INTEGER_AVX512_VNNI)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(INTEGER_AVX_VNNI) || defined(INTEGER_AVX2)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#define VECTOR_BYTES 16
#endif

#ifdef X86
#include <immintrin.h>
#elif defined(__aarch64__) || defined(INTEGER_DOTPROD)
#include <arm_neon.h>
#endif

#if VECTOR_BYTES == 64
typedef __m512i native;
#elif VECTOR_BYTES == 32
typedef __m256i native;
#endif

enum {
    LANES = VECTOR_BYTES / 4,
    STRIP_VECTORS = 4, // of sums, which make one vector of bytes
    STRIP = STRIP_VECTORS * LANES,
#if defined(INTEGER_AVX512_VNNI) // 24 of 32 registers hold sums
    TILE_ROWS = 6,
    TILE_VECTORS = 4,
#elif defined(INTEGER_DOTPROD)  // 20 of 32
    TILE_ROWS = 5,
    TILE_VECTORS = 4,
#elif defined(INTEGER_AVX_VNNI) // 12 of 16
    TILE_ROWS = 6,
    TILE_VECTORS = 2,
#else                           // 8 of 16, since products need registers of their own
    TILE_ROWS = 4,
    TILE_VECTORS = 2,
#endif
    PANEL = TILE_VECTORS * LANES,
};

// Arm multiplies signed bytes by signed ones, and x86 unsigned by signed.
#ifdef INTEGER_DOTPROD
typedef int8_t input_byte;
#define INPUT_DTYPE TS_INT8
#else
typedef uint8_t input_byte;
#define INPUT_DTYPE TS_UINT8
#endif

#define VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias))
typedef float floats VECTOR;
typedef int32_t ints VECTOR;
typedef uint32_t words VECTOR;
typedef uint8_t bytes VECTOR;

#define AT(type, address) (*(type *)(address))
#define INLINE static inline __attribute__((always_inline))
#define SIMD _Pragma("omp simd")
#define UNROLL _Pragma("GCC unroll 16")

// Runs a statement with `name` a constant equal to `value`, from 1 to `most`, which is at most 6.
// Each size of tile so gets code of its own, whose sums are registers.
#define WITH_FIXED(name, value, most, statement) \
    switch (value) {                             \
        FIXED_CASE(name, 1, most, statement);    \
        FIXED_CASE(name, 2, most, statement);    \
        FIXED_CASE(name, 3, most, statement);    \
        FIXED_CASE(name, 4, most, statement);    \
        FIXED_CASE(name, 5, most, statement);    \
        FIXED_CASE(name, 6, most, statement);    \
    default:                                     \
        break;                                   \
    }
#define FIXED_CASE(name, n, most, statement) \
    case n: {                                \
        enum { name = (n) };                 \
        if ((n) <= (int)(most)) {            \
            statement;                       \
        }                                    \
        break;                               \
    }

INLINE int64_t vectors_for(int64_t columns) {
    return (columns + LANES - 1) / LANES;
}

INLINE floats splat(float x) {
    return x - (floats){0};
}

// These two give `limit` for a NaN.
INLINE floats at_least(floats x, floats limit) {
#ifdef X86
    return X86(max_ps)(x, limit);
#elif defined(__aarch64__)
    return (floats)vmaxnmq_f32((float32x4_t)x, (float32x4_t)limit);
#else
    ints above = x > limit;
    return (floats)((above & (ints)x) | (~above & (ints)limit));
#endif
}

INLINE floats at_most(floats x, floats limit) {
#ifdef X86
    return X86(min_ps)(x, limit);
#elif defined(__aarch64__)
    return (floats)vminnmq_f32((float32x4_t)x, (float32x4_t)limit);
#else
    ints below = x < limit;
    return (floats)((below & (ints)x) | (~below & (ints)limit));
#endif
}

// The first `count` bytes, and no memory after them.
INLINE bytes load_bytes(const void *from, int64_t count) {
    if (count >= VECTOR_BYTES)
        return AT(const bytes, from);
#ifdef INTEGER_AVX512_VNNI
    return (bytes)_mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
#else
    bytes x = {0};
    memcpy(&x, from, (size_t)count);
    return x;
#endif
}

INLINE void store_bytes(void *to, bytes x, int64_t count) {
    if (count >= VECTOR_BYTES) {
        AT(bytes, to) = x;
        return;
    }
#ifdef INTEGER_AVX512_VNNI
    _mm512_mask_storeu_epi8(to, (1ULL << count) - 1, (native)x);
#else
    // Sizes that the compiler knows need no call.
    if (count == VECTOR_BYTES / 2)
        memcpy(to, &x, VECTOR_BYTES / 2);
    else if (count == VECTOR_BYTES / 4 * 3)
        memcpy(to, &x, VECTOR_BYTES / 4 * 3);
    else
        memcpy(to, &x, (size_t)count);
#endif
}

ts_status ts_integer_split_panel(ts_integer_panel *panel, int64_t steps, int64_t width);
void ts_integer_multiply(const ts_integer_block *block, const ts_integer_panel *panels);
int64_t ts_integer_depthwise_place(int64_t step, int64_t column, int64_t steps);
void ts_integer_depthwise(const ts_integer_block *block, const int16_t *weights);
void ts_integer_largest(uint8_t *out, ts_byte_rows in, const ts_sweep *sweep, const ts_run *run);
void ts_integer_end_block(const ts_integer_block *block, const ts_integer_ending *ending);
void ts_integer_quantize(uint8_t *out, const float *in, int64_t count, float scale,
                         ts_byte_form form);
void ts_integer_dequantize(float *out, ts_byte_rows in, int64_t count, float scale, int32_t zero);
void ts_integer_widen_range(const float *in, int64_t count, float range[2]);
void ts_integer_flip_signs(uint8_t *out, const uint8_t *in, int64_t count);
void ts_integer_combine(ts_byte_rows out, ts_byte_rows a, ts_byte_rows b, int64_t rows,
                        int64_t width, const ts_combination *how);

#endif
