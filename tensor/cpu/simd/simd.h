// What the files of a loops module share. They are plain C that the compiler vectorises for the
// instruction set in force.
#ifndef TS_SIMD_H
#define TS_SIMD_H

#include <string.h>

#include "tensor/core/scalar.h"
#include "tensor/cpu/loops.h"
#include "tensor/ops/table.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define ISA_NAME "avx512"
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define ISA_NAME "avx2"
#else
#define VECTOR_BYTES 16
#define ISA_NAME "base"
#endif

#define INLINE static inline __attribute__((always_inline))

// The iterations of the next loop are independent.
#define SIMD _Pragma("omp simd")
#define UNROLL _Pragma("GCC unroll 16")

// Runs a statement with FIXED_ROWS a constant equal to `rows`, which is from 1 to 6. Each size of
// tile so gets code of its own, whose sums are registers; from an unrolled loop over the sizes, GCC
// makes one body that tests them at every step.
#define WITH_FIXED_ROWS(rows, statement) \
    switch (rows) {                      \
        FIXED_CASE(1, statement);        \
        FIXED_CASE(2, statement);        \
        FIXED_CASE(3, statement);        \
        FIXED_CASE(4, statement);        \
        FIXED_CASE(5, statement);        \
        FIXED_CASE(6, statement);        \
    default:                             \
        break;                           \
    }
#define FIXED_CASE(n, statement) \
    case n: {                    \
        enum { FIXED_ROWS = n }; \
        statement;               \
        break;                   \
    }

// Within a template (see each_type.h), these describe the element type.
#define FIELD(n, ...) TS_JOIN(FIELD_, n)(__VA_ARGS__)
#define FIELD_0(a, ...) a
#define FIELD_1(a, b, ...) b
#define FIELD_2(a, b, c, ...) c
#define FIELD_3(a, b, c, d, ...) d
#define FIELD_4(a, b, c, d, e, ...) e
#define FIELD_5(a, b, c, d, e, f) f
#define NAME(name) TS_JOIN(name##_, FIELD(0, TYPE))
#define T FIELD(1, TYPE)
#define CLASS FIELD(2, TYPE)
#define WIDEST FIELD(3, TYPE)
#define LOWEST FIELD(4, TYPE)
#define HIGHEST FIELD(5, TYPE)

// The classes, numbered as the columns of ops.def.
#define CLASS_BOOL 0
#define CLASS_INTEGER 1
#define CLASS_FLOAT 2
#define CLASS_COMPLEX 3

// A table indexed by dtype, of what each instance of a template has named NAME(name).
#define EACH_NATIVE(name)                                                                \
    name##_boolean, name##_int8, name##_int16, name##_int32, name##_int64, name##_uint8, \
        name##_uint16, name##_uint32, name##_uint64, name##_float32, name##_float64,     \
        name##_complex64, name##_complex128

void ts_simd_tally_columns(const ts_tally_rule *rule, int64_t n, const double *values,
                           const double *weights, int64_t step, double *const *planes);

extern const ts_map_loop *const ts_simd_map[];
extern const ts_cast_loop *const ts_simd_cast[];
extern const ts_reduce_loops *const ts_simd_reduce[];
extern const ts_gemm_loops *const ts_simd_gemm[];
void ts_simd_move(const ts_plane *to, const ts_plane *from, int64_t rows, int64_t width);
ts_status ts_simd_sort(const ts_sort_row *row);
void ts_simd_normalize(ts_dtype dtype, const ts_normalize_rows *rows);
void ts_simd_random(const ts_random_parameters *p, ts_dtype dtype, int64_t first, int64_t n,
                    void *out);

#endif
