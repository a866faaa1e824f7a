// The inner loops of integer layers. There is a module of them for each kind of instruction that
// multiplies bytes, and the module decides how weights are laid out.
//
// A product and a convolution are the same work here. Each result row has a window of input bytes,
// which is read where it lies: in steps of four bytes, at a list of offsets from the row's start.
// The weights of a few columns form a panel, with four bytes for each column and step. The loops
// make the int32 sums of a block of rows by a strip of columns, which stay in the nearest cache
// until they are finished into floats or bytes.
#ifndef TS_INTEGER_KERNELS_H
#define TS_INTEGER_KERNELS_H

#include "tensor/cpu/sweep.h"
#include "tensor/ops/integer.h"

enum {
    TS_STEP_BYTES = 4,
    TS_BLOCK_ROWS = 60,
    TS_WIDEST_STRIP = 64,
    TS_SIGN_BIT = 0x80, // flipping it turns an int8 into a uint8 that is 128 higher, and back
};

// Weights of one vector of columns that AVX2 could not take in one go: see simd/split.c.
typedef struct {
    int32_t step;
    int8_t weights[32];
} ts_extra_step;

typedef struct {
    int8_t *weights; // (steps, columns, 4), with the columns padded to whole vectors
    bool adds_two_steps;
    int extra_count,
        first_extra_count; // of both vectors, and of the first, whose extras come first
    ts_extra_step *extras; // from the heap
} ts_integer_panel;

// A block of rows by at most a strip of columns.
typedef struct {
    const uint8_t *const *rows;
    int64_t count, width;
    const int64_t *offsets;
    int64_t steps; // an even number
    int32_t *sums; // (count, strip)
} ts_integer_block;

// For one block. The arrays by column have a whole strip, and there is a total for each row.
//   sum = sum + starts[column] - zeros[column] * totals[row]
typedef struct {
    ts_integer_result gives;
    const int32_t *starts, *zeros, *totals; // the last two may be NULL
    const float *factors, *biases;
    ts_byte_form bytes;
    char *out;
    int64_t out_row; // in bytes
} ts_integer_ending;

// Rows of bytes, `stride` apart.
typedef struct {
    uint8_t *data;
    int64_t stride;
    ts_dtype dtype;
} ts_byte_rows;

typedef struct {
    int64_t lanes, panel, strip, tile_rows;
    ts_dtype input; // which kind of byte the rows must hold

    // Completes a panel whose weights have been laid out. May be NULL.
    ts_status (*prepare_panel)(ts_integer_panel *panel, int64_t steps, int64_t width);
    void (*multiply)(const ts_integer_block *block, const ts_integer_panel *panels);

    // Here a step is a cell of the window, and a column is a channel. The weights of a strip are
    // (steps, strip) numbers, in the module's order. It may read a whole strip of each cell.
    int64_t (*depthwise_place)(int64_t step, int64_t column, int64_t steps);
    void (*depthwise)(const ts_integer_block *block, const int16_t *weights);

    void (*finish)(const ts_integer_block *block, const ts_integer_ending *ending);

    void (*quantize)(uint8_t *out, const float *in, int64_t count, float scale, ts_byte_form form);
    void (*dequantize)(float *out, ts_byte_rows in, int64_t count, float scale, int32_t zero);
    void (*widen_range)(const float *in, int64_t count, float range[2]);
    void (*flip_signs)(uint8_t *out, const uint8_t *in, int64_t count);
    // Without b.data, it only rescales `a`. The result may overwrite an operand.
    void (*combine)(ts_byte_rows out, ts_byte_rows a, ts_byte_rows b, int64_t rows, int64_t width,
                    const ts_combination *how);
    // Max pooling of a run of windows. A pixel has in.stride channels, and at least 16.
    void (*largest)(uint8_t *out, ts_byte_rows in, const ts_sweep *sweep, const ts_run *run);
} ts_integer_kernels;

// The best that the processor has, under the cap of TSHELL_ISA. NULL if none can be loaded.
const ts_integer_kernels *ts_cpu_integer_kernels(void);

#endif
