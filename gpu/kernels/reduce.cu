// Reductions, and with POSITION set, argmax and argmin. Where blocks split a result, they leave
// partial results, and a second launch with FINISH set joins those.
#include "gpu/kernels/fold.cuh"

#if POSITION
struct partial {
    T value;
    int64 at;
};

inline partial nothing() {
    return {identity(), highest<int64>()};
}

inline partial single(IN element, int64 at) {
    return {term(element), at};
}

// The first NaN wins, and otherwise the first of equals.
inline partial join(partial a, partial b) {
    const T best = merge(a.value, b.value);
    const bool a_is_best = a.value == best || a.value != a.value,
               b_is_best = b.value == best || b.value != b.value;
    return a_is_best && (!b_is_best || a.at < b.at) ? a : b;
}

inline OUT finish(partial a, double) {
    return a.at;
}
#else
typedef T partial;

inline partial nothing() {
    return identity();
}

inline partial single(IN element, int64) {
    return term(element);
}

inline partial join(partial a, partial b) {
    return merge(a, b);
}

template <class A> inline OUT finish(A total, double divisor) {
    if constexpr (same<A, double>)
        total /= divisor;
    if constexpr (same<A, complex128>)
        total = {total.real / divisor, total.imaginary / divisor};
    return convert<OUT>(total);
}
#endif

// After the source of a chain, that computes the elements.
#ifdef STEP
struct arguments : ts_gpu_reduce {
    ts_gpu_chain inputs;
};

template <int COUNT> inline pack<IN, COUNT> load(const arguments &p, int64 offset) {
    return {{chain(p.inputs, offset)}};
}

constexpr int LOADS = 2;
#else
typedef ts_gpu_reduce arguments;

template <int COUNT> inline pack<IN, COUNT> load(const arguments &p, int64 offset) {
    return *(const pack<IN, COUNT> *)((const IN *)p.in + offset);
}

constexpr int LOADS = VECTOR > 1 ? 4 : 8;
#endif

// Several loads are in flight before any is used, which hides the latency of memory.
inline partial fold_elements(const arguments &p, int64 first, int64 step, int64 stride) {
    const int64 whole = p.length / VECTOR, apart = stride * p.reduced.axes[0].strides[0];
    partial total = nothing();
    ROLLED for (; p.reduced.rank == 1 && step + (LOADS - 1) * stride < whole;
                step += LOADS * stride) {
        pack<IN, VECTOR> loaded[LOADS];
        UNROLL for (int j = 0; j < LOADS; j++) loaded[j] =
            load<VECTOR>(p, first + step * p.reduced.axes[0].strides[0] + j * apart);
        UNROLL for (int j = 0; j < LOADS; j++) {
            UNROLL for (int i = 0; i < VECTOR; i++) total =
                join(total, single(loaded[j].items[i], (step + j * stride) * VECTOR + i));
        }
    }
    ROLLED for (; step < whole; step += stride) {
        int64 offset;
        seek<1>(p.reduced, step, &offset);
        const pack<IN, VECTOR> loaded = load<VECTOR>(p, first + offset);
        UNROLL for (int i = 0; i < VECTOR; i++) total =
            join(total, single(loaded.items[i], step * VECTOR + i));
    }
    ROLLED for (int64 at = step * VECTOR; VECTOR > 1 && at < p.length; at++) total =
        join(total, single(load<1>(p, first + at).items[0], at));
    return total;
}

inline partial fold_partials(const partial *partials, int64 count, int64 step, int64 stride) {
    partial total = nothing();
    ROLLED for (; step < count; step += stride) total = join(total, partials[step]);
    return total;
}

KERNEL(arguments) {
    const uint32 members = 1U << p.team_bits, teams = TS_GPU_BLOCK >> p.team_bits;
    const uint32 member = p.by_columns ? threadIdx.x / teams : threadIdx.x % members;
    const int64 result =
        (int64)blockIdx.x * teams + (p.by_columns ? threadIdx.x % teams : threadIdx.x / members);
    const bool exists = result < p.kept.size;
    int64 at[2];
    seek<2>(p.kept, exists ? result : 0, at);
    partial total = nothing(), *partials = (partial *)p.partials;
    if (exists && FINISH)
        total = fold_partials(partials + result * p.length, p.length, member, members);
    else if (exists)
        total = fold_elements(p, at[0], blockIdx.y * members + member, gridDim.y * members);
    total = across((members - 1) * (p.by_columns ? teams : 1), total,
                   [](partial a, partial b) { return join(a, b); });
    if (exists && member == 0 && gridDim.y > 1)
        partials[result * gridDim.y + blockIdx.y] = total;
    else if (exists && member == 0)
        ((OUT *)p.out)[at[1]] = finish(total, p.divisor);
}
