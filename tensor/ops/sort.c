#include "tensor/ops/sort.h"

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/convert.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/view.h"

// Kernels order elements of 4 bytes or more.
static ts_dtype sortable(ts_dtype dtype) {
    if (ts_dtype_size(dtype) >= 4)
        return dtype;
    return ts_dtype_kind(dtype) < TS_KIND_FLOAT ? TS_INT32 : TS_FLOAT32;
}

// A negative `k` takes all.
static ts_tensor *sort_first(const ts_tensor *x, int64_t k, int64_t axis, ts_sort_parameters how) {
    ts_temps t = {0};
    ts_tensor *rows = ts_temp(&t, ts_move_axis(x, axis, -1));
    rows = rows ? ts_temp(&t, ts_arrange(rows, sortable(x->dtype), NULL)) : NULL;
    if (!rows)
        return ts_temps_end(&t, NULL);
    ts_shape shape = rows->shape;
    if (k > shape.dims[shape.rank - 1])
        return ts_temps_end(&t, ts_fail_null("k = %" PRId64 " is more than axis %" PRId64
                                             " of shape %s holds",
                                             k, axis, ts_shape_format(&x->shape).text));
    if (k >= 0)
        shape.dims[shape.rank - 1] = k;
    ts_tensor *out = how.positions ? ts_tensor_new(ts_tensor_device(x), TS_INT64, &shape)
                                   : ts_tensor_new_like(rows, &shape);
    out =
        ts_temp(&t, ts_call_fill(out, (ts_call){TS_KERNEL_SORT, .in = {rows}, .parameters = &how}));
    if (!how.positions)
        out = ts_temp(&t, ts_cast(out, x->dtype));
    return ts_temps_end(&t, ts_move_axis(out, -1, axis));
}

ts_tensor *ts_sort(const ts_tensor *x, int64_t axis, ts_sort_parameters how) {
    return TS_OPERATION(
        sort_first(x, -1, axis, how), how.positions ? "argsort" : "sort", TS_INPUTS(x),
        TS_SETTINGS(TS_INTEGER("axis", axis), TS_FLAG("descending", how.descending)));
}

static ts_tensor *top_positions(const ts_tensor *x, int64_t k, int64_t axis, bool largest) {
    if (k < 0)
        return ts_fail_null("k = %" PRId64 " is negative", k);
    return sort_first(x, k, axis, (ts_sort_parameters){largest, true});
}

ts_tensor *ts_top_positions(const ts_tensor *x, int64_t k, int64_t axis, bool largest) {
    return TS_OPERATION(
        top_positions(x, k, axis, largest), "topk", TS_INPUTS(x),
        TS_SETTINGS(TS_INTEGER("k", k), TS_INTEGER("axis", axis), TS_FLAG("largest", largest)));
}

// A literal keeps its full value here, so that 300 still sorts after every uint8.
static ts_status search_dtype(const ts_tensor *sorted, const ts_tensor *values, ts_dtype *dtype) {
    *dtype = ts_dtype_promote(sorted->dtype, values->dtype);
    bool rounds = values->weak && ts_dtype_is_inexact(sorted->dtype);
    if (rounds || *dtype == TS_NO_DTYPE)
        TS_TRY(ts_result_dtype((const ts_tensor *[]){sorted, values}, 2, dtype));
    return *dtype == TS_DATETIME
               ? ts_calendar_require_comparable(sorted->calendar, values->calendar)
               : TS_OK;
}

static ts_tensor *search_sorted(const ts_tensor *sorted, const ts_tensor *values, bool right) {
    if (!sorted || !values)
        return NULL;
    if (sorted->shape.rank != 1)
        return ts_fail_null("the sorted tensor must have one axis, not shape %s",
                            ts_shape_format(&sorted->shape).text);
    ts_temps t = {0};
    if (sorted->dtype == TS_DATETIME && values->dtype == TS_STRING)
        values = ts_temp(&t, ts_convert_text(values, TS_DATETIME, sorted->calendar));
    ts_dtype dtype;
    if (!values || search_dtype(sorted, values, &dtype))
        return ts_temps_end(&t, NULL);
    ts_tensor *rounded =
        ts_temp(&t, ts_to_device(ts_temp(&t, ts_cast(values, dtype)), ts_tensor_device(sorted)));
    ts_search_parameters p = {right};
    ts_call call = {TS_KERNEL_SEARCH, .parameters = &p,
                    .in = {ts_temp(&t, ts_arrange(sorted, sortable(dtype), NULL)),
                           ts_temp(&t, ts_arrange(rounded, sortable(dtype), NULL))}};
    if (!call.in[0] || !call.in[1])
        return ts_temps_end(&t, NULL);
    return ts_temps_end(
        &t, ts_call_fill(ts_tensor_new(ts_tensor_device(sorted), TS_INT64, &values->shape), call));
}

ts_tensor *ts_search_sorted(const ts_tensor *sorted, const ts_tensor *values, bool right) {
    return TS_OPERATION(search_sorted(sorted, values, right), "searchsorted",
                        TS_INPUTS(sorted, values), TS_SETTINGS(TS_FLAG("right", right)));
}
