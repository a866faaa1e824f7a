// In place of the compiler's header: SIMDe's emulation, and the instructions that it lacks, written
// from their descriptions in Intel's manual.
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <math.h>
#include <simde/x86/avx512.h>

static inline __m512i emulated_load(uint64_t mask, const void *from) {
    uint8_t bytes[64] = {0};
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1)
            bytes[i] = ((const uint8_t *)from)[i];
    return simde_mm512_loadu_si512(bytes);
}

static inline void emulated_store(void *to, uint64_t mask, __m512i x) {
    uint8_t bytes[64];
    simde_mm512_storeu_si512(bytes, x);
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1)
            ((uint8_t *)to)[i] = bytes[i];
}

static inline __m512i emulated_widen(__m256i x) {
    uint8_t bytes[32];
    uint16_t wide[32];
    simde_mm256_storeu_si256(bytes, x);
    for (int i = 0; i < 32; i++)
        wide[i] = bytes[i];
    return simde_mm512_loadu_si512(wide);
}

static inline __m512i emulated_round(__m512 x) {
    int32_t whole[16];
    for (int i = 0; i < 16; i++)
        whole[i] = (int32_t)rintf(x[i]);
    return simde_mm512_loadu_si512(whole);
}

#undef _mm512_maskz_loadu_epi8
#undef _mm512_mask_storeu_epi8
#undef _mm512_cvtepu8_epi16
#undef _mm512_cvtps_epi32
#define _mm512_maskz_loadu_epi8 emulated_load
#define _mm512_mask_storeu_epi8 emulated_store
#define _mm512_cvtepu8_epi16 emulated_widen
#define _mm512_cvtps_epi32 emulated_round

// SIMDe 0.7.4 gives this name the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
