// What the expressions of ops.def and reductions.def may use besides the C library. The macros are
// written in terms of the element type T. This is compiled both as C and as CUDA.
#ifndef TS_SCALAR_H
#define TS_SCALAR_H

#ifndef __CUDACC_RTC__ // where gpu/kernels/complex.cuh provides these
#include <complex.h>
#include <math.h>
#include <stdint.h>

typedef double _Complex ts_complex;

#ifndef CMPLX // glibc defines it for gcc alone
#define CMPLX(real, imaginary) __builtin_complex((double)(real), (double)(imaginary))
#endif

// The schoolbook product, as in NumPy. C's own calls a slow routine to recover infinities.
#define COMPLEX_PRODUCT(a, b)                                    \
    __builtin_complex(creal(a) * creal(b) - cimag(a) * cimag(b), \
                      creal(a) * cimag(b) + cimag(a) * creal(b))
#endif

#define SIGNED ((T)-1 < 0)
#define BITS (8 * sizeof(T))

// `|` and not `||`, because a branch would stop vectorisation.
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define LARGER_NUMBER(a, b) (((a) > (b)) | ((b) != (b)) ? (a) : (b))
#define SMALLER_NUMBER(a, b) (((a) < (b)) | ((b) != (b)) ? (a) : (b))

#define SIGMOID(a) (1 / (1 + exp(-(a))))
#define SOFTPLUS(a) (LARGER(a, (T)0) + log1p(exp(-fabs(a))))

static inline int64_t floor_divide_integers(int64_t a, int64_t b) {
    if (b == 0 || b == -1) // the processor traps on both
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t remainder_integers(int64_t a, int64_t b) {
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline uint64_t power_integers(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

static inline double remainder_floats(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0.0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Built on the exact remainder, since floor(a / b) is one too high when the quotient rounds up.
static inline double floor_divide_floats(double a, double b) {
    if (b == 0)
        return a / b;
    double rest = fmod(a, b);
    double quotient = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0.0, a / b) : quotient;
}

// Small whole exponents are multiplied out, so that i ^ 2 is exactly -1.
static inline ts_complex power_complex(ts_complex a, ts_complex b) {
    double exponent = creal(b);
    if (cimag(b) != 0 || !(fabs(exponent) < 100) || exponent != trunc(exponent))
        return a == 0 && exponent > 0 ? 0 : cpow(a, b);
    ts_complex result = 1;
    for (int n = (int)fabs(exponent); n; n >>= 1, a = a * a)
        result = n & 1 ? result * a : result;
    return exponent < 0 ? 1 / result : result;
}

static inline ts_complex expm1_complex(ts_complex a) {
    double half = sin(cimag(a) / 2);
    return CMPLX(expm1(creal(a)) * cos(cimag(a)) - 2 * half * half, exp(creal(a)) * sin(cimag(a)));
}

#endif
