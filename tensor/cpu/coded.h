// Block-quantised weights, as the CPU lays them out, and the loops that multiply by them.
//
// A weight is (code - middle) * scale + offset. The code is unsigned and has 2 to 8 bits, and the
// middle is half its range. A block of a column's codes shares a scale and an offset.
//
// A vector's lanes are columns, so no sum ever crosses lanes. A lane is a 32-bit word, and the
// instructions that multiply bytes take four codes of a column from it: a quad. Columns go in
// panels of 16, whose words fill a cache line, and down a panel in steps of 32 codes, or 8 quads. A
// step has as many lines as a code has bits. With 4 bits, it looks like this in each byte:
//
//     line        0      1      2      3
//     high bits   quad 4 quad 5 quad 6 quad 7
//     low bits    quad 0 quad 1 quad 2 quad 3
//
// In general, quad q lies in line q % bits, from bit q / bits * bits. Codes of 5 or 6 bits are such
// lines of 4 bits, and then lines of the 1 or 2 bits above them.
//
// Decoding reads each weight once for each token, and so waits on memory. That is why scales are
// kept in the smallest form that holds them exactly.
#ifndef TS_CPU_CODED_H
#define TS_CPU_CODED_H

#include <stdint.h>

enum {
    TS_CODED_PANEL = 16,   // columns
    TS_CODED_COLUMNS = 64, // a matrix is padded to a multiple of this, and work is cut there
    TS_CODED_STEP = 32,    // codes of a column
    TS_CODED_SPAN = 256,   // codes of a column that share a factor
    TS_CODED_ROWS = 12,    // rounded rows are padded to a multiple of this, for any loop's tiles
};

typedef enum { TS_AS_FLOATS, TS_AS_HALVES, TS_AS_BYTES, TS_AS_SCALED_BYTES } ts_number_form;

// One number for each block of each column.
typedef struct {
    ts_number_form form;
    void *data;     // (panels, blocks, columns of a panel); bytes are signed
    float *factors; // of scaled bytes: (panels, spans, columns of a panel)
} ts_block_numbers;

typedef enum {
    TS_NO_OFFSETS,
    TS_ZERO_POINTS, // a weight is (code - middle - number) * scale
    TS_MINIMA,      // a weight is code * scale + number
} ts_offset_kind;

// A run is the codes that are summed before a scale is applied: 32, or 16 if a block needs that.
typedef struct {
    int bits, run;
    int64_t steps, blocks, spans, runs_in_block;
    uint32_t *words; // (panels, steps, bits, columns of a panel)
    ts_block_numbers scales, offsets;
    ts_offset_kind offset_kind;
} ts_coded_panels;

static inline int64_t ts_coded_runs(const ts_coded_panels *w) {
    return w->steps * TS_CODED_STEP / w->run;
}

// A run of a row of the input, rounded to bytes from -127 to 127.
typedef struct {
    int32_t quads[TS_CODED_STEP / 4];
    int32_t correction; // the sum of the bytes, times minus the middle code
    float scale;        // what 1 stands for
    float total;        // what the sum of the bytes stands for
} ts_rounded_run;

// The same, left as floats.
typedef struct {
    float values[TS_CODED_STEP];
    float total;
} ts_float_run;

// c (m, n) = rows times the n columns from `column`, which starts a panel, and for many rows is a
// multiple of TS_CODED_COLUMNS.
typedef struct {
    const ts_coded_panels *weights;
    const void *rows; // runs of either kind
    int64_t m, n, column;
    float *c;
    int64_t c_row;
} ts_coded_product;

// The scratch memory of `rounded_rows`, for each run.
enum { TS_UNPACKED_RUN_BYTES = 2 * TS_CODED_PANEL * (TS_CODED_STEP + 2 * sizeof(float)) };

// Products with rounded rows, in the best instructions for bytes that the processor has.
typedef struct {
    void (*rounded_row)(const ts_coded_product *p);
    void (*rounded_rows)(const ts_coded_product *p, void *scratch);
} ts_rounded_loops;

typedef struct {
    void (*make_rounded_runs)(const ts_coded_panels *w, const float *row, int64_t k, void *runs);
    void (*make_float_runs)(const ts_coded_panels *w, const float *row, int64_t k, void *runs);
    const ts_rounded_loops *(*choose_rounded)(void);
    void (*float_row)(const ts_coded_product *p);
    // One panel of floats, as ts_panel_product takes them, with a row for each code of the steps.
    void (*decode_panel)(const ts_coded_panels *w, int64_t column, float *panel);
} ts_coded_loops;

#endif
