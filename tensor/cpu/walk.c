#include "tensor/cpu/walk.h"

#include <stdlib.h>

void ts_nest_add(ts_nest *nest, ts_walk_axis axis) {
    if (axis.length != 1)
        nest->axes[nest->rank++] = axis;
}

// Moves an axis to position `to`, and keeps the order of the others.
static void move_axis(ts_nest *nest, int from, int to) {
    ts_walk_axis moved = nest->axes[from];
    for (int step = to > from ? 1 : -1; from != to; from += step)
        nest->axes[from] = nest->axes[from + step];
    nest->axes[to] = moved;
}

void ts_nest_sort(ts_nest *nest) {
    for (int i = 1; i < nest->rank; i++) {
        int to = i;
        while (to > 0 && llabs(nest->axes[to - 1].strides[0]) < llabs(nest->axes[i].strides[0]))
            to--;
        move_axis(nest, i, to);
    }
}

static bool continues(const ts_walk_axis *outer, const ts_walk_axis *inner) {
    for (int k = 0; k < TS_WALK_OPERANDS; k++)
        if (outer->strides[k] != inner->strides[k] * inner->length)
            return false;
    return true;
}

void ts_nest_merge(ts_nest *nest, int least_rank) {
    int rank = 0;
    for (int i = 0; i < nest->rank; i++) {
        ts_walk_axis axis = nest->axes[i];
        if (rank > 0 && continues(&nest->axes[rank - 1], &axis))
            axis.length *= nest->axes[--rank].length;
        nest->axes[rank++] = axis;
    }
    for (nest->rank = rank; nest->rank < least_rank; nest->rank++) {
        nest->axes[nest->rank] = (ts_walk_axis){.length = 1};
        move_axis(nest, nest->rank, 0);
    }
}

void ts_nest_seek(const ts_nest *nest, int rank, int64_t index, int64_t *offsets) {
    for (int i = rank - 1; i >= 0 && index; i--) {
        const ts_walk_axis *axis = &nest->axes[i];
        for (int k = 0; k < TS_WALK_OPERANDS; k++)
            offsets[k] += index % axis->length * axis->strides[k];
        index /= axis->length;
    }
}

int64_t ts_nest_size(const ts_nest *nest, int rank) {
    int64_t size = 1;
    for (int i = 0; i < rank; i++)
        size *= nest->axes[i].length;
    return size;
}

static void collect_axes(ts_walk *walk) {
    const ts_shape *shape = &walk->operands[0]->shape;
    walk->nest.rank = 0;
    for (int i = 0; i < shape->rank; i++) {
        ts_walk_axis axis = {.length = shape->dims[i]};
        for (int k = 0; k < walk->count; k++) {
            const ts_tensor *x = walk->operands[k];
            int own = i - (shape->rank - x->shape.rank);
            if (own >= 0 && x->shape.dims[own] != 1)
                axis.strides[k] = x->strides[own] * ts_dtype_size(x->dtype);
        }
        ts_nest_add(&walk->nest, axis);
    }
}

// An outer axis along which an operand is contiguous though it is not along the innermost; or -1.
static int crossing_axis(const ts_walk *walk) {
    const ts_nest *nest = &walk->nest;
    for (int k = 1; k < walk->count; k++) {
        int size = ts_dtype_size(walk->operands[k]->dtype);
        for (int i = 0; i < nest->rank - 1 && llabs(nest->axes[nest->rank - 1].strides[k]) > size;
             i++)
            if (nest->axes[i].strides[k] == size)
                return i;
    }
    return -1;
}

// Chooses the axis along which a patch's rows follow each other, and gives the widest patch.
static int64_t choose_rows(ts_walk *walk) {
    ts_nest *nest = &walk->nest;
    int rows = nest->rank - 2, crossing = crossing_axis(walk);
    if (crossing >= 0) { // square tiles use whole cache lines of both layouts
        move_axis(nest, crossing, rows);
        return TS_PATCH / TS_MIN(nest->axes[rows].length, 32);
    }
    for (int i = rows - 1; i >= 0; i--)
        if (nest->axes[rows].length * nest->axes[rows + 1].length < 64 &&
            nest->axes[i].length > nest->axes[rows].length)
            move_axis(nest, i, rows);
    return TS_PATCH;
}

ts_status ts_walk_init(ts_walk *walk, const ts_tensor *const *operands, int count, bool row_major) {
    walk->loops = ts_cpu_loops();
    walk->count = count;
    for (int k = 0; k < count; k++)
        walk->operands[k] = operands[k];
    ts_nest *nest = &walk->nest;
    collect_axes(walk);
    if (!row_major)
        ts_nest_sort(nest);
    ts_nest_merge(nest, 2);
    int64_t widest = row_major ? TS_PATCH : choose_rows(walk);
    walk->width = TS_MIN(nest->axes[nest->rank - 1].length, widest);
    walk->rows = TS_MIN(nest->axes[nest->rank - 2].length, TS_PATCH / walk->width);
    walk->across = ts_divide_up(nest->axes[nest->rank - 1].length, walk->width);
    walk->down = ts_divide_up(nest->axes[nest->rank - 2].length, walk->rows);
    walk->total = ts_nest_size(nest, nest->rank - 2) * walk->down * walk->across;
    return walk->loops ? TS_OK : TS_FAILED;
}

void ts_walk_patch(const ts_walk *walk, int64_t index, ts_patch *patch) {
    const ts_walk_axis *across = &walk->nest.axes[walk->nest.rank - 1], *down = across - 1;
    int64_t column = index % walk->across * walk->width, band = index / walk->across;
    int64_t row = band % walk->down * walk->rows, offsets[TS_WALK_OPERANDS] = {0};
    ts_nest_seek(&walk->nest, walk->nest.rank - 2, band / walk->down, offsets);
    patch->rows = TS_MIN(walk->rows, down->length - row);
    patch->width = TS_MIN(walk->width, across->length - column);
    for (int k = 0; k < walk->count; k++) {
        const ts_tensor *x = walk->operands[k];
        char *data = x->data + offsets[k] + row * down->strides[k] + column * across->strides[k];
        patch->planes[k] = (ts_plane){data, down->strides[k], across->strides[k], x->dtype};
    }
}

ts_status ts_walk_run(const ts_walk *walk, ts_range_fn work, void *context) {
    return ts_parallel_for(walk->total, ts_grain(walk->rows * walk->width), work, context);
}
