// The geometry of fields on a canvas. All tensors are dense and on the host.
#ifndef TS_SHAPES_H
#define TS_SHAPES_H

#include "tensor/core/tensor.h"

// The lines along which a field has a level, as float64 (n, 2) with a row of NaN after each. The
// field is float64 (rows, columns), and `places` (rows, columns, 2) has where its points lie. Cells
// with a missing corner are left out. With `closes`, the lines go on along the edges of the field,
// and so enclose all that is at or above the level.
ts_tensor *ts_contour(const ts_tensor *field, const ts_tensor *places, double level, bool closes);

// For each pixel, the number of the last polygon that holds its middle, or -1: int64 (height,
// width). `polygons` is float64 (count, corners, 2), in pixels.
ts_tensor *ts_polygons_at_pixels(const ts_tensor *polygons, int64_t height, int64_t width);

#endif
