// Attention over ELEMENTs that never stores the scores. A block holds a tile of queries and goes
// through the keys, 32 at a time, with a running softmax: whenever a larger score turns up, what
// has been summed so far is scaled down. A lane scores one key, and then sums some columns of the
// values.
#include "gpu/kernels/attention.cuh"

constexpr int KEYS = TS_GPU_WARP,
              OWN = TS_GPU_QUERIES / (TS_GPU_BLOCK / TS_GPU_WARP); // queries of a warp
constexpr int DEPTH = 256 / sizeof(T), WIDTH = TS_GPU_VALUE_BYTES / sizeof(T),
              COLUMNS = WIDTH / TS_GPU_WARP;

// Copies a tile of an operand, with zeros past its edges.
template <int ROWS, int USED, int ALL>
inline void stage(T (&tile)[ROWS][ALL], const ts_gpu_attention &p, int operand, const int64 *at,
                  int64 row, int64 rows, int64 column, int64 columns) {
    const ELEMENT *data = (const ELEMENT *)p.data[operand] + at[operand];
    ROLLED for (int i = threadIdx.x; i < ROWS * USED; i += TS_GPU_BLOCK) {
        const int64 y = row + i / USED, x = column + i % USED;
        tile[i / USED][i % USED] =
            y < rows && x < columns ? widen(data[y * p.rows[operand] + x * p.columns[operand]]) : 0;
    }
}

// The products of this lane's key with the warp's queries.
inline void score(const ts_gpu_attention &p, const int64 *at, int64 first_query, int64 first_key,
                  T *scores) {
    __shared__ T queries[TS_GPU_QUERIES][DEPTH], keys[KEYS][DEPTH + 1];
    UNROLL for (int q = 0; q < OWN; q++) scores[q] = 0;
    ROLLED for (int64 first = 0; first < p.depth; first += DEPTH) {
        __syncthreads();
        if (first_key == 0 || p.depth > DEPTH)
            stage<TS_GPU_QUERIES, DEPTH>(queries, p, QUERY, at, first_query, p.queries, first,
                                         p.depth);
        stage<KEYS, DEPTH>(keys, p, KEY, at, first_key, p.keys, first, p.depth);
        __syncthreads();
        for (int d = 0, count = min((int64)DEPTH, p.depth - first); d < count; d++) {
            UNROLL for (int q = 0; q < OWN; q++) scores[q] +=
                queries[threadIdx.x / TS_GPU_WARP * OWN + q][d] * keys[lane_index()][d];
        }
    }
}

struct running {
    T most, total, sums[COLUMNS]; // `total` is this lane's share

    // Takes in a score from each lane, and gives this lane's weight.
    T weigh(T score) {
        const T next =
            across(TS_GPU_WARP - 1, LARGER(score, most), [](T a, T b) { return LARGER(a, b); });
        const T base = next == -INFINITY ? 0 : next, shrink = exp(most - base),
                weight = exp(score - base);
        UNROLL for (T &sum : sums) sum *= shrink;
        most = next, total = total * shrink + weight;
        return weight;
    }
};

KERNEL(ts_gpu_attention) {
    __shared__ T values[KEYS][WIDTH];
    const uint32 tiles = (p.queries + TS_GPU_QUERIES - 1) / TS_GPU_QUERIES,
                 batch = blockIdx.x / tiles;
    const int64 first_query = (int64)(blockIdx.x % tiles) * TS_GPU_QUERIES,
                own = first_query + threadIdx.x / TS_GPU_WARP * OWN;
    const int64 first_column = (int64)blockIdx.y * WIDTH,
                end = end_of_keys(p, first_query + TS_GPU_QUERIES);
    int64 at[TS_GPU_OPERANDS];
    seek<TS_GPU_OPERANDS>(p.nest, batch, at);
    running rows[OWN];
    UNROLL for (running &row : rows) row = {-INFINITY};
    ROLLED for (int64 first_key = 0; first_key < end; first_key += KEYS) {
        T weights[OWN];
        score(p, at, first_query, first_key, weights);
        UNROLL for (int q = 0; q < OWN; q++) weights[q] = rows[q].weigh(
            masked(p, at, weights[q] * (T)p.scale, own + q, first_key + lane_index()));
        __syncthreads();
        stage<KEYS, WIDTH>(values, p, VALUE, at, first_key, p.keys, first_column, p.width);
        __syncthreads();
        for (int key = 0, count = min((int64)KEYS, end - first_key); key < count; key++) {
            UNROLL for (int q = 0; q < OWN; q++) {
                const T weight = from_lane(weights[q], key);
                UNROLL for (int c = 0; c < COLUMNS; c++) rows[q].sums[c] +=
                    weight * values[key][c * TS_GPU_WARP + lane_index()];
            }
        }
    }
    UNROLL for (int q = 0; q < OWN; q++) {
        const T total = across(TS_GPU_WARP - 1, rows[q].total, [](T a, T b) { return a + b; });
        UNROLL for (int c = 0; c < COLUMNS; c++) {
            const int64 column = first_column + c * TS_GPU_WARP + lane_index();
            if (own + q < p.queries && column < p.width)
                ((ELEMENT *)p.out)[(batch * p.queries + own + q) * p.width + column] =
                    mixed(p, rows[q].sums[c], total);
        }
    }
}
