// Instructions on floats, and conversions. Work is done in double precision and rounded again,
// which for float32 gives the correctly rounded result of everything but fma. Approximations are
// exact.
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "tests/sim/ptx.h"

static double half_to_real(uint64_t bits) {
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double magnitude = exponent == 31 ? fraction ? NAN : INFINITY
                       : exponent     ? ldexp(fraction + 1024, exponent - 25)
                                      : ldexp(fraction, -24);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t half_from_real(double value) {
    if (isnan(value))
        return 0x7fff;
    double bounded = fmax(fmin(value, 65536), -65536);
    int exponent = ilogb(fmax(fabs(bounded), 0x1p-14));
    return (signbit(value) ? 0x8000U : 0) |
           (unsigned)(((exponent + 14) << 10) +
                      (int)fabs(nearbyint(ldexp(bounded, 10 - exponent))));
}

double ptx_to_real(uint64_t bits, ptx_type type) {
    double wide;
    float single;
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&single, &bits, sizeof single);
    return type.bits == 64 ? wide : type.bits == 32 ? single : half_to_real(bits);
}

uint64_t ptx_from_real(double value, ptx_type type) {
    uint64_t bits = 0;
    if (type.bits == 16)
        return half_from_real(value);
    if (type.bits == 64)
        memcpy(&bits, &value, sizeof value);
    else
        memcpy(&bits, &(float){(float)value}, sizeof(float));
    return bits;
}

static double flushed(double value, const instruction *in, ptx_type type) {
    return in->modifiers & WITH_FTZ && fabs(value) < (type.bits == 64 ? 0x1p-1022 : 0x1p-126)
               ? copysign(0, value)
               : value;
}

static double saturated(double value, const instruction *in) {
    return in->modifiers & WITH_SAT ? fmin(fmax(value, 0), 1) : value;
}

#define FUNCTION(name, expression)                     \
    static double name(double a, double b, double c) { \
        (void)b, (void)c;                              \
        return expression;                             \
    }

FUNCTION(add, a + b)
FUNCTION(subtract, a - b)
FUNCTION(multiply, a *b)
FUNCTION(divide, a / b)
FUNCTION(fused, fma(a, b, c))
FUNCTION(fused_single, fmaf((float)a, (float)b, (float)c))
FUNCTION(absolute, fabs(a))
FUNCTION(negate, -a)
FUNCTION(least, a < b || isnan(b) || (a == b && signbit(a)) ? a : b)
FUNCTION(most, a > b || isnan(b) || (a == b && signbit(b)) ? a : b)
FUNCTION(with_sign, copysign(b, a))
FUNCTION(root, sqrt(a))
FUNCTION(reciprocal, 1 / a)
FUNCTION(reciprocal_root, 1 / sqrt(a))
FUNCTION(power_of_two, exp2(a))
FUNCTION(logarithm, log2(a))
FUNCTION(sine, sin(a))
FUNCTION(cosine, cos(a))

static void set_rounding(const instruction *in, int mode) {
    if (in->rounding != FE_TONEAREST)
        fesetround(mode);
}

static CUresult apply(warp *w, const instruction *in, uint32_t mask) {
    uint64_t *d = operand(w, in, 0);
    const uint64_t *a = operand(w, in, 1), *b = operand(w, in, 2), *c = operand(w, in, 3);
    const ptx_type type = in->type;
    double (*function)(double, double, double) =
        in->real == fused && type.bits == 32 ? fused_single : in->real;
    // The quick approximations of doubles give only the upper word.
    const uint64_t kept = type.bits == 64 && in->modifiers & WITH_APPROX && in->modifiers & WITH_FTZ
                              ? UINT64_MAX << 32
                              : UINT64_MAX;
    set_rounding(in, in->rounding);
    EACH_LANE(lane, mask) {
        double result = function(flushed(ptx_to_real(a[lane], type), in, type),
                                 flushed(ptx_to_real(b[lane], type), in, type),
                                 flushed(ptx_to_real(c[lane], type), in, type));
        d[lane] = ptx_from_real(saturated(flushed(result, in, type), in), type) & kept;
    }
    set_rounding(in, FE_TONEAREST);
    return CUDA_SUCCESS;
}

// Each comparison is a set of outcomes.
static CUresult compare(warp *w, const instruction *in, uint32_t mask) {
    enum { BELOW = 1, EQUAL = 2, ABOVE = 4, UNORDERED = 8 };
    static const int ordered[] = {EQUAL,         BELOW | ABOVE,        BELOW, BELOW | EQUAL, ABOVE,
                                  ABOVE | EQUAL, BELOW | EQUAL | ABOVE};
    const int accepted = in->choice < 7    ? ordered[in->choice]
                         : in->choice < 13 ? ordered[in->choice - 7] | UNORDERED
                                           : UNORDERED;
    uint64_t *d = operand(w, in, 0), *opposite = w->registers[in->flag];
    const uint64_t *first = operand(w, in, 1), *second = operand(w, in, 2);
    EACH_LANE(lane, mask) {
        double a = flushed(ptx_to_real(first[lane], in->type), in, in->type),
               b = flushed(ptx_to_real(second[lane], in->type), in, in->type);
        d[lane] = (accepted & (a == b ? EQUAL : a < b ? BELOW : a > b ? ABOVE : UNORDERED)) != 0;
        opposite[lane] = !d[lane];
    }
    return CUDA_SUCCESS;
}

static CUresult classify(warp *w, const instruction *in, uint32_t mask) {
    EACH_LANE(lane, mask) {
        double a = ptx_to_real(operand(w, in, 1)[lane], in->type);
        const bool answers[] = {isfinite(a), isinf(a), !isnan(a), isnan(a)};
        operand(w, in, 0)[lane] = answers[in->choice];
    }
    return CUDA_SUCCESS;
}

static uint64_t clamped(long double value, ptx_type type) {
    long double past = ldexpl(1, type.bits - (type.kind == 's'));
    value = fminl(fmaxl(value, type.kind == 's' ? -past : 0), past - 1);
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

static uint64_t from_float(double value, const instruction *in) {
    value = in->modifiers & WITH_INTEGRAL ? nearbyint(value) : value;
    if (in->type.kind == 'f')
        return ptx_from_real(saturated(flushed(value, in, in->type), in), in->type);
    if (isnan(value)) // only a float32 going to 32 bits or fewer gives zero
        return in->type.bits == 64 || in->source.bits == 64 ? UINT64_C(1) << (in->type.bits - 1)
                                                            : 0;
    return clamped(value, in->type);
}

static uint64_t from_integer(uint64_t value, const instruction *in) {
    long double exact = in->source.kind == 's' ? (long double)(int64_t)value : (long double)value;
    if (in->type.kind == 'f')
        return ptx_from_real(in->type.bits == 32 ? (float)exact : (double)exact, in->type);
    return in->modifiers & WITH_SAT ? clamped(exact, in->type) : value;
}

// An integer is extended to the width of its register, which may be more than its type's.
static CUresult convert(warp *w, const instruction *in, uint32_t mask) {
    uint64_t *d = operand(w, in, 0);
    const uint64_t *a = operand(w, in, 1);
    const bool only_resizes =
        in->source.kind != 'f' && in->type.kind != 'f' && !(in->modifiers & WITH_SAT);
    set_rounding(in, in->rounding);
    EACH_LANE(lane, mask) {
        uint64_t result =
            only_resizes ? extend(a[lane], in->source)
            : in->source.kind == 'f'
                ? from_float(flushed(ptx_to_real(a[lane], in->source), in, in->source), in)
                : from_integer(extend(a[lane], in->source), in);
        d[lane] = extend(result, in->type);
    }
    set_rounding(in, FE_TONEAREST);
    return CUDA_SUCCESS;
}

#define ROW(name, function) \
    { name, "f", apply, .real = (function) }

const ptx_row ptx_real_rows[] = {
    ROW("add", add),
    ROW("sub", subtract),
    ROW("mul", multiply),
    ROW("div", divide),
    ROW("fma", fused),
    ROW("mad", fused),
    ROW("abs", absolute),
    ROW("neg", negate),
    ROW("min", least),
    ROW("max", most),
    ROW("copysign", with_sign),
    ROW("sqrt", root),
    ROW("rcp", reciprocal),
    ROW("rsqrt", reciprocal_root),
    ROW("ex2", power_of_two),
    ROW("lg2", logarithm),
    ROW("sin", sine),
    ROW("cos", cosine),
    {"setp", "f", compare, .choices = "eq ne lt le gt ge num equ neu ltu leu gtu geu nan"},
    {"testp", "f", classify, .choices = "finite infinite number notanumber"},
    {"cvt", "usf", convert},
    {0}};
