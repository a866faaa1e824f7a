// The inner loops. simd/ is compiled once for each instruction set, into modules that all export
// this table; the best one that the processor can run is loaded at first use.
#ifndef TS_CPU_LOOPS_H
#define TS_CPU_LOOPS_H

#include "tensor/cpu/layers.h"
#include "tensor/ops/map.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/random.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/sort.h"
#include "tensor/ops/tally.h"

// The most elements that are buffered at once: few enough to stay in the first-level cache.
enum { TS_PATCH = 2048 };

typedef struct {
    _Alignas(64) char bytes[TS_PATCH * 16];
} ts_patch_buffer;

// Rows of elements in memory. Both strides are in bytes.
typedef struct {
    char *data;
    int64_t row_stride, stride;
    ts_dtype dtype;
} ts_plane;

// Arrays are contiguous, and strides are in elements, unless a ts_plane says otherwise.
typedef void (*ts_map_loop)(int64_t n, void *out, const void *const *in);
typedef void (*ts_cast_loop)(int64_t n, void *out, const void *in);

// `totals` are in the reduction's accumulator type.
typedef struct {
    void (*start)(int64_t n, void *totals);
    void (*rows)(int64_t rows, int64_t width, const void *in, int64_t stride, void *totals);
    void (*columns)(int64_t rows, int64_t width, const void *in, int64_t stride, void *totals);
    void (*merge)(int64_t n, void *totals, const void *others);
    void (*scan)(int64_t n, void *total, void *values); // in place, on accumulators
} ts_fold_loops;

typedef struct {
    int64_t (*row)(int64_t n, const void *in);
    // `width` is at most TS_PATCH.
    void (*columns)(int64_t rows, int64_t width, const void *in, int64_t stride, int64_t *out);
} ts_extreme_loops;

typedef struct {
    ts_fold_loops folds[TS_REDUCTION_COUNT];
    ts_extreme_loops smallest, largest;
} ts_reduce_loops;

// c (m, n) = a (m, k) times b (k, n). The elements of a row of c are adjacent.
typedef struct {
    int64_t m, n, k;
    const char *a, *b;
    char *c;
    int64_t a_row, a_column, b_row, b_column, c_row;
    bool few_rows; // of the whole product, of which this may be a block
} ts_gemm;

typedef struct {
    ts_status (*run)(const ts_gemm *block);
    int64_t tile_rows, block_columns; // a block should be a multiple of one, and at most the other
    int64_t most_steps; // of the inner axis that are summed at a time, when b is packed
} ts_gemm_loops;

// One row, of elements of 4 or 8 bytes that are not complex or strings.
typedef struct {
    ts_sort_parameters how;
    ts_dtype dtype;
    int64_t n, k;
    const void *in;
    void *out;
} ts_sort_row;

typedef struct {
    ts_normalize_parameters how;
    int64_t rows, width;
    const void *in, *weight, *bias;
    void *out;
} ts_normalize_rows;

typedef struct {
    const char *name;
    const ts_map_loop *const *map;        // [native dtype][op]
    const ts_cast_loop *const *cast;      // [from][to], up to bfloat16; NULL where there is none
    const ts_reduce_loops *const *reduce; // [native dtype]
    const ts_gemm_loops *const *gemm;     // [dtype]
    void (*move)(const ts_plane *to, const ts_plane *from, int64_t rows, int64_t width);
    ts_status (*sort)(const ts_sort_row *row);
    void (*normalize)(ts_dtype dtype, const ts_normalize_rows *rows);
    // Elements [first, first + TS_PATCH) at most, where `first` is a multiple of TS_PATCH.
    void (*random)(const ts_random_parameters *p, ts_dtype dtype, int64_t first, int64_t n,
                   void *out);
    ts_layer_loops layers;
    // Adds each value to its own column of a tally's three planes. `step` is that of the weights: 0
    // or 1.
    void (*tally)(const ts_tally_rule *rule, int64_t n, const double *values, const double *weights,
                  int64_t step, double *const *planes);
} ts_loops;

// TSHELL_ISA=base|avx2|avx512 caps the choice. NULL when no module can be loaded.
const ts_loops *ts_cpu_loops(void);

#endif
