#include "tensor/narrow.h"

#include <math.h>

typedef struct {
    int bits, mantissa, bias;
    int largest;        // the code of the largest finite value
    int nan, overflow;  // the codes that NaN and too large a value get
    bool unsigned_zero; // the code of -0 means NaN
} format;

static const format formats[TS_DTYPE_COUNT] = {
    [TS_FLOAT8_E4M3FN] = {8, 3, 7, 0x7e, 0x7f, 0x7f, false},
    [TS_FLOAT8_E4M3FNUZ] = {8, 3, 8, 0x7f, 0x80, 0x80, true},
    [TS_FLOAT8_E5M2] = {8, 2, 15, 0x7b, 0x7e, 0x7c, false},
    [TS_FLOAT8_E5M2FNUZ] = {8, 2, 16, 0x7f, 0x80, 0x80, true},
    [TS_FLOAT8_E8M0FNU] = {.bits = 8, .largest = 0xfe},
    [TS_FLOAT4_E2M1FN] = {4, 1, 1, 0x7, 0x8, 0x7, false},
    [TS_INT4] = {.bits = 4, .largest = 7},
    [TS_UINT4] = {.bits = 4, .largest = 15},
    [TS_INT2] = {.bits = 2, .largest = 1},
    [TS_UINT2] = {.bits = 2, .largest = 3},
};

int ts_narrow_bits(ts_dtype dtype) {
    return formats[dtype].bits;
}

double ts_narrow_largest(ts_dtype dtype) {
    return ts_narrow_decode(dtype, (uint8_t)formats[dtype].largest);
}

static double decode_float(const format *f, int bits) {
    int sign = 1 << (f->bits - 1), code = bits & (sign - 1);
    int exponent = code >> f->mantissa, fraction = code & ((1 << f->mantissa) - 1);
    double magnitude = ldexp(fraction | (exponent ? 1 << f->mantissa : 0),
                             TS_MAX(exponent, 1) - f->bias - f->mantissa);
    if (code > f->largest)
        magnitude = code == f->overflow && code != f->nan ? INFINITY : NAN;
    if (f->unsigned_zero && bits == sign)
        return NAN;
    return bits & sign ? -magnitude : magnitude;
}

double ts_narrow_decode(ts_dtype dtype, uint8_t bits) {
    const format *f = &formats[dtype];
    if (dtype == TS_FLOAT8_E8M0FNU)
        return bits == 0xff ? NAN : ldexp(1, bits - 127);
    if (dtype < TS_INT4)
        return decode_float(f, bits);
    int value = bits & ((1 << f->bits) - 1);
    return value > f->largest ? value - (1 << f->bits) : value;
}

static int encode_float(const format *f, double value) {
    int sign = signbit(value) ? 1 << (f->bits - 1) : 0;
    if (isnan(value))
        return f->nan;
    // Codes count upward through the values, so a carry out of the mantissa lands rightly.
    double magnitude = fmin(fabs(value), 0x1p20);
    int exponent = TS_MAX(magnitude > 0 ? ilogb(magnitude) : -f->bias, 1 - f->bias);
    int code = (int)rint(ldexp(magnitude, f->mantissa - exponent)) +
               ((exponent + f->bias - 1) << f->mantissa);
    if (code > f->largest)
        return sign | f->overflow;
    return code == 0 && f->unsigned_zero ? 0 : sign | code;
}

static int encode_power_of_two(double value) {
    if (!(value > 0) || isinf(value))
        return 0xff;
    int exponent = ilogb(value);
    exponent += ldexp(value, -exponent) >= 1.5;
    return TS_MIN(TS_MAX(exponent + 127, 0), 0xff);
}

uint8_t ts_narrow_encode(ts_dtype dtype, double value) {
    const format *f = &formats[dtype];
    if (dtype == TS_FLOAT8_E8M0FNU)
        return (uint8_t)encode_power_of_two(value);
    if (dtype < TS_INT4)
        return (uint8_t)encode_float(f, value);
    return isfinite(value) ? (uint8_t)((int)fmod(value, 256) & ((1 << f->bits) - 1)) : 0;
}
