// The stages of a product of bytes of the type IN. Tensor cores and dp4a multiply int8 by int8, so
// a uint8 is first lowered by 128, and its zero point with it. The zero points come off last:
//
//   sum (a - za) (b - zb) = sum a b - zb * sum a - za * sum b + depth * za * zb
//
// CENTRE makes the int8 rows and their totals, by a warp for each. MULTIPLY stands in for cuBLAS
// when there are few rows, by a warp for each column. FINISH makes OUT from the sums.
#include "gpu/kernels/finish.cuh"

constexpr int LOWERED_BY = same<IN, uint8> ? 128 : 0;

typedef pack<int32, 4> chunk;

inline int32 dot(int32 a, int32 b, int32 total) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
    return total;
}

inline int32 across_warp(int32 own) {
    return across(TS_GPU_WARP - 1, own, [](int32 a, int32 b) { return a + b; });
}

#if defined(CENTRE)
// VECTOR tells whether the rows of the input are whole aligned chunks.
inline chunk centred(const ts_gpu_integers &p, const IN *row, int first) {
    chunk words = {};
    if (VECTOR) {
        words = *(const chunk *)(row + first);
        UNROLL for (int32 &word : words.items) word ^= LOWERED_BY * 0x01010101U;
        return words;
    }
    UNROLL for (int k = 0; k < sizeof words; k++) {
        if (first + k < p.depth)
            words.items[k / 4] |= (uint32)(uint8)(row[first + k] - LOWERED_BY) << k % 4 * 8;
    }
    return words;
}

KERNEL(ts_gpu_integers) {
    const int64 row = thread_index() / TS_GPU_WARP;
    if (row >= p.rows)
        return;
    int32 total = 0;
    for (int i = lane_index() * sizeof(chunk); i < p.padded_depth;
         i += TS_GPU_WARP * sizeof(chunk)) {
        const chunk words = centred(p, (const IN *)p.in + row * p.depth, i);
        UNROLL for (int32 word : words.items) total = dot(word, 0x01010101, total);
        *(chunk *)(p.centred + row * p.padded_depth + i) = words;
    }
    total = across_warp(total);
    if (lane_index() == 0)
        p.row_totals[row] = total;
}

#elif defined(MULTIPLY)
KERNEL(ts_gpu_integers) {
    const int64 column = thread_index() / TS_GPU_WARP, row = blockIdx.y;
    if (column >= p.columns)
        return;
    const chunk *in = (const chunk *)(p.centred + row * p.padded_depth);
    const chunk *weights = (const chunk *)(p.weights + column * p.padded_depth);
    int32 total = 0;
    for (int i = lane_index(); i < p.padded_depth / sizeof(chunk); i += TS_GPU_WARP) {
        const chunk a = in[i], b = weights[i];
        UNROLL for (int k = 0; k < 4; k++) total = dot(a.items[k], b.items[k], total);
    }
    total = across_warp(total);
    if (lane_index() == 0)
        p.sums[row * p.padded_columns + column] = total;
}

#else
// Without totals of rows, the sums have no zero points in them. Unsigned terms may wrap.
inline int32 sum_at(const ts_gpu_integers &p, int64 row, int column) {
    uint32 sum = p.sums[row * p.padded_columns + column];
    if (p.row_totals) {
        const int given = p.input_zero_at ? *(const IN *)p.input_zero_at : p.input_zero;
        const uint32 zero = given - LOWERED_BY, weight_zero = p.weight_zeros[column];
        sum += (p.depth * zero - p.row_totals[row]) * weight_zero - zero * p.column_totals[column];
    }
    if (p.integer_bias)
        sum += p.integer_bias[column * p.integer_bias_stride];
    return sum;
}

inline OUT result_at(const ts_gpu_integers &p, int64 row, int column) {
    const int32 sum = sum_at(p, row, column);
    if (same<OUT, int32>)
        return sum;
    float value = __fmul_rn(sum, p.factors[column * p.factor_stride]);
    value = finished<float>(value, p.finish, column * p.bias_stride, thread_index());
    if (same<OUT, float>)
        return value;
    return fminf(fmaxf(rintf(value) + p.zero, p.least), p.most);
}

// The host keeps a launch under 2^31 results.
KERNEL(ts_gpu_integers) {
    const uint32 item = thread_index();
    if (thread_index() < p.rows * p.columns)
        ((OUT *)p.out)[item] = result_at(p, item / p.columns, item % p.columns);
}
#endif
