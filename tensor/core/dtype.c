#include "tensor/core/dtype.h"

#include <string.h>

const ts_dtype_info ts_dtypes[TS_DTYPE_COUNT] = {
    [TS_BOOL] = {"bool", TS_KIND_BOOL, 1},
    [TS_INT8] = {"int8", TS_KIND_SIGNED, 1},
    [TS_INT16] = {"int16", TS_KIND_SIGNED, 2},
    [TS_INT32] = {"int32", TS_KIND_SIGNED, 4},
    [TS_INT64] = {"int64", TS_KIND_SIGNED, 8},
    [TS_UINT8] = {"uint8", TS_KIND_UNSIGNED, 1},
    [TS_UINT16] = {"uint16", TS_KIND_UNSIGNED, 2},
    [TS_UINT32] = {"uint32", TS_KIND_UNSIGNED, 4},
    [TS_UINT64] = {"uint64", TS_KIND_UNSIGNED, 8},
    [TS_FLOAT32] = {"float32", TS_KIND_FLOAT, 4},
    [TS_FLOAT64] = {"float64", TS_KIND_FLOAT, 8},
    [TS_COMPLEX64] = {"complex64", TS_KIND_COMPLEX, 8},
    [TS_COMPLEX128] = {"complex128", TS_KIND_COMPLEX, 16},
    [TS_FLOAT16] = {"float16", TS_KIND_FLOAT, 2},
    [TS_BFLOAT16] = {"bfloat16", TS_KIND_FLOAT, 2},
    [TS_FLOAT8_E4M3FN] = {"float8_e4m3fn", TS_KIND_NARROW, 1},
    [TS_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", TS_KIND_NARROW, 1},
    [TS_FLOAT8_E5M2] = {"float8_e5m2", TS_KIND_NARROW, 1},
    [TS_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", TS_KIND_NARROW, 1},
    [TS_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", TS_KIND_NARROW, 1},
    [TS_FLOAT4_E2M1FN] = {"float4_e2m1fn", TS_KIND_NARROW, 1},
    [TS_FLOAT6_E2M3FN] = {"float6_e2m3fn", TS_KIND_NARROW, 1},
    [TS_FLOAT6_E3M2FN] = {"float6_e3m2fn", TS_KIND_NARROW, 1},
    [TS_INT4] = {"int4", TS_KIND_NARROW, 1},
    [TS_UINT4] = {"uint4", TS_KIND_NARROW, 1},
    [TS_INT2] = {"int2", TS_KIND_NARROW, 1},
    [TS_UINT2] = {"uint2", TS_KIND_NARROW, 1},
    [TS_STRING] = {"string", TS_KIND_STRING, 8},
    [TS_DATETIME] = {"datetime", TS_KIND_DATETIME, 8},
};

ts_status ts_dtype_parse(const char *name, ts_dtype *dtype) {
    for (int i = 0; i < TS_DTYPE_COUNT; i++) {
        if (strcmp(name, ts_dtypes[i].name) == 0) {
            *dtype = (ts_dtype)i;
            return TS_OK;
        }
    }
    return ts_fail(
        "unknown dtype '%s': the usual ones are bool, int8 to int64, uint8 to uint64, "
        "float16, bfloat16, float32, float64, complex64, complex128, string and datetime",
        name);
}

ts_dtype ts_dtype_of(ts_kind kind, int size) {
    for (int i = 0; i < TS_DTYPE_COUNT; i++)
        if (ts_dtypes[i].kind == kind && ts_dtypes[i].size == size)
            return (ts_dtype)i;
    return TS_NO_DTYPE;
}

ts_dtype ts_dtype_real(ts_dtype dtype) {
    if (dtype == TS_COMPLEX64)
        return TS_FLOAT32;
    return dtype == TS_COMPLEX128 ? TS_FLOAT64 : dtype;
}

ts_dtype ts_dtype_inexact(ts_dtype dtype) {
    if (ts_dtype_kind(dtype) >= TS_KIND_FLOAT)
        return dtype;
    return ts_dtype_of(TS_KIND_FLOAT, TS_MIN(2 * ts_dtype_size(dtype), 8));
}

// `low` is of a kind no higher than `high`, which is a float or complex dtype.
static ts_dtype promote_inexact(ts_dtype low, ts_dtype high) {
    if (ts_dtype_size(low) == 1)
        return high;
    int size = TS_MAX(ts_dtype_size(ts_dtype_real(ts_dtype_inexact(low))),
                      ts_dtype_size(ts_dtype_real(high)));
    if (ts_dtype_kind(high) == TS_KIND_COMPLEX)
        return ts_dtype_of(TS_KIND_COMPLEX, 2 * size);
    return ts_dtype_of(TS_KIND_FLOAT, TS_MAX(size, 4)); // float16 and bfloat16 meet in float32
}

ts_dtype ts_dtype_promote(ts_dtype a, ts_dtype b) {
    if (a == b)
        return a;
    if (!ts_dtype_is_number(a) || !ts_dtype_is_number(b))
        return TS_NO_DTYPE;
    ts_dtype low = ts_dtype_kind(a) <= ts_dtype_kind(b) ? a : b, high = low == a ? b : a;
    if (ts_dtype_is_inexact(high))
        return promote_inexact(low, high);
    if (low == TS_BOOL || ts_dtype_size(high) > ts_dtype_size(low))
        return high;
    if (ts_dtype_kind(low) == ts_dtype_kind(high))
        return low;
    return low == TS_UINT64 ? TS_FLOAT64 : ts_dtype_of(TS_KIND_SIGNED, 2 * ts_dtype_size(low));
}

bool ts_dtype_same_kind(ts_dtype from, ts_dtype to) {
    return from == to || (ts_dtype_is_number(to) && ts_dtype_kind(from) <= ts_dtype_kind(to));
}

bool ts_dtype_holds(ts_dtype dtype, int64_t value) {
    int bits = 8 * ts_dtype_size(dtype);
    if (ts_dtype_kind(dtype) == TS_KIND_UNSIGNED)
        return value >= 0 && (bits == 64 || value < INT64_C(1) << bits);
    if (ts_dtype_kind(dtype) != TS_KIND_SIGNED || bits == 64)
        return true;
    return value >= -(INT64_C(1) << (bits - 1)) && value < INT64_C(1) << (bits - 1);
}

ts_status ts_dtype_require_number(ts_dtype dtype) {
    if (ts_dtype_is_number(dtype))
        return TS_OK;
    if (ts_dtype_kind(dtype) == TS_KIND_NARROW)
        return ts_fail("%s is only a storage format: convert it with astype first",
                       ts_dtype_name(dtype));
    return ts_fail("not defined for %s", ts_dtype_name(dtype));
}

ts_status ts_dtype_require_real(ts_dtype dtype) {
    bool real = ts_dtype_kind(dtype) <= TS_KIND_FLOAT || ts_dtype_kind(dtype) == TS_KIND_NARROW;
    return real ? TS_OK : ts_fail("needs real numbers, not %s", ts_dtype_name(dtype));
}
