// Element types, and how two of them combine.
#ifndef TS_DTYPE_H
#define TS_DTYPE_H

#include <stdint.h>

#include "base/error.h"

typedef enum {
    // Kernels compute in these.
    TS_BOOL,
    TS_INT8,
    TS_INT16,
    TS_INT32,
    TS_INT64,
    TS_UINT8,
    TS_UINT16,
    TS_UINT32,
    TS_UINT64,
    TS_FLOAT32,
    TS_FLOAT64,
    TS_COMPLEX64,
    TS_COMPLEX128,
    // Computed in float32 and rounded back.
    TS_FLOAT16,
    TS_BFLOAT16,
    // Only stored, moved and cast. Each element takes a whole byte.
    TS_FLOAT8_E4M3FN,
    TS_FLOAT8_E4M3FNUZ,
    TS_FLOAT8_E5M2,
    TS_FLOAT8_E5M2FNUZ,
    TS_FLOAT8_E8M0FNU,
    TS_FLOAT4_E2M1FN,
    TS_FLOAT6_E2M3FN,
    TS_FLOAT6_E3M2FN,
    TS_INT4,
    TS_UINT4,
    TS_INT2,
    TS_UINT2,
    // See text.h and datetime.h.
    TS_STRING,
    TS_DATETIME,
    TS_DTYPE_COUNT,
    TS_NATIVE_COUNT = TS_FLOAT16,
    TS_NO_DTYPE = -1,
} ts_dtype;

// The first five are in the order in which a value may be promoted.
typedef enum {
    TS_KIND_BOOL,
    TS_KIND_UNSIGNED,
    TS_KIND_SIGNED,
    TS_KIND_FLOAT,
    TS_KIND_COMPLEX,
    TS_KIND_NARROW,
    TS_KIND_STRING,
    TS_KIND_DATETIME,
} ts_kind;

typedef struct {
    const char *name;
    ts_kind kind;
    int size;
} ts_dtype_info;

extern const ts_dtype_info ts_dtypes[TS_DTYPE_COUNT];

static inline const char *ts_dtype_name(ts_dtype dtype) {
    return ts_dtypes[dtype].name;
}

static inline int ts_dtype_size(ts_dtype dtype) {
    return ts_dtypes[dtype].size;
}

static inline ts_kind ts_dtype_kind(ts_dtype dtype) {
    return ts_dtypes[dtype].kind;
}

static inline bool ts_dtype_is_integer(ts_dtype dtype) {
    return ts_dtype_kind(dtype) == TS_KIND_SIGNED || ts_dtype_kind(dtype) == TS_KIND_UNSIGNED;
}

static inline bool ts_dtype_is_inexact(ts_dtype dtype) {
    return ts_dtype_kind(dtype) == TS_KIND_FLOAT || ts_dtype_kind(dtype) == TS_KIND_COMPLEX;
}

static inline bool ts_dtype_is_number(ts_dtype dtype) {
    return ts_dtype_kind(dtype) <= TS_KIND_COMPLEX;
}

// The dtype in which kernels work on `dtype`.
static inline ts_dtype ts_dtype_computed(ts_dtype dtype) {
    return dtype == TS_FLOAT16 || dtype == TS_BFLOAT16 ? TS_FLOAT32 : dtype;
}

ts_status ts_dtype_parse(const char *name, ts_dtype *dtype);

// The dtype of that kind and size in bytes, or TS_NO_DTYPE.
ts_dtype ts_dtype_of(ts_kind kind, int size);

// NumPy's promote_types, or TS_NO_DTYPE when the two do not mix.
ts_dtype ts_dtype_promote(ts_dtype a, ts_dtype b);

// The smallest inexact dtype that holds `dtype`, which is where NumPy takes a root or a sine.
ts_dtype ts_dtype_inexact(ts_dtype dtype);

// The dtype of a complex dtype's parts; any other dtype itself.
ts_dtype ts_dtype_real(ts_dtype dtype);

// NumPy's "same_kind" rule, by which a result may be written to `out`.
bool ts_dtype_same_kind(ts_dtype from, ts_dtype to);

// False only when `dtype` is an integer dtype without room for `value`.
bool ts_dtype_holds(ts_dtype dtype, int64_t value);

// Fails unless arithmetic is defined on `dtype`.
ts_status ts_dtype_require_number(ts_dtype dtype);
// Fails where a cast to a float would drop imaginary parts, or take text or times for numbers.
ts_status ts_dtype_require_real(ts_dtype dtype);

#endif
