// Type-generic maths that vectorises. glibc has vector forms in libmvec, but declares them only
// under -ffast-math, which would also give up NaN and infinity.
#ifndef TS_SIMD_MATHS_H
#define TS_SIMD_MATHS_H

#include "tensor/cpu/simd/simd.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORIZED(name)                                               \
    extern __typeof__(name) name __attribute__((simd("notinbranch"))); \
    extern __typeof__(name##f) name##f __attribute__((simd("notinbranch")));
// clang-format off
VECTORIZED(exp) VECTORIZED(log) VECTORIZED(sin) VECTORIZED(cos) VECTORIZED(pow)
#if __GLIBC_PREREQ(2, 35)
VECTORIZED(exp2) VECTORIZED(expm1) VECTORIZED(log2) VECTORIZED(log10) VECTORIZED(log1p)
VECTORIZED(tan) VECTORIZED(asin) VECTORIZED(acos) VECTORIZED(atan) VECTORIZED(atan2)
VECTORIZED(sinh) VECTORIZED(cosh) VECTORIZED(tanh) VECTORIZED(asinh) VECTORIZED(acosh)
VECTORIZED(atanh) VECTORIZED(cbrt) VECTORIZED(hypot) VECTORIZED(erf)
#endif
// clang-format on
#endif

#include <tgmath.h>

#endif
