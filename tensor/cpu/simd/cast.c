// Casts between the native dtypes, and between float32 and the 16-bit floats.
#include "tensor/core/half.h"
#include "tensor/cpu/simd/simd.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

static void widen_float16(int64_t n, void *out, const void *in) {
    int64_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps((float *)out + i, _mm256_cvtph_ps(_mm_loadu_si128(
                                               (const void *)((const uint16_t *)in + i))));
#endif
    for (; i < n; i++)
        ((float *)out)[i] = ts_float16_widen(((const uint16_t *)in)[i]);
}

static void narrow_float16(int64_t n, void *out, const void *in) {
    int64_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128(
            (void *)((uint16_t *)out + i),
            _mm256_cvtps_ph(_mm256_loadu_ps((const float *)in + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < n; i++)
        ((uint16_t *)out)[i] = ts_float16_narrow(((const float *)in)[i]);
}

static void widen_bfloat16(int64_t n, void *out, const void *in) {
    SIMD for (int64_t i = 0; i < n; i++)((float *)out)[i] =
        ts_bfloat16_widen(((const uint16_t *)in)[i]);
}

static void narrow_bfloat16(int64_t n, void *out, const void *in) {
    SIMD for (int64_t i = 0; i < n; i++)((uint16_t *)out)[i] =
        ts_bfloat16_narrow(((const float *)in)[i]);
}

#define TEMPLATE "tensor/cpu/simd/cast.inc"
#include "tensor/cpu/simd/each_type.h"

static const ts_cast_loop from_float16[TS_BFLOAT16 + 1] = {[TS_FLOAT32] = widen_float16};
static const ts_cast_loop from_bfloat16[TS_BFLOAT16 + 1] = {[TS_FLOAT32] = widen_bfloat16};

const ts_cast_loop *const ts_simd_cast[] = {EACH_NATIVE(from), from_float16, from_bfloat16};
