// Elementwise operations and copies: OUT = RESULT(EXPRESSION) of ARITY inputs IN0, IN1 and IN2,
// which are cast to LOOP. A thread takes VECTOR neighbouring elements.
#include "gpu/kernels/finish.cuh"

typedef computed<LOOP> T;

// Steps as a byte, by a zero point and two limits. A NaN gives the lower one.
inline float as_byte(float steps, const float *form) {
    return fminf(fmaxf(rintf(steps) + form[0], form[1]), form[2]);
}

template <class A>
inline pack<A, VECTOR> fetch(const ts_gpu_map &p, int operand, int64 offset, int count) {
    const A *data = (const A *)p.data[operand] + offset;
    if (VECTOR > 1 && count == VECTOR && p.nest.axes[0].strides[operand] != 0)
        return *(const pack<A, VECTOR> *)data;
    A first;
    if (p.data[operand])
        first = *data;
    else
        memcpy(&first, p.numbers[operand], sizeof first);
    pack<A, VECTOR> values;
    UNROLL for (int i = 0; i < VECTOR; i++) values.items[i] =
        i > 0 && i < count && p.nest.axes[0].strides[operand] != 0 ? data[i] : first;
    return values;
}

template <class A> inline T operand(A stored) {
    return widen(convert<LOOP>(stored));
}

inline OUT apply(const ts_gpu_map &p, IN0 first, IN1 second, IN2 third) {
#ifdef EXPRESSION
    const T a = operand(first), b = operand(second), c = operand(third);
    return convert<OUT>(convert<RESULT>((computed<RESULT>)EXPRESSION));
#else
    return convert<OUT>(first);
#endif
}

KERNEL(ts_gpu_map) {
    const int64 item = thread_index();
    if (item >= p.nest.size)
        return;
    int64 at[TS_GPU_OPERANDS];
    seek<ARITY + 1>(p.nest, item, at);
    const int count = (int)min((int64)VECTOR, p.size - item * VECTOR);
    const pack<IN0, VECTOR> a = fetch<IN0>(p, 1, at[1], count);
    const pack<IN1, VECTOR> b = ARITY > 1 ? fetch<IN1>(p, 2, at[2], count) : pack<IN1, VECTOR>();
    const pack<IN2, VECTOR> c = ARITY > 2 ? fetch<IN2>(p, 3, at[3], count) : pack<IN2, VECTOR>();
    pack<OUT, VECTOR> results;
    UNROLL for (int i = 0; i < VECTOR; i++) results.items[i] =
        apply(p, a.items[i], b.items[i], c.items[i]);
    OUT *out = (OUT *)p.data[0] + at[0];
    if (count == VECTOR) {
        *(pack<OUT, VECTOR> *)out = results;
        return;
    }
    UNROLL for (int i = 0; i < VECTOR - 1; i++) if (i < count) out[i] = results.items[i];
}
