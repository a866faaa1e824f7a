// An index becomes a slab that bounds it, and a smaller index into that slab.
#include "io/array/slab.h"

#include <stdlib.h>

#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/sort.h"

// What one more read costs, as a number of elements.
enum { READ_COST = 16384 };

typedef struct {
    const ts_lazy_array *array;
    ts_resolved_index rest;
    ts_slab slab;
} reading;

static void bound_slice(ts_slab *slab, ts_index_item *item) {
    int64_t step = item->count > 1 ? item->slice.step : 1,
            last = item->slice.start + (item->count - 1) * step;
    slab->start[item->axis] = TS_MIN(item->slice.start, last);
    slab->step[item->axis] = llabs(step);
    slab->count.dims[item->axis] = item->count;
    item->slice = step > 0 ? (ts_slice){0, item->count, 1} : (ts_slice){item->count - 1, -1, -1};
}

static ts_status bound_positions(ts_slab *slab, ts_index_item *item, int64_t length) {
    ts_tensor **positions = (ts_tensor **)&item->tensor;
    int64_t least, most;
    TS_TRY(ts_tensor_replace(positions, ts_to_device(*positions, &ts_cpu)));
    TS_TRY(ts_tensor_replace(positions, ts_with_integer(TS_OP_remainder, *positions, length)));
    TS_TRY(ts_integer_range(*positions, &least, &most));
    slab->start[item->axis] = least <= most ? least : 0;
    slab->step[item->axis] = 1;
    slab->count.dims[item->axis] = least <= most ? most - least + 1 : 0;
    return ts_tensor_replace(positions,
                             ts_with_integer(TS_OP_subtract, *positions, slab->start[item->axis]));
}

static ts_status bound(reading *r) {
    r->slab.count.rank = r->array->shape.rank;
    for (int i = 0; i < r->rest.index.count; i++) {
        ts_index_item *item = &r->rest.index.items[i];
        if (item->kind == TS_INDEX_TENSOR)
            TS_TRY(bound_positions(&r->slab, item, r->array->shape.dims[item->axis]));
        else if (item->kind != TS_INDEX_NEW_AXIS)
            bound_slice(&r->slab, item);
    }
    return TS_OK;
}

// The positions, sorted and each once, in the first *count elements.
static ts_tensor *distinct(const ts_tensor *positions, int64_t *count) {
    ts_tensor *sorted = ts_flatten(positions);
    ts_tensor_replace(&sorted, ts_sort(sorted, 0, (ts_sort_parameters){0}));
    if (ts_tensor_replace(&sorted, ts_copy(sorted)))
        return NULL;
    int64_t *values = (int64_t *)(void *)sorted->data;
    *count = 0;
    for (int64_t i = 0; i < sorted->size; i++)
        if (i == 0 || values[i] != values[*count - 1])
            values[(*count)++] = values[i];
    return sorted;
}

// Reads each run of neighbouring positions into its place in `packed`.
static ts_status read_runs(const reading *r, int axis, const int64_t *positions,
                           const ts_tensor *packed) {
    int64_t count = packed->shape.dims[axis];
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && positions[end] - positions[first] == end - first)
            end++;
        ts_slab run = r->slab;
        run.start[axis] += positions[first];
        run.count.dims[axis] = end - first;
        ts_temps t = {0};
        ts_tensor *values = ts_temp(&t, r->array->read(r->array->context, &run));
        ts_tensor *place = values ? ts_temp(&t, ts_narrow(packed, axis, first, end - first)) : NULL;
        TS_TRY(ts_temps_end_status(&t, ts_copy_into(place, values)));
    }
    return TS_OK;
}

static ts_tensor *read_sparse(reading *r, ts_index_item *item) {
    ts_temps t = {0};
    ts_shape shape = r->slab.count;
    ts_tensor *sorted = ts_temp(&t, distinct(item->tensor, &shape.dims[item->axis]));
    ts_tensor *wanted = ts_temp(&t, ts_narrow(sorted, 0, 0, shape.dims[item->axis]));
    if (!wanted || ts_tensor_replace((ts_tensor **)&item->tensor,
                                     ts_search_sorted(wanted, item->tensor, false)))
        return ts_temps_end(&t, NULL);
    ts_tensor *packed = ts_tensor_new_like(r->array->like, &shape);
    if (packed)
        packed =
            ts_tensor_checked(packed, read_runs(r, item->axis, (const void *)wanted->data, packed));
    return ts_temps_end(&t, packed);
}

// The tensor of the index whose positions lie far enough apart to be read one by one, if any.
static ts_index_item *sparsest(reading *r, int64_t size) {
    ts_index_item *best = NULL;
    double least = (double)size;
    for (int i = 0; i < r->rest.index.count; i++) {
        ts_index_item *item = &r->rest.index.items[i];
        if (item->kind != TS_INDEX_TENSOR)
            continue;
        double cost = (double)item->tensor->size *
                      ((double)size / (double)r->slab.count.dims[item->axis] + READ_COST);
        if (cost < least) {
            least = cost;
            best = item;
        }
    }
    return best;
}

static ts_tensor *read_bounded(reading *r) {
    int64_t size;
    if (bound(r) || ts_shape_size(&r->slab.count, &size))
        return NULL;
    if (size == 0)
        return ts_tensor_new_like(r->array->like, &r->slab.count);
    ts_index_item *item = sparsest(r, size);
    return item ? read_sparse(r, item) : r->array->read(r->array->context, &r->slab);
}

ts_tensor *ts_lazy_index(const ts_lazy_array *array, const ts_index *index) {
    reading r = {array};
    ts_tensor *result = ts_index_resolve(index, &array->shape, &r.rest) ? NULL : read_bounded(&r);
    ts_tensor_replace(&result, ts_resolved_get(result, &r.rest));
    ts_resolved_clear(&r.rest);
    return result;
}
