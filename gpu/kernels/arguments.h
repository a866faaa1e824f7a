// The one argument of each kernel, as both the host and the device see it. Strides are in elements.
#ifndef TS_GPU_ARGUMENTS_H
#define TS_GPU_ARGUMENTS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    TS_GPU_BLOCK = 256, // threads
    TS_GPU_WARP = 32,
    TS_GPU_AXES = 16,
    TS_GPU_OPERANDS = 4,
    TS_GPU_CHAIN_INPUTS = 24,
    TS_GPU_CHAIN_EACH = 4,   // elements of a chain that one thread computes
    TS_GPU_TILE = 32,        // the side of a square that is transposed
    TS_GPU_SORT_TILE = 1024, // elements that one block sorts
    TS_GPU_MERGED = 8,       // elements that one thread merges
    TS_GPU_QUERIES = 32,     // that one block attends for
    TS_GPU_VALUE_BYTES = 512 // of each value that it gathers
};

// Below 2^31, i / length is (umulhi(i, magic) + i) >> shift.
typedef struct {
    int64_t length;
    uint32_t magic, shift;
    int64_t strides[TS_GPU_OPERANDS];
} ts_gpu_axis;

// Nested loops over several operands, the innermost first. There is always one.
typedef struct {
    int64_t size, rank;
    ts_gpu_axis axes[TS_GPU_AXES];
} ts_gpu_nest;

// The innermost axis counts vectors. An input without data is the constant in `numbers`.
typedef struct {
    void *data[TS_GPU_OPERANDS];
    uint64_t numbers[TS_GPU_OPERANDS][2];
    int64_t size;
    ts_gpu_nest nest;
} ts_gpu_map;

// Writes out[row * out_stride + column] from in[column * in_stride + row], for each place in
// `nest`.
typedef struct {
    void *out;
    const void *in;
    int64_t rows, columns, out_stride, in_stride;
    ts_gpu_nest nest;
} ts_gpu_transpose;

// `team` threads work on each result: the low bits of a thread's number say which of them it is,
// or with `by_columns` the high bits. The blocks of the grid's second axis split each result again.
typedef struct {
    void *out, *partials;
    const void *in;
    int32_t team_bits, by_columns;
    int64_t length; // of what is reduced, in elements; its nest counts vectors
    double divisor;
    ts_gpu_nest kept, reduced;
} ts_gpu_reduce;

// For each input, a literal's bits or a tensor's address.
typedef struct {
    void *out;
    int64_t size;
    uint64_t numbers[TS_GPU_CHAIN_INPUTS][2];
    ts_gpu_nest nests[2];
} ts_gpu_chain;

typedef struct {
    ts_gpu_reduce reduce;
    ts_gpu_chain chain;
} ts_gpu_reduce_chained;

// Each lane of (outer, length, inner) is cut into parts. Without `out`, only their totals are made.
typedef struct {
    void *out, *totals;
    const void *in;
    int64_t outer, length, inner, parts, part_length;
} ts_gpu_scan;

typedef struct {
    void *out;
    int64_t size;
    uint64_t start, step; // the bits of two integers or two doubles
} ts_gpu_ramp;

typedef struct {
    void *out;
    int64_t size;
    uint64_t seed, counter, low, range;
} ts_gpu_random;

typedef enum { TS_GPU_GATHER, TS_GPU_CLEAR, TS_GPU_CLAIM, TS_GPU_SCATTER } ts_gpu_pass;

// The operands of the nest are `plain`, `base` and `positions`. Where positions may repeat,
// `owners` has a word for each element of the base, which says who writes it.
typedef struct {
    void *plain, *base;
    const int64_t *positions;
    uint64_t *owners;
    int64_t length, stride, pass;
    ts_gpu_nest nest;
} ts_gpu_gather;

// `ranks` is the running count of the mask.
typedef struct {
    int64_t *out;
    const uint8_t *mask;
    const int64_t *ranks;
    int64_t size;
} ts_gpu_nonzero;

// Rows of keys and their positions are sorted in runs, which are then merged.
typedef struct {
    const void *in;
    void *out, *keys, *merged_keys;
    uint32_t *positions, *merged_positions;
    int64_t rows, length, run, kept;
    int32_t descending, gives_positions;
} ts_gpu_sort;

typedef struct {
    int64_t *out;
    const void *sorted, *values;
    int64_t length, size, right;
} ts_gpu_search;

// The nest's operands are `a` and `b`, over the leading axes.
typedef struct {
    void *out;
    const void *a, *b;
    int64_t m, n, k, a_row, a_column, b_row, b_column;
    ts_gpu_nest nest;
} ts_gpu_matmul;

typedef struct {
    int32_t length, places, size, stride, dilation, before, after, unused;
} ts_gpu_window_axis;

// Tensors are channels last, with three spatial axes. `size` counts threads, from pixel `first` on.
typedef struct {
    void *out;
    const void *in, *weights, *bias;
    int64_t size, first;
    int32_t channels, filters, groups, count_padding, accumulate, relu;
    ts_gpu_window_axis axes[3];
} ts_gpu_window;

typedef struct {
    void *out;
    const void *in, *weight, *bias;
    int64_t rows, width;
    double epsilon;
} ts_gpu_normalize;

// (outer, from, inner) becomes (outer, to, inner), by two (taps, to) tables.
typedef struct {
    void *out;
    const void *in, *weights;
    const int64_t *positions;
    int64_t size, from, to, inner, taps;
} ts_gpu_resample;

// The nest's operands are the query, the key, the value and the mask, over the leading axes.
typedef struct {
    void *out;
    const void *data[TS_GPU_OPERANDS];
    int64_t rows[TS_GPU_OPERANDS], columns[TS_GPU_OPERANDS]; // the strides of the last two axes
    int64_t queries, keys, depth, width, causal;
    int64_t blind_gives_zeros, nan_gives_zeros;
    double scale;
    ts_gpu_nest nest;
} ts_gpu_attention;

#endif
