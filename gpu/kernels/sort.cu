// A stable merge sort of keys and positions, in three stages: RUNS, sorted by a bitonic network in
// shared memory; MERGE, which joins pairs of runs; and RESULT.
#include "gpu/kernels/key.cuh"

#if defined(RUNS)
constexpr int TILE = TS_GPU_SORT_TILE;

inline void compare(KEY *keys, uint32 *positions, int low, int high) {
    const KEY a = keys[low], b = keys[high];
    const uint32 i = positions[low], j = positions[high];
    if (a > b || (a == b && i > j))
        keys[low] = b, keys[high] = a, positions[low] = j, positions[high] = i;
}

// Sorts each `run` slots. A merge starts by comparing mirrored halves, so all go upward.
inline void sort_runs(KEY *keys, uint32 *positions, int run) {
    ROLLED for (int size = 2; size <= run; size *= 2) {
        ROLLED for (int distance = size / 2; distance > 0; distance /= 2) {
            __syncthreads();
            UNROLL for (int first = 0; first < TILE / 2; first += TS_GPU_BLOCK) {
                const int pair = first + threadIdx.x, low = 2 * pair - (pair & (distance - 1));
                compare(keys, positions, low, low ^ (distance == size / 2 ? size - 1 : distance));
            }
        }
    }
    __syncthreads();
}

// Rows are padded to whole runs, and a tile holds one run or several.
KERNEL(ts_gpu_sort) {
    __shared__ KEY keys[TILE];
    __shared__ uint32 positions[TILE];
    const int64 padded = (p.length + p.run - 1) & -p.run;
    int64 places[TILE / TS_GPU_BLOCK];
    UNROLL for (int i = 0; i < TILE / TS_GPU_BLOCK; i++) {
        const int slot = i * TS_GPU_BLOCK + threadIdx.x;
        const int64 index = (int64)blockIdx.x * TILE + slot, row = index / padded,
                    at = index % padded;
        places[i] = row < p.rows && at < p.length ? row * p.length + at : -1;
        keys[slot] =
            places[i] < 0 ? ~(KEY)0 : key_of(((const IN *)p.in)[places[i]]) ^ -(KEY)p.descending;
        positions[slot] = at;
    }
    sort_runs(keys, positions, p.run);
    UNROLL for (int i = 0; i < TILE / TS_GPU_BLOCK; i++) {
        if (places[i] >= 0) {
            ((KEY *)p.keys)[places[i]] = keys[i * TS_GPU_BLOCK + threadIdx.x];
            p.positions[places[i]] = positions[i * TS_GPU_BLOCK + threadIdx.x];
        }
    }
}

#elif defined(MERGE)
// A thread finds, by bisection, how many of the results before its own come from the left run.
KERNEL(ts_gpu_sort) {
    const int64 shares = (p.length + TS_GPU_MERGED - 1) / TS_GPU_MERGED;
    const int64 row = thread_index() / shares, first = thread_index() % shares * TS_GPU_MERGED;
    if (row >= p.rows)
        return;
    const KEY *keys = (const KEY *)p.keys + row * p.length;
    const int64 start = first & -(2 * p.run), middle = min(start + p.run, p.length),
                end = min(middle + p.run, p.length);
    int64 left = max(start, first - (end - middle));
    ROLLED for (int64 past = min(middle, first); left < past;) {
        const int64 probe = (left + past) / 2;
        if (keys[probe] <= keys[middle + first - probe - 1])
            left = probe + 1;
        else
            past = probe;
    }
    ROLLED for (int64 at = first, right = middle + first - left;
                at < min(first + TS_GPU_MERGED, end); at++) {
        const int64 from =
            right == end || (left < middle && keys[left] <= keys[right]) ? left++ : right++;
        ((KEY *)p.merged_keys)[row * p.length + at] = keys[from];
        p.merged_positions[row * p.length + at] = p.positions[row * p.length + from];
    }
}

#else
KERNEL(ts_gpu_sort) {
    const int64 item = thread_index(), row = item / p.kept;
    if (row >= p.rows)
        return;
    const uint32 position = p.positions[row * p.length + item % p.kept];
    if (p.gives_positions)
        ((int64 *)p.out)[item] = position;
    else
        ((KEY *)p.out)[item] = ((const KEY *)p.in)[row * p.length + position];
}
#endif
