// float16 and bfloat16, as bits. Narrowing rounds to the nearest, ties to even.
#ifndef TS_HALF_H
#define TS_HALF_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t ts_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ts_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float ts_float16_widen(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13, sign = (uint32_t)(half & 0x8000) << 16;
    // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
    uint32_t finite = ts_float_bits(ts_float_of_bits(magnitude) * 0x1p112F);
    return ts_float_of_bits(sign | ((half & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000 : finite));
}

static inline uint16_t ts_float16_narrow(float value) {
    uint32_t bits = ts_float_bits(value) & 0x7fffffff, sign = ts_float_bits(value) >> 16 & 0x8000;
    if (bits >= 0x47800000) // 65536, infinity or NaN
        return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (bits < 0x38800000) // subnormal: adding 0.5 rounds at the last bit that float16 has
        return (uint16_t)(sign | (ts_float_bits(fabsf(value) + 0.5F) - 0x3f000000));
    return (uint16_t)(sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

static inline float ts_bfloat16_widen(uint16_t half) {
    return ts_float_of_bits((uint32_t)half << 16);
}

static inline uint16_t ts_bfloat16_narrow(float value) {
    uint32_t bits = ts_float_bits(value);
    return (uint16_t)((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Rounds to the neighbour whose last bit is odd, so that narrowing again gives what narrowing the
// double at once would have.
static inline float ts_float_round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || value != value)
        return nearest;
    return ts_float_of_bits((ts_float_bits(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

#endif
