// Moving and casting small rectangles of elements, which lets every loop be written for contiguous
// arrays of one dtype.
#ifndef TS_CPU_PLANE_H
#define TS_CPU_PLANE_H

#include "tensor/cpu/loops.h"

static inline ts_plane ts_plane_dense(void *data, ts_dtype dtype, int64_t width) {
    return (ts_plane){data, width * ts_dtype_size(dtype), ts_dtype_size(dtype), dtype};
}

// Whether each row is an array of `dtype`, and whether all rows together are.
static inline bool ts_plane_has_rows(const ts_plane *plane, ts_dtype dtype, int64_t width) {
    return plane->dtype == dtype && (plane->stride == ts_dtype_size(dtype) || width == 1);
}

static inline bool ts_plane_is_dense(const ts_plane *plane, ts_dtype dtype, int64_t rows,
                                     int64_t width) {
    return ts_plane_has_rows(plane, dtype, width) &&
           (rows == 1 || plane->row_stride == width * ts_dtype_size(dtype));
}

// When the dtypes differ, rows * width is at most TS_PATCH.
void ts_plane_copy(const ts_loops *loops, const ts_plane *to, const ts_plane *from, int64_t rows,
                   int64_t width);

// Casts at most TS_PATCH contiguous numbers.
void ts_array_cast(const ts_loops *loops, void *out, ts_dtype to, const void *in, ts_dtype from,
                   int64_t n);

#endif
