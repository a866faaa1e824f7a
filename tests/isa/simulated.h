// Stands in for AVX-512 and VNNI on a processor with AVX2, through SIMDe.
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define TARGET
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

#if SIMULATED == 64
#define __AVX512F__

// SIMDe 0.7 lacks these, which are the instruction of half the width, twice.
#define TWICE(type, low, high)      \
    ((union {                       \
         __typeof__(low) halves[2]; \
         type whole;                \
     }){{low, high}}                \
         .whole)
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(x)                                    \
    TWICE(__m512, _mm256_cvtph_ps(_mm256_castsi256_si128(x)), \
          _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)))
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(x) \
    TWICE(__m512i, _mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8)))

#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(x)                                     \
    TWICE(__m512i, _mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)), \
          _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1)))

// These touch no memory outside the mask.
static inline __m512 masked_load(unsigned mask, const float *from) {
    __m512 x = {0};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            x[i] = from[i];
    return x;
}

static inline void masked_store(float *to, unsigned mask, __m512 x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = x[i];
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#define _mm512_maskz_loadu_ps masked_load
#define _mm512_mask_storeu_ps masked_store

// Its alias for this one has the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// There are no such registers for the loops to name.
#undef __F16C__
#endif
