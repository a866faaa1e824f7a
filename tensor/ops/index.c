#include "tensor/ops/index.h"

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/gather.h"

ts_status ts_index_append(ts_index *index, ts_index_item item) {
    if (index->count == TS_COUNT(index->items))
        return ts_fail("an index has at most %d entries", TS_COUNT(index->items));
    index->items[index->count++] = item;
    return TS_OK;
}

static bool is_mask(const ts_index_item *item) {
    return item->kind == TS_INDEX_TENSOR && item->tensor->dtype == TS_BOOL;
}

// How many axes the ellipsis stands for, or how many the index leaves over at the end.
static ts_status count_spare_axes(const ts_index *index, const ts_shape *shape, int *spare) {
    int used = 0, ellipses = 0;
    for (int i = 0; i < index->count; i++) {
        const ts_index_item *item = &index->items[i];
        ellipses += item->kind == TS_INDEX_ELLIPSIS;
        if (item->kind != TS_INDEX_ELLIPSIS && item->kind != TS_INDEX_NEW_AXIS)
            used += is_mask(item) ? item->tensor->shape.rank : 1;
    }
    if (ellipses > 1)
        return ts_fail("an index may have only one ...");
    if (used > shape->rank)
        return ts_fail("%d indices are too many for shape %s", used, ts_shape_format(shape).text);
    *spare = shape->rank - used;
    return TS_OK;
}

typedef struct {
    ts_resolved_index *resolved;
    const ts_shape *shape;
    int axis; // the next to be indexed
} resolver;

// Takes over the item's tensor.
static ts_status emit(resolver *r, ts_index_item item) {
    item.axis = r->axis;
    r->axis += item.kind != TS_INDEX_NEW_AXIS;
    r->resolved->gathers |= item.kind == TS_INDEX_TENSOR;
    if (item.kind == TS_INDEX_TENSOR && !item.tensor)
        return TS_FAILED;
    ts_status status = ts_index_append(&r->resolved->index, item);
    if (status)
        ts_tensor_release((ts_tensor *)item.tensor);
    return status;
}

static ts_status emit_whole_axes(resolver *r, int count) {
    for (int i = 0; i < count; i++) {
        int64_t length = r->shape->dims[r->axis];
        TS_TRY(emit(r, (ts_index_item){TS_INDEX_SLICE, {0, length, 1}, .count = length}));
    }
    return TS_OK;
}

static ts_status emit_mask(resolver *r, const ts_tensor *mask) {
    for (int i = 0; i < mask->shape.rank; i++)
        if (mask->shape.dims[i] != r->shape->dims[r->axis + i])
            return ts_fail("a mask of shape %s does not match shape %s from axis %d",
                           ts_shape_format(&mask->shape).text, ts_shape_format(r->shape).text,
                           r->axis);
    ts_tensor *coordinates[TS_MAX_RANK] = {0};
    ts_status status = ts_nonzero(mask, coordinates);
    for (int i = 0; i < mask->shape.rank; i++) {
        if (status == TS_OK)
            status = emit(r, (ts_index_item){TS_INDEX_TENSOR, .tensor = coordinates[i]});
        else
            ts_tensor_release(coordinates[i]);
    }
    return status;
}

static ts_status emit_integer(resolver *r, int64_t position) {
    int64_t length = r->shape->dims[r->axis];
    if (position < -length || position >= length)
        return ts_fail("index %" PRId64 " is out of range for axis %d of shape %s", position,
                       r->axis, ts_shape_format(r->shape).text);
    position += position < 0 ? length : 0;
    return emit(r, (ts_index_item){TS_INDEX_INTEGER, {position, position + 1, 1}, .count = 1});
}

static ts_status emit_item(resolver *r, ts_index_item item, int spare) {
    if (item.kind == TS_INDEX_ELLIPSIS)
        return emit_whole_axes(r, spare);
    if (item.kind == TS_INDEX_INTEGER)
        return emit_integer(r, item.slice.start);
    if (is_mask(&item))
        return emit_mask(r, item.tensor);
    if (item.kind == TS_INDEX_SLICE)
        TS_TRY(ts_slice_resolve(&item.slice, r->shape->dims[r->axis], &item.count));
    if (item.kind == TS_INDEX_TENSOR)
        item.tensor = ts_checked_positions(item.tensor, r->shape, r->axis);
    return emit(r, item);
}

static bool picks(const ts_index_item *item) {
    return item->kind == TS_INDEX_INTEGER || item->kind == TS_INDEX_TENSOR;
}

ts_status ts_index_resolve(const ts_index *index, const ts_shape *shape,
                           ts_resolved_index *resolved) {
    resolved->index.count = 0;
    resolved->gathers = false;
    resolver r = {resolved, shape, 0};
    int spare, runs = 0;
    TS_TRY(count_spare_axes(index, shape, &spare));
    for (int i = 0; i < index->count; i++) {
        runs += picks(&index->items[i]) && (i == 0 || !picks(&index->items[i - 1]));
        TS_TRY(emit_item(&r, index->items[i], spare));
    }
    resolved->separated = runs > 1;
    return emit_whole_axes(&r, shape->rank - r.axis);
}

void ts_resolved_clear(ts_resolved_index *resolved) {
    while (resolved->index.count > 0)
        ts_tensor_release((ts_tensor *)resolved->index.items[--resolved->index.count].tensor);
}

// The tensors of an index, and the axes that they index in the view made by its other items.
typedef struct {
    int count, at;
    int axes[TS_MAX_RANK];
    ts_tensor *positions[TS_MAX_RANK];
} pending;

static ts_tensor *basic_view(const ts_tensor *x, const ts_resolved_index *resolved, pending *rest) {
    ts_shape shape = {0};
    int64_t strides[TS_MAX_RANK], offset = 0;
    rest->count = 0;
    rest->at = resolved->separated ? 0 : -1;
    for (int i = 0; i < resolved->index.count; i++) {
        const ts_index_item *item = &resolved->index.items[i];
        bool whole = item->kind == TS_INDEX_TENSOR, added = item->kind == TS_INDEX_NEW_AXIS;
        int64_t stride = added ? 0 : x->strides[item->axis];
        if (picks(item) && rest->at < 0)
            rest->at = shape.rank;
        offset += whole || added ? 0 : item->slice.start * stride;
        if (item->kind == TS_INDEX_INTEGER)
            continue;
        int64_t length = whole ? x->shape.dims[item->axis] : item->count;
        if (ts_shape_append(&shape, added ? 1 : length))
            return NULL;
        strides[shape.rank - 1] = whole || added ? stride : stride * item->slice.step;
        if (whole) {
            rest->axes[rest->count] = shape.rank - 1;
            rest->positions[rest->count++] = (ts_tensor *)item->tensor;
        }
    }
    return ts_tensor_view(x, offset, &shape, strides);
}

ts_tensor *ts_resolved_get(const ts_tensor *x, const ts_resolved_index *resolved) {
    pending rest;
    ts_tensor *view = x ? basic_view(x, resolved, &rest) : NULL;
    if (!view || !resolved->gathers)
        return view;
    ts_selection s;
    ts_status status = ts_selection_init(&s, view, rest.count, rest.axes, rest.positions, rest.at);
    ts_tensor_replace(&view, status ? NULL : ts_selection_get(&s));
    ts_selection_clear(&s);
    return view;
}

static bool is_whole_mask(const ts_tensor *x, const ts_index *index) {
    return index->count == 1 && is_mask(index->items) &&
           ts_shape_equal(&index->items[0].tensor->shape, &x->shape);
}

// One list of flat positions is much cheaper than a list for each axis.
static ts_tensor *get_masked(const ts_tensor *x, const ts_tensor *mask) {
    ts_temps t = {0};
    ts_tensor *flat = ts_temp(&t, ts_flatten(x)), *result = NULL;
    ts_tensor *positions = flat ? ts_temp(&t, ts_flat_nonzero(mask)) : NULL;
    ts_selection s = {0};
    if (positions && ts_selection_init(&s, flat, 1, (int[]){0}, &positions, 0) == TS_OK)
        result = ts_selection_get(&s);
    ts_selection_clear(&s);
    return ts_temps_end(&t, result);
}

// Puts the tensors of an index after the `count` inputs that are there, and gives the new count.
static int add_inputs(const ts_tensor **inputs, int count, const ts_index *index) {
    for (int i = 0; i < index->count; i++)
        if (index->items[i].kind == TS_INDEX_TENSOR)
            inputs[count++] = index->items[i].tensor;
    return count;
}

static ts_tensor *get(const ts_tensor *x, const ts_index *index) {
    if (!x)
        return NULL;
    if (is_whole_mask(x, index))
        return get_masked(x, index->items[0].tensor);
    ts_resolved_index resolved;
    ts_status status = ts_index_resolve(index, &x->shape, &resolved);
    ts_tensor *result = status ? NULL : ts_resolved_get(x, &resolved);
    ts_resolved_clear(&resolved);
    return result;
}

ts_tensor *ts_index_get(const ts_tensor *x, const ts_index *index) {
    const ts_tensor *inputs[1 + TS_COUNT(index->items)];
    inputs[0] = x;
    return TS_OPERATION(get(x, index), "index", .input_count = add_inputs(inputs, 1, index),
                        .inputs = inputs, TS_SETTINGS(TS_INDEX("index", index)));
}

static ts_status fill_masked(const ts_tensor *x, const ts_tensor *mask, const ts_tensor *value) {
    ts_temps t = {0};
    ts_tensor *checked = ts_temp(&t, ts_assignable(x, value, 0));
    const ts_tensor *operands[] = {ts_temp(&t, ts_to_device(mask, ts_tensor_device(x))),
                                   ts_temp(&t, ts_cast(checked, x->dtype)), x};
    return ts_temps_end_status(&t,
                               ts_temp(&t, ts_map(TS_OP_where, operands, x)) ? TS_OK : TS_FAILED);
}

static ts_status set_resolved(const ts_tensor *x, const ts_resolved_index *resolved,
                              const ts_tensor *value) {
    pending rest;
    ts_tensor *view = basic_view(x, resolved, &rest);
    ts_selection s = {0};
    ts_status status = TS_FAILED;
    if (view && !resolved->gathers)
        status = ts_assign(view, value);
    else if (view && !ts_selection_init(&s, view, rest.count, rest.axes, rest.positions, rest.at))
        status = ts_selection_set(&s, view, value, TS_OVERWRITE);
    ts_selection_clear(&s);
    ts_tensor_release(view);
    return status;
}

static ts_status set(const ts_tensor *x, const ts_index *index, const ts_tensor *value) {
    if (!x || !value || ts_layout_require_writable(x))
        return TS_FAILED;
    if (is_whole_mask(x, index) && value->size == 1 && ts_dtype_is_number(x->dtype))
        return fill_masked(x, index->items[0].tensor, value);
    ts_resolved_index resolved;
    ts_status status = ts_index_resolve(index, &x->shape, &resolved);
    if (status == TS_OK)
        status = set_resolved(x, &resolved, value);
    ts_resolved_clear(&resolved);
    return status;
}

ts_status ts_index_set(const ts_tensor *x, const ts_index *index, const ts_tensor *value) {
    const ts_tensor *inputs[2 + TS_COUNT(index->items)];
    inputs[0] = x;
    inputs[1] = value;
    return TS_OPERATION_STATUS(set(x, index, value), "assign",
                               .input_count = add_inputs(inputs, 2, index), .inputs = inputs,
                               TS_SETTINGS(TS_INDEX("index", index)), .written = x);
}
