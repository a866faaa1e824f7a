// The arithmetic of narrow.h. This is compiled both as C and as CUDA.
#ifndef TS_NARROW_CODEC_H
#define TS_NARROW_CODEC_H

#ifndef __CUDACC_RTC__
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#endif

// In the order of their dtypes.
enum {
    TS_NARROW_E4M3FN,
    TS_NARROW_E4M3FNUZ,
    TS_NARROW_E5M2,
    TS_NARROW_E5M2FNUZ,
    TS_NARROW_E8M0FNU,
    TS_NARROW_E2M1FN,
    TS_NARROW_E2M3FN,
    TS_NARROW_E3M2FN,
    TS_NARROW_INT4,
    TS_NARROW_UINT4,
    TS_NARROW_INT2,
    TS_NARROW_UINT2
};

typedef struct {
    int bits;
    int largest; // the code of the largest finite value
    int mantissa, bias;
    int nan, overflow;  // the codes that NaN and too large a value get
    bool unsigned_zero; // the code of -0 means NaN
} narrow_format;

static inline narrow_format narrow_describe(int format) {
    const narrow_format formats[] = {{8, 0x7e, 3, 7, 0x7f, 0x7f, false},
                                     {8, 0x7f, 3, 8, 0x80, 0x80, true},
                                     {8, 0x7b, 2, 15, 0x7e, 0x7c, false},
                                     {8, 0x7f, 2, 16, 0x80, 0x80, true},
                                     {8, 0xfe},
                                     {4, 0x7, 1, 1, 0x8, 0x7, false},
                                     {6, 0x1f, 3, 1, 0x20, 0x1f, false},
                                     {6, 0x1f, 2, 3, 0x20, 0x1f, false},
                                     {4, 7},
                                     {4, 15},
                                     {2, 1},
                                     {2, 3}};
    return formats[format];
}

static inline double narrow_decode_float(const narrow_format *f, int bits) {
    int sign = 1 << (f->bits - 1), code = bits & (sign - 1);
    int exponent = code >> f->mantissa, fraction = code & ((1 << f->mantissa) - 1);
    double magnitude = ldexp((double)(fraction | (exponent ? 1 << f->mantissa : 0)),
                             (exponent ? exponent : 1) - f->bias - f->mantissa);
    if (code > f->largest)
        magnitude = code == f->overflow && code != f->nan ? INFINITY : NAN;
    if (f->unsigned_zero && bits == sign)
        return NAN;
    return bits & sign ? -magnitude : magnitude;
}

static inline double narrow_decode(int format, uint8_t bits) {
    const narrow_format described = narrow_describe(format), *f = &described;
    if (format == TS_NARROW_E8M0FNU)
        return bits == 0xff ? NAN : ldexp(1.0, bits - 127);
    if (format < TS_NARROW_INT4)
        return narrow_decode_float(f, bits);
    int value = bits & ((1 << f->bits) - 1);
    return value > f->largest ? value - (1 << f->bits) : value;
}

static inline int narrow_encode_float(const narrow_format *f, double value) {
    int sign = signbit(value) ? 1 << (f->bits - 1) : 0;
    if (isnan(value))
        return f->nan;
    // Codes count upward through the values, so a carry out of the mantissa lands rightly.
    double magnitude = fmin(fabs(value), 0x1p20);
    int exponent = ilogb(fmax(magnitude, ldexp(1.0, 1 - f->bias)));
    int code = (int)rint(ldexp(magnitude, f->mantissa - exponent)) +
               ((exponent + f->bias - 1) << f->mantissa);
    if (code > f->largest)
        return sign | f->overflow;
    return code == 0 && f->unsigned_zero ? 0 : sign | code;
}

static inline int narrow_encode_power(double value) {
    if (!(value > 0) || isinf(value))
        return 0xff;
    int exponent = ilogb(value);
    exponent += ldexp(value, -exponent) >= 1.5;
    return exponent < -127 ? 0 : exponent > 128 ? 0xff : exponent + 127;
}

static inline uint8_t narrow_encode(int format, double value) {
    const narrow_format described = narrow_describe(format), *f = &described;
    if (format == TS_NARROW_E8M0FNU)
        return (uint8_t)narrow_encode_power(value);
    if (format < TS_NARROW_INT4)
        return (uint8_t)narrow_encode_float(f, value);
    return isfinite(value) ? (uint8_t)((int)fmod(value, 256.0) & ((1 << f->bits) - 1)) : 0;
}

#endif
