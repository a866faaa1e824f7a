// Attention over halves on the tensor cores, with the running softmax of attention.cu. Heads have
// at most 16 * STEPS elements, in aligned chunks.
//
// A warp keeps 16 queries in registers, and the block brings KEYS keys and values at a time into
// shared memory. The scores come out of the first product in just the lanes from which the second
// takes its left operand, so they never leave the registers.
#include "gpu/kernels/attention.cuh"
#include "gpu/kernels/mma.cuh"

constexpr int KEYS = 64, DEPTH = 16 * STEPS;

typedef ELEMENT tile[KEYS][DEPTH + ROW_PADDING];

inline const ELEMENT *row_of(const ts_gpu_attention &p, const int64 *at, int operand, int64 row) {
    return (const ELEMENT *)p.data[operand] + at[operand] + row * p.rows[operand];
}

// With zeros past its edges.
inline void stage(tile &rows, const ts_gpu_attention &p, const int64 *at, int operand,
                  int64 first) {
    for (int i = threadIdx.x; i < KEYS * DEPTH / 8; i += TS_GPU_BLOCK) {
        const int row = i / (DEPTH / 8), column = i % (DEPTH / 8) * 8;
        chunk given = {};
        if (first + row < p.keys && column < p.depth)
            given = *(const chunk *)(row_of(p, at, operand, first + row) + column);
        *(chunk *)&rows[row][column] = given;
    }
}

inline uint32 as_halves(float first, float second) {
    return convert<ELEMENT>(first).bits | (uint32)convert<ELEMENT>(second).bits << 16;
}

// A lane has two queries, which it shares with three other lanes.
struct running {
    uint32 queries[STEPS][4];
    float most[2], totals[2], sums[2 * STEPS][4];

    void start(const ts_gpu_attention &p, const int64 *at, int64 query) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            UNROLL for (int i = 0; i < 4; i++) {
                const int64 row = query + i % 2 * 8;
                const int column = 16 * step + i / 2 * 8 + lane_index() % 4 * 2;
                if (row < p.queries && column < p.depth)
                    queries[step][i] = *(const uint32 *)(row_of(p, at, QUERY, row) + column);
            }
        }
        most[0] = -INFINITY;
        most[1] = -INFINITY;
    }

    void score(float (&scores)[KEYS / 8][4], const tile &keys) const {
        UNROLL for (int step = 0; step < STEPS; step++) {
            UNROLL for (int j = 0; j < KEYS / 8; j += 2) {
                uint32 b[4];
                load_right(b, keys, 8 * j, 16 * step);
                multiply_add(scores[j], queries[step], b);
                multiply_add(scores[j + 1], queries[step], b + 2);
            }
        }
    }

    // Turns the scores of one of the two queries into weights.
    void weigh(float (&scores)[KEYS / 8][4], int own) {
        float next = most[own];
        UNROLL for (auto &four : scores) {
            UNROLL for (int k = 0; k < 2; k++) next = fmaxf(next, four[2 * own + k]);
        }
        next = across(3, next, [](float a, float b) { return fmaxf(a, b); });
        const float base = next == -INFINITY ? 0 : next, shrink = __expf(most[own] - base);
        most[own] = next;
        totals[own] *= shrink;
        UNROLL for (int k = 2 * own; k < 2 * own + 2; k++) {
            UNROLL for (auto &four : sums) four[k] *= shrink;
            UNROLL for (auto &four : scores) {
                four[k] = __expf(four[k] - base);
                totals[own] += four[k];
            }
        }
    }

    void mix(const float (&weights)[KEYS / 8][4], const tile &values) {
        UNROLL for (int j = 0; j < KEYS / 8; j += 2) {
            uint32 a[4], b[4];
            UNROLL for (int i = 0; i < 4; i++) {
                a[i] = as_halves(weights[j + i / 2][i % 2 * 2], weights[j + i / 2][i % 2 * 2 + 1]);
            }
            UNROLL for (int step = 0; step < STEPS; step++) {
                load_right_as_it_is(b, values, 8 * j, 16 * step);
                multiply_add(sums[2 * step], a, b);
                multiply_add(sums[2 * step + 1], a, b + 2);
            }
        }
    }
};

KERNEL(ts_gpu_attention) {
    __shared__ __align__(16) tile keys, values;
    const uint32 tiles = (p.queries + TS_GPU_MMA_ROWS - 1) / TS_GPU_MMA_ROWS;
    const uint32 batch = blockIdx.x / tiles;
    const int64 first_query = (int64)(blockIdx.x % tiles) * TS_GPU_MMA_ROWS;
    const int64 warps_query = first_query + threadIdx.x / TS_GPU_WARP * 16;
    const int64 query = warps_query + lane_index() / 4;
    const int64 warps_end = warps_query < p.queries ? end_of_keys(p, warps_query + 16) : 0;
    const int within = lane_index() % 4 * 2;
    int64 at[TS_GPU_OPERANDS];
    seek<TS_GPU_OPERANDS>(p.nest, batch, at);
    running r = {};
    r.start(p, at, query);
    ROLLED for (int64 first = 0; first < end_of_keys(p, first_query + TS_GPU_MMA_ROWS);
                first += KEYS) {
        __syncthreads();
        stage(keys, p, at, KEY, first);
        stage(values, p, at, VALUE, first);
        __syncthreads();
        if (first >= warps_end)
            continue;
        float scores[KEYS / 8][4] = {};
        r.score(scores, keys);
        const bool sees_all = !p.data[MASKED] && first + KEYS <= end_of_keys(p, warps_query + 1);
        UNROLL for (int j = 0; j < KEYS / 8; j++) {
            UNROLL for (int i = 0; i < 4; i++) {
                scores[j][i] *= (float)p.scale;
                if (!sees_all)
                    scores[j][i] = masked(p, at, scores[j][i], query + i / 2 * 8,
                                          first + 8 * j + within + i % 2);
            }
        }
        r.weigh(scores, 0);
        r.weigh(scores, 1);
        r.mix(scores, values);
    }
    UNROLL for (int own = 0; own < 2; own++) {
        const float total = across(3, r.totals[own], [](float a, float b) { return a + b; });
        ELEMENT *out = (ELEMENT *)p.out + (batch * p.queries + query + 8 * own) * p.depth;
        UNROLL for (int j = 0; j < 2 * STEPS; j++) {
            const float *sums = r.sums[j] + 2 * own;
            if (query + 8 * own < p.queries && 8 * j < p.depth)
                *(pair *)(out + 8 * j + within) = {mixed(p, sums[0], total),
                                                   mixed(p, sums[1], total)};
        }
    }
}
