// The loops for each row of reductions.def and each dtype, and those of argmax and argmin.
#include "tensor/cpu/simd/simd.h"

#define MISSING_OR(otherwise) \
    (CLASS == CLASS_FLOAT ? (T)(CLASS == CLASS_FLOAT ? NAN : 0) : (T)(otherwise))

#define TOTAL_WIDE WIDEST
#define TOTAL_COUNT WIDEST
#define TOTAL_PICK T
#define TOTAL_LOGIC T

// Whether a row applies to the class of T.
#define APPLIES(rule, on_complex) \
    FIELD(CLASS, 1, NUMERIC_##rule, NUMERIC_##rule, TS_GIVEN(on_complex), ~)
#define NUMERIC_WIDE 1
#define NUMERIC_PICK 1
#define NUMERIC_LOGIC 0
#define NUMERIC_COUNT 0

// The totals kept side by side along a row: four vectors, to hide the latency of an addition.
#define LANES(type) (int)(4 * VECTOR_BYTES / sizeof(type))

#define TEMPLATE "tensor/cpu/simd/reduce.inc"
#include "tensor/cpu/simd/each_type.h"

const ts_reduce_loops *const ts_simd_reduce[] = {EACH_NATIVE(table)};
