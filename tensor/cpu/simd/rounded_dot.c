// Products with rounded rows, where one instruction adds four products of bytes to 32 bits: AVX-512
// VNNI, AVX-VNNI, or Arm's dot products. They are chosen by the processor's feature bits.
#include "tensor/cpu/simd/codes.h"

#if VECTOR_BYTES == 64
#define FEATURE "avx512vnni"
#define SIGNS_BYTES false
#define DOT(sums, codes, input) \
    _mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(codes), (__m512i)(input))

bool ts_simd_has_dot_products(void) {
    return __builtin_cpu_supports("avx512vnni");
}
#elif VECTOR_BYTES == 32
#include <cpuid.h>

#define FEATURE "avxvnni"
#define SIGNS_BYTES false
#define DOT(sums, codes, input) \
    _mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(codes), (__m256i)(input))

// Not every compiler's __builtin_cpu_supports knows this one.
bool ts_simd_has_dot_products(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
}
#elif defined __aarch64__ && !defined __clang__
#include <arm_neon.h>
#include <sys/auxv.h>

#define FEATURE "arch=armv8.2-a+dotprod"
#define SIGNS_BYTES true
#define DOT(sums, codes, input) vdotq_s32((int32x4_t)(sums), (int8x16_t)(codes), (int8x16_t)(input))

bool ts_simd_has_dot_products(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

#ifdef FEATURE
#ifndef TARGET // the tests define it away, to stand in for the instructions
#define TARGET __attribute__((target(FEATURE)))
#endif
#define LOOPS ts_simd_rounded_dot
#define CHAIN(bits) QUADS

typedef ints partial;

INLINE partial start_partial(ints sums) {
    return sums;
}

INLINE TARGET partial add_products(partial part, words codes, ints input, int bits) {
    (void)bits;
    return (partial)DOT(part, codes, input);
}

INLINE ints end_partial(ints sums, partial part) {
    (void)sums;
    return part;
}

#include "tensor/cpu/simd/rounded.inc"
#else
const ts_rounded_loops ts_simd_rounded_dot = {0};

bool ts_simd_has_dot_products(void) {
    return false;
}
#endif
