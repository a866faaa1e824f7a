// The iterator that kernels share. It broadcasts its operands, puts their axes in the order of
// memory, merges what it can, and cuts the rest into numbered patches of at most TS_PATCH elements.
#ifndef TS_CPU_WALK_H
#define TS_CPU_WALK_H

#include "base/threads.h"
#include "tensor/cpu/plane.h"

enum { TS_WALK_OPERANDS = 4 };

typedef struct {
    int64_t length;
    int64_t strides[TS_WALK_OPERANDS]; // in bytes
} ts_walk_axis;

// Nested axes, the innermost last.
typedef struct {
    int rank;
    ts_walk_axis axes[TS_MAX_RANK + 2];
} ts_nest;

// Adds an axis inside the others, unless its length is 1.
void ts_nest_add(ts_nest *nest, ts_walk_axis axis);

// Sorts by the first operand's strides.
void ts_nest_sort(ts_nest *nest);

// Merges neighbours that every operand steps through evenly, and pads to `least_rank` axes.
void ts_nest_merge(ts_nest *nest, int least_rank);

// Adds to `offsets` those of row-major position `index` among the outermost `rank` axes.
void ts_nest_seek(const ts_nest *nest, int rank, int64_t index, int64_t *offsets);

// How many positions the outermost `rank` axes have.
int64_t ts_nest_size(const ts_nest *nest, int rank);

typedef struct {
    const ts_loops *loops;
    int count;
    const ts_tensor *operands[TS_WALK_OPERANDS];
    ts_nest nest;
    int64_t rows, width;         // of a whole patch
    int64_t down, across, total; // counts of patches
} ts_walk;

typedef struct {
    int64_t rows, width;
    ts_plane planes[TS_WALK_OPERANDS];
} ts_patch;

// The first operand gives the shape, and is not empty. With `row_major`, patches and their elements
// come in the order of the indices.
ts_status ts_walk_init(ts_walk *walk, const ts_tensor *const *operands, int count, bool row_major);

void ts_walk_patch(const ts_walk *walk, int64_t index, ts_patch *patch);

// Runs `work` on all ranges of patches, in parallel.
ts_status ts_walk_run(const ts_walk *walk, ts_range_fn work, void *context);

#endif
