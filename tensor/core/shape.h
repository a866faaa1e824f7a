// Shapes, and the rules that need nothing else: axes, broadcasting, sizes.
#ifndef TS_SHAPE_H
#define TS_SHAPE_H

#include <inttypes.h>

#include "base/error.h"

enum { TS_MAX_RANK = 16 };

// Also carries other lists with an entry an axis, such as a permutation.
typedef struct {
    int rank;
    int64_t dims[TS_MAX_RANK];
} ts_shape;

#define TS_SHAPE(...) \
    (&(ts_shape){.rank = TS_COUNT(((int64_t[]){__VA_ARGS__})), .dims = {__VA_ARGS__}})
#define TS_SCALAR_SHAPE (&(ts_shape){.rank = 0})

// A set of axes, one bit each.
typedef uint32_t ts_axes;

static inline bool ts_axes_has(ts_axes axes, int axis) {
    return (axes >> axis) & 1U;
}

static inline ts_axes ts_axes_all(int rank) {
    return rank > 0 ? (1U << rank) - 1 : 0;
}

typedef struct {
    char text[24 * TS_MAX_RANK + 32];
} ts_shape_text;

// "(2, 3)"
ts_shape_text ts_shape_format(const ts_shape *shape);

bool ts_shape_equal(const ts_shape *a, const ts_shape *b);

// Adds a last axis; fails past TS_MAX_RANK.
ts_status ts_shape_append(ts_shape *shape, int64_t length);

// A batch of matrices. It must have room for their two axes.
static inline ts_shape ts_shape_of_matrices(ts_shape batch, int64_t rows, int64_t columns) {
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

// Adds axes [begin, end) of `from`.
ts_status ts_shape_extend(ts_shape *shape, const ts_shape *from, int begin, int end);

// The number of elements; fails on a negative length, or a size whose bytes overflow.
ts_status ts_shape_size(const ts_shape *shape, int64_t *size);

// The product of axes [begin, end) of a shape that is known to be valid.
int64_t ts_shape_span(const ts_shape *shape, int begin, int end);

// Widens `shape` to what it and `other` broadcast to.
ts_status ts_shape_broadcast(ts_shape *shape, const ts_shape *other);

// Checks an axis and turns a negative one into its position.
ts_status ts_shape_axis(const ts_shape *shape, int64_t axis, int *position);

// The same for a list, which may not repeat an axis.
ts_status ts_shape_axes(const ts_shape *shape, const ts_shape *list, ts_axes *axes);

#endif
