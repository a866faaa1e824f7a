// Softmax and the normalisations, a row at a time while it is in the cache.
#include "tensor/cpu/simd/maths.h"

// Below the third field exp() would underflow, which sends the vector forms down a slow path;
// masked scores are full of such values.
#define TYPE float32, float, -87.0F, ~
#include "tensor/cpu/simd/normalize.inc"
#undef TYPE
#define TYPE float64, double, -708.0, ~
#include "tensor/cpu/simd/normalize.inc"
#undef TYPE

void ts_simd_normalize(ts_dtype dtype, const ts_normalize_rows *rows) {
    (dtype == TS_FLOAT32 ? normalize_float32 : normalize_float64)(rows);
}
