// What every kernel starts from: a type for each dtype, conversions, indexing and shuffles. Nothing
// here needs a header of the toolkit, or depends on the architecture.
typedef signed char int8, int8_t;
typedef short int16, int16_t;
typedef int int32, int32_t;
typedef long long int64, int64_t;
typedef unsigned char uint8, uint8_t;
typedef unsigned short uint16, uint16_t;
typedef unsigned int uint32, uint32_t;
typedef unsigned long long uint64, uint64_t;
typedef float float32;
typedef double float64;

#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_PI 3.14159265358979323846
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_SQRT1_2 0.70710678118654752440

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define BOUNDS __launch_bounds__(TS_GPU_BLOCK)
#define KERNEL(arguments) \
    extern "C" __global__ void BOUNDS ENTRY(const __grid_constant__ arguments p)

#include "gpu/kernels/arguments.h"
#include "gpu/kernels/complex.cuh"
#include "tensor/core/narrow_codec.h"
#include "tensor/core/scalar.h"

struct float16 {
    uint16 bits;
};
struct bfloat16 {
    uint16 bits;
};
struct __align__(8) complex64 {
    float real, imaginary;
};
template <int FORMAT> struct narrow {
    static constexpr int format = FORMAT;
    uint8 bits;
};
typedef narrow<TS_NARROW_E4M3FN> float8_e4m3fn;
typedef narrow<TS_NARROW_E4M3FNUZ> float8_e4m3fnuz;
typedef narrow<TS_NARROW_E5M2> float8_e5m2;
typedef narrow<TS_NARROW_E5M2FNUZ> float8_e5m2fnuz;
typedef narrow<TS_NARROW_E8M0FNU> float8_e8m0fnu;
typedef narrow<TS_NARROW_E2M1FN> float4_e2m1fn;
typedef narrow<TS_NARROW_E2M3FN> float6_e2m3fn;
typedef narrow<TS_NARROW_E3M2FN> float6_e3m2fn;
// CUDA has taken the names int2, int4, uint2 and uint4.
typedef narrow<TS_NARROW_INT4> narrow_int4;
typedef narrow<TS_NARROW_UINT4> narrow_uint4;
typedef narrow<TS_NARROW_INT2> narrow_int2;
typedef narrow<TS_NARROW_UINT2> narrow_uint2;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class A> constexpr bool is_float = same<A, float> || same<A, double>;
template <class A> constexpr bool is_narrow = false;
template <int FORMAT> constexpr bool is_narrow<narrow<FORMAT>> = true;

template <class A> inline A highest() {
    if constexpr (is_float<A>)
        return INFINITY;
    else
        return (A)((A)-1 < 0 ? ~0ULL >> (65 - 8 * sizeof(A)) : ~0ULL);
}

template <class A> inline A lowest() {
    if constexpr (is_float<A>)
        return -INFINITY;
    else
        return (A)((A)-1 < 0 ? 1ULL << (8 * sizeof(A) - 1) : 0);
}

// A stored element as a value that can be computed with.
template <class A> inline A widen(A a) {
    return a;
}

inline float widen(float16 a) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(a.bits));
    return value;
}

inline float widen(bfloat16 a) {
    return __uint_as_float((uint32)a.bits << 16);
}

inline complex128 widen(complex64 a) {
    return {a.real, a.imaginary};
}

template <int FORMAT> inline double widen(narrow<FORMAT> a) {
    return narrow_decode(FORMAT, a.bits);
}

template <class A> using computed = decltype(widen(A()));

// A float32 that rounds to 16 bits as the value itself would: see ts_float_round_to_odd.
template <class A> inline float before_halving(A a) {
    if constexpr (same<A, float> || sizeof(A) < 4)
        return a;
    float inner = __double2float_rz((double)a);
    return __uint_as_float(__float_as_uint(inner) | (inner != (double)a));
}

// Out of range, this gives what the CPU's casts do.
template <class To, class A> inline To truncate(A a) {
    if constexpr (sizeof(To) < 4 || same<To, int32>)
        return (To)(a >= (A)-0x1p31 && a < (A)0x1p31 ? (int32)a : (int32)(1U << 31));
    if (same<To, uint64> && a >= (A)0x1p63 && a < (A)0x1p64)
        return (To)a;
    return (To)(a >= (A)-0x1p63 && a < (A)0x1p63 ? (int64)a : (int64)(1ULL << 63));
}

template <class To, class From> inline To convert(From from) {
    typedef computed<From> A;
    const A a = widen(from);
    if constexpr (same<To, From>) {
        return from;
    } else if constexpr (same<To, bool>) {
        return a != 0;
    } else if constexpr (same<To, complex128>) {
        return a;
    } else if constexpr (same<A, complex128> && same<To, complex64>) {
        return {(float)a.real, (float)a.imaginary};
    } else if constexpr (same<A, complex128>) {
        return convert<To>(a.real);
    } else if constexpr (same<To, complex64>) {
        return {(float)a, 0};
    } else if constexpr (same<To, float16>) {
        float16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(before_halving(a)));
        return half;
    } else if constexpr (same<To, bfloat16>) { // cvt needs sm_80 for it
        uint32 bits = __float_as_uint(before_halving(a));
        return {(uint16)((a != a ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    } else if constexpr (is_narrow<To>) {
        return {narrow_encode(To::format, (double)a)};
    } else if constexpr (is_float<A> && !is_float<To>) {
        return truncate<To>(a);
    } else {
        return (To)a;
    }
}

// Elements that are loaded and stored together, in accesses of up to 16 bytes.
template <class A, int COUNT>
struct __align__(sizeof(A) * COUNT < 16 ? sizeof(A) * COUNT : 16) pack {
    A items[COUNT];
};

inline int64 thread_index() {
    return (int64)blockIdx.x * TS_GPU_BLOCK + threadIdx.x;
}

// Gives the remainder, and leaves the quotient in `number`, which must be under 2^31.
inline uint32 split_off(uint32 &number, const ts_gpu_divisor &by) {
    const uint32 whole = number;
    number = (__umulhi(whole, by.magic) + whole) >> by.shift;
    return whole - number * by.value;
}

// The offsets of the first COUNT operands at a step of the nest.
template <int COUNT> inline void seek(const ts_gpu_nest &nest, int64 index, int64 *offsets) {
    const int last = (int)nest.rank - 1;
    UNROLL for (int k = 0; k < COUNT; k++) offsets[k] = 0;
    ROLLED for (int i = 0; i < last; i++) {
        const ts_gpu_axis &axis = nest.axes[i];
        int64 rest = nest.size <= 0x7fffffff
                         ? (__umulhi((uint32)index, axis.magic) + (uint32)index) >> axis.shift
                         : index / axis.length;
        UNROLL for (int k = 0; k < COUNT; k++) offsets[k] +=
            (index - rest * axis.length) * axis.strides[k];
        index = rest;
    }
    UNROLL for (int k = 0; k < COUNT; k++) offsets[k] += index * nest.axes[last].strides[k];
}

// The value that another lane of the warp holds. All 32 lanes must call it.
template <class A> inline A from_lane(A a, int lane) {
    uint32 words[(sizeof(A) + 3) / 4] = {};
    memcpy(words, &a, sizeof a);
    UNROLL for (uint32 &word : words) word = __shfl_sync(~0U, word, lane);
    memcpy(&a, words, sizeof a);
    return a;
}

inline int lane_index() {
    return threadIdx.x % TS_GPU_WARP;
}

// Joins the values of the threads whose numbers differ only in the bits of `team`, and gives the
// result to each. Every thread of the block must call it.
template <class A, class Join> inline A across(uint32 team, A a, Join join) {
    UNROLL for (int bit = 1; bit < TS_GPU_WARP; bit *= 2) {
        if (team & bit) {
            A other = from_lane(a, lane_index() ^ bit);
            a = threadIdx.x & bit ? join(other, a) : join(a, other);
        }
    }
    const uint32 warps = team & -TS_GPU_WARP, first = threadIdx.x & ~warps;
    if (!warps)
        return a;
    __shared__ A values[TS_GPU_BLOCK];
    values[threadIdx.x] = a;
    __syncthreads();
    a = values[first];
    ROLLED for (uint32 other = warps & -warps; other; other = (other - warps) & warps) a =
        join(a, values[first | other]);
    __syncthreads();
    return a;
}
