// A window's way over a channels-last tensor, as runs of results whose windows have the same cells
// inside the input. There are always three spatial axes here; the first may have length 1.
#ifndef TS_CPU_SWEEP_H
#define TS_CPU_SWEEP_H

#include "tensor/ops/window.h"

typedef struct {
    ts_window_axis axes[TS_MAX_SPATIAL];
    int64_t lengths[TS_MAX_SPATIAL], places[TS_MAX_SPATIAL]; // of the input, and of the result
    int64_t strides[TS_MAX_SPATIAL], image;                  // of the input, in elements
    int64_t cell_steps[TS_MAX_SPATIAL], step; // to the next cell, and to the next window of a run
    int64_t cells;
} ts_sweep;

typedef struct {
    int64_t count;  // of windows
    int64_t offset; // in the input, of the first one's first cell inside it
    int64_t skipped[TS_MAX_SPATIAL], inside[TS_MAX_SPATIAL]; // cells on each axis
    double padded_cells;                                     // those in the input or its padding
} ts_run;

ts_sweep ts_sweep_over(const ts_tensor *in, const ts_window *window, const ts_shape *result);

// The run that starts at a pixel of the result, counted through the whole batch, and ends by `end`.
ts_run ts_sweep_run(const ts_sweep *s, int64_t pixel, int64_t end);

// The pixels that are worth a thread's while, in whole lines where they are that many.
int64_t ts_sweep_grain(const ts_sweep *s, int64_t channels);

// The number, in the whole window, of a run's first cell on line `j` of plane `i`.
static inline int64_t ts_run_cell(const ts_sweep *s, const ts_run *r, int64_t i, int64_t j) {
    return ((r->skipped[0] + i) * s->axes[1].size + r->skipped[1] + j) * s->axes[2].size +
           r->skipped[2];
}

static inline int64_t ts_run_line(const ts_sweep *s, const ts_run *r, int64_t i, int64_t j) {
    return r->offset + i * s->cell_steps[0] + j * s->cell_steps[1];
}

#endif
