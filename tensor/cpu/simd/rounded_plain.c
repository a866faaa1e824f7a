// Products with rounded rows, where bytes are multiplied in pairs into 16 bits. Small codes leave
// room to add several of those before they are widened.
#include "tensor/cpu/simd/codes.h"

typedef int16_t partial __attribute__((vector_size(VECTOR_BYTES)));

#define TARGET
#define LOOPS ts_simd_rounded_plain
#define SIGNS_BYTES true // two products of 255 and 127 would overflow
#define CHAIN(bits) ((bits) == 8 ? 1 : 128 >> (bits))

#if VECTOR_BYTES == 64
INLINE partial pair_products(words codes, ints input, int bits) {
    __m512i a = (__m512i)codes;
    __m512i b = (__m512i)input;
    if (bits < 8)
        return (partial)_mm512_maddubs_epi16(a, b);
    b = _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b);
    return (partial)_mm512_maddubs_epi16(_mm512_abs_epi8(a), b);
}

INLINE ints add_pairs(partial x) {
    return (ints)_mm512_madd_epi16((__m512i)x, _mm512_set1_epi16(1));
}
#elif VECTOR_BYTES == 32
// The instruction takes its first bytes as unsigned, so a signed code gives its sign to the input.
INLINE partial pair_products(words codes, ints input, int bits) {
    __m256i a = (__m256i)codes;
    __m256i b = (__m256i)input;
    if (bits < 8)
        return (partial)_mm256_maddubs_epi16(a, b);
    return (partial)_mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
}

INLINE ints add_pairs(partial x) {
    return (ints)_mm256_madd_epi16((__m256i)x, _mm256_set1_epi16(1));
}
#else
INLINE partial pair_products(words codes, ints input, int bits) {
    partial a = (partial)codes;
    partial b = (partial)input;
    partial low = a & 0xff;
    if (bits == 8)
        low = a << 8 >> 8;
    return low * (b << 8 >> 8) + (a >> 8) * (b >> 8);
}

INLINE ints add_pairs(partial x) {
    return ((ints)x << 16 >> 16) + ((ints)x >> 16);
}
#endif

INLINE partial start_partial(ints sums) {
    (void)sums;
    return (partial){0};
}

INLINE partial add_products(partial part, words codes, ints input, int bits) {
    part += pair_products(codes, input, bits);
#ifdef __F16C__
    // GCC would reorder a tile's additions, and keep all its products on the stack meanwhile.
    __asm__("" : "+v"(part));
#endif
    return part;
}

INLINE ints end_partial(ints sums, partial part) {
    return sums + add_pairs(part);
}

#include "tensor/cpu/simd/rounded.inc"
