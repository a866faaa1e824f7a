// Complex numbers, under C's names so that the op table's expressions compile. complex64 is
// computed in double precision too. The inverse functions follow Kahan's "Branch Cuts for Complex
// Elementary Functions".
struct __align__(16) complex128 {
    double real, imaginary;
    complex128() = default;
    complex128(double r, double i = 0) : real(r), imaginary(i) {
    }
};
typedef complex128 ts_complex;

#define CMPLX complex128
#define COMPLEX_PRODUCT(a, b) ((a) * (b))

inline double creal(ts_complex a) {
    return a.real;
}

inline double cimag(ts_complex a) {
    return a.imaginary;
}

inline ts_complex conj(ts_complex a) {
    return {a.real, -a.imaginary};
}

inline double fabs(ts_complex a) {
    return hypot(a.real, a.imaginary);
}

inline bool operator==(ts_complex a, ts_complex b) {
    return a.real == b.real && a.imaginary == b.imaginary;
}

inline bool operator!=(ts_complex a, ts_complex b) {
    return !(a == b);
}

inline ts_complex operator-(ts_complex a) {
    return {-a.real, -a.imaginary};
}

inline ts_complex operator+(ts_complex a, ts_complex b) {
    return {a.real + b.real, a.imaginary + b.imaginary};
}

inline ts_complex operator-(ts_complex a, ts_complex b) {
    return {a.real - b.real, a.imaginary - b.imaginary};
}

inline ts_complex operator*(ts_complex a, ts_complex b) {
    return {a.real * b.real - a.imaginary * b.imaginary,
            a.real * b.imaginary + a.imaginary * b.real};
}

inline ts_complex operator*(ts_complex a, double b) {
    return {a.real * b, a.imaginary * b};
}

// Smith's method, which does not overflow on the way.
inline ts_complex operator/(ts_complex a, ts_complex b) {
    if (b == 0)
        return {a.real / 0.0, a.imaginary / 0.0};
    if (fabs(b.real) < fabs(b.imaginary))
        a = {a.imaginary, -a.real}, b = {b.imaginary, -b.real};
    double ratio = b.imaginary / b.real, scale = b.real + b.imaginary * ratio;
    return {(a.real + a.imaginary * ratio) / scale, (a.imaginary - a.real * ratio) / scale};
}

inline ts_complex times_i(ts_complex a) {
    return {-a.imaginary, a.real};
}

inline ts_complex over_i(ts_complex a) {
    return {a.imaginary, -a.real};
}

inline ts_complex sqrt(ts_complex a) {
    double large = sqrt(fabs(a.real) / 2 + fabs(a) / 2),
           small = large == 0 ? 0 : fabs(a.imaginary) / large / 2;
    return a.real >= 0 ? ts_complex(large, copysign(small, a.imaginary))
                       : ts_complex(small, copysign(large, a.imaginary));
}

inline ts_complex exp(ts_complex a) {
    return a.imaginary == 0 ? ts_complex(exp(a.real), a.imaginary)
                            : ts_complex(cos(a.imaginary), sin(a.imaginary)) * exp(a.real);
}

inline ts_complex log(ts_complex a) {
    return {log(fabs(a)), atan2(a.imaginary, a.real)};
}

inline ts_complex cpow(ts_complex a, ts_complex b) {
    return exp(log(a) * b);
}

inline ts_complex sinh(ts_complex a) {
    return {sinh(a.real) * cos(a.imaginary), cosh(a.real) * sin(a.imaginary)};
}

inline ts_complex cosh(ts_complex a) {
    return {cosh(a.real) * cos(a.imaginary), sinh(a.real) * sin(a.imaginary)};
}

inline ts_complex tanh(ts_complex a) {
    if (fabs(a.real) > 300)
        return {copysign(1.0, a.real), copysign(0.0, sin(2 * a.imaginary))};
    double t = tan(a.imaginary), s = sinh(a.real), secant2 = 1 + t * t;
    return ts_complex(secant2 * s * sqrt(1 + s * s), t) * (1 / (1 + secant2 * s * s));
}

inline ts_complex sin(ts_complex a) {
    return over_i(sinh(times_i(a)));
}

inline ts_complex cos(ts_complex a) {
    return cosh(times_i(a));
}

inline ts_complex tan(ts_complex a) {
    return over_i(tanh(times_i(a)));
}

inline ts_complex asin(ts_complex a) {
    ts_complex below = sqrt(ts_complex(1 - a.real, -a.imaginary)),
               above = sqrt(ts_complex(1 + a.real, a.imaginary));
    return {atan2(a.real, (below * above).real), asinh((conj(below) * above).imaginary)};
}

inline ts_complex acos(ts_complex a) {
    ts_complex below = sqrt(ts_complex(1 - a.real, -a.imaginary)),
               above = sqrt(ts_complex(1 + a.real, a.imaginary));
    return {2 * atan2(below.real, above.real), asinh((conj(above) * below).imaginary)};
}

inline ts_complex acosh(ts_complex a) {
    ts_complex below = sqrt(ts_complex(a.real - 1, a.imaginary)),
               above = sqrt(ts_complex(a.real + 1, a.imaginary));
    return {asinh((conj(below) * above).real), 2 * atan2(below.imaginary, above.real)};
}

inline ts_complex atanh(ts_complex a) {
    double x = fabs(a.real), y2 = a.imaginary * a.imaginary;
    return {copysign(log1p(4 * x / ((1 - x) * (1 - x) + y2)) / 4, a.real),
            atan2(2 * a.imaginary, (1 - x) * (1 + x) - y2) / 2};
}

inline ts_complex asinh(ts_complex a) {
    return over_i(asin(times_i(a)));
}

inline ts_complex atan(ts_complex a) {
    return over_i(atanh(times_i(a)));
}
