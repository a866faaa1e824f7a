// Resampling onto another grid, with the meanings of ONNX's Resize. One axis is done at a time,
// from a table of positions and weights, by gathers unless the device has a kernel for it.
//
// TS_KERNEL_RESAMPLE: in[0] is contiguous (outer, from, inner), of float32 or float64; in[1] and
// in[2] are the (taps, to) positions and weights; out[0] is contiguous, with `to` in place of
// `from`.
#ifndef TS_RESIZE_H
#define TS_RESIZE_H

#include "tensor/core/tensor.h"

typedef enum { TS_RESIZE_NEAREST, TS_RESIZE_LINEAR, TS_RESIZE_CUBIC } ts_resize_mode;

// Where a cell of the result lies on the input.
typedef enum {
    TS_GRID_HALF_PIXEL,
    TS_GRID_HALF_PIXEL_SYMMETRIC,
    TS_GRID_PYTORCH_HALF_PIXEL,
    TS_GRID_ALIGN_CORNERS,
    TS_GRID_ASYMMETRIC,
    TS_GRID_TF_HALF_PIXEL_FOR_NN,
    TS_GRID_CROP, // the corners of the result lie on those of a box
} ts_resize_grid;

typedef enum {
    TS_ROUND_HALF_DOWN,
    TS_ROUND_HALF_UP,
    TS_ROUND_DOWN,
    TS_ROUND_UP
} ts_resize_rounding;

typedef struct {
    ts_resize_mode mode;
    ts_resize_grid grid;
    ts_resize_rounding rounding; // for the nearest mode
    double cubic_coefficient;
    bool antialias;             // widen the filter when shrinking
    bool exclude_outside;       // cells past the edge get no weight, and do not repeat the edge
    double box[TS_MAX_RANK][2]; // for a crop: its ends on each axis, from 0 to 1
    double outside;             // and the value of what lies beyond the input
} ts_resize_options;

// Sets the first three options from ONNX's names for them.
ts_status ts_resize_parse(ts_resize_options *options, const char *mode, const char *grid,
                          const char *rounding);

// `scales`, one for each axis, may be NULL for the ratio of the lengths.
ts_tensor *ts_resize(const ts_tensor *x, const ts_shape *shape, const double *scales,
                     const ts_resize_options *options);

#endif
