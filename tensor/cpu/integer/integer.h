// The CPU's integer layers: their packed weights, and the entries of their table.
#ifndef TS_CPU_INTEGER_H
#define TS_CPU_INTEGER_H

#include "tensor/cpu/integer/kernels.h"

// A window is read in segments, each of adjacent input bytes, which are padded to whole steps. A
// segment is a cell's channels, or a whole line of cells where those are adjacent too.
typedef struct {
    ts_packed_head head;
    const ts_integer_kernels *kernels;
    bool is_depthwise;    // then there is one group, of `n` channels
    int64_t groups, n;    // the columns of each group
    int64_t cells, depth; // of a window, and the channels that a group reads in each cell
    int64_t segment_cells, segment_steps, steps;
    int64_t padded_n; // to whole strips

    ts_tensor *memory; // of the panels, or the int16 of depthwise weights
    ts_integer_panel *panels;
    int64_t panel_count; // of each group

    // (groups, padded_n). `zeros` is NULL if they are all 0.
    int32_t *column_sums, *zeros;
    ts_integer_panel ones; // for the totals of rows, which those zeros multiply
} ts_integer_weights;

ts_packed *ts_cpu_pack_integer_matrix(const ts_tensor *weights, const ts_tensor *zero);
ts_packed *ts_cpu_pack_integer_filters(const ts_tensor *weights, const ts_tensor *zero,
                                       int64_t groups, const ts_window *window);
ts_tensor *ts_cpu_integer_product(const ts_tensor *x, const ts_packed *weights,
                                  ts_integer_finish finish);
ts_tensor *ts_cpu_integer_conv(const ts_tensor *x, const ts_packed *weights,
                               const ts_window *window, const ts_shape *shape,
                               ts_integer_finish finish);
ts_tensor *ts_cpu_combine_bytes(const ts_tensor *a, const ts_tensor *b, const ts_combination *how);

extern const ts_integer_layers ts_cpu_integer_layers;

// Where a layer's windows lie. There are always three spatial axes; the first may have length 1.
typedef struct {
    const uint8_t *data;
    int32_t zero;                    // of those bytes
    int64_t places[TS_MAX_SPATIAL];  // of the result
    int64_t strides[TS_MAX_SPATIAL]; // from one window to the next, in bytes
    int64_t image;                   // and from one image to the next
    const int64_t *offsets;          // of each step in a window
} ts_integer_windows;

// `x` is channels last, and not empty. It is read in place if it can be, and else copied with its
// padding. `t` owns what is made.
ts_status ts_integer_find_windows(ts_temps *t, ts_integer_windows *windows,
                                  const ts_integer_weights *weights, const ts_tensor *x,
                                  int32_t zero, const ts_sweep *sweep);

#endif
