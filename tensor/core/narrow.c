#include "tensor/core/narrow.h"

#include "tensor/core/narrow_codec.h"

static int format_of(ts_dtype dtype) {
    _Static_assert(TS_UINT2 - TS_FLOAT8_E4M3FN == TS_NARROW_UINT2, "the two lists must agree");
    return dtype - TS_FLOAT8_E4M3FN;
}

int ts_narrow_bits(ts_dtype dtype) {
    return narrow_describe(format_of(dtype)).bits;
}

double ts_narrow_largest(ts_dtype dtype) {
    return ts_narrow_decode(dtype, (uint8_t)narrow_describe(format_of(dtype)).largest);
}

double ts_narrow_decode(ts_dtype dtype, uint8_t bits) {
    return narrow_decode(format_of(dtype), bits);
}

uint8_t ts_narrow_encode(ts_dtype dtype, double value) {
    return narrow_encode(format_of(dtype), value);
}
