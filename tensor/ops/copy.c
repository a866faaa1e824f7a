#include "tensor/ops/copy.h"

#include <string.h>

#include "tensor/core/datetime.h"
#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/convert.h"
#include "tensor/ops/view.h"

static ts_status run_copy(const ts_tensor *to, const ts_tensor *from) {
    return to && from ? ts_call_run(&(ts_call){TS_KERNEL_COPY, .out = {to}, .in = {from}})
                      : TS_FAILED;
}

// A datetime is cast to and from numbers as its count of microseconds.
static ts_tensor *as_number(const ts_tensor *x) {
    return x && x->dtype == TS_DATETIME ? ts_reinterpret(x, TS_INT64) : ts_tensor_retain(x);
}

static ts_status copy_into(const ts_tensor *to, const ts_tensor *from) {
    if (!to || !from)
        return TS_FAILED;
    if (to->dtype == TS_DATETIME && from->dtype == TS_DATETIME)
        TS_TRY(ts_calendar_require_comparable(to->calendar, from->calendar));
    ts_temps t = {0};
    if ((to->dtype == TS_STRING) != (from->dtype == TS_STRING))
        from = ts_temp(&t, ts_convert_text(from, to->dtype, to->calendar));
    else if (ts_layout_may_overlap(to, from))
        from = ts_temp(&t, ts_copy(from));
    if (from && !ts_shape_equal(&from->shape, &to->shape))
        from = ts_temp(&t, ts_broadcast_to(from, &to->shape));
    return ts_temps_end_status(&t,
                               run_copy(ts_temp(&t, as_number(to)), ts_temp(&t, as_number(from))));
}

ts_status ts_copy_into(const ts_tensor *to, const ts_tensor *from) {
    return TS_OPERATION_STATUS(copy_into(to, from), "copy_into", TS_INPUTS(from), .written = to);
}

static ts_status check_literal(const ts_tensor *value, ts_dtype dtype) {
    if (!value->weak || !ts_dtype_is_integer(dtype))
        return TS_OK;
    int64_t integer = 0;
    double number = 0;
    TS_TRY(ts_read(value, TS_INT64, &integer));
    TS_TRY(ts_read(value, TS_FLOAT64, &number));
    bool fits = number >= -0x1p63 && number < 0x1p63
                    ? ts_dtype_holds(dtype, integer)
                    : dtype == TS_UINT64 && number > 0 && number < 0x1p64;
    if (value->dtype == TS_INT64 ? ts_dtype_holds(dtype, integer) : fits)
        return TS_OK;
    return ts_fail("%.19g is out of range for %s", number, ts_dtype_name(dtype));
}

ts_tensor *ts_assignable(const ts_tensor *to, const ts_tensor *value, int rank) {
    if (!to || !value || ts_layout_require_writable(to) || check_literal(value, to->dtype))
        return NULL;
    ts_kind from = ts_dtype_kind(value->dtype), kind = ts_dtype_kind(to->dtype);
    if ((from == TS_KIND_COMPLEX && kind < TS_KIND_COMPLEX) ||
        (from >= TS_KIND_STRING) != (kind >= TS_KIND_STRING))
        return ts_fail_null("cannot assign %s to %s: convert it with astype first",
                            ts_tensor_describe(value).text, ts_tensor_describe(to).text);
    ts_shape extra = {0};
    for (; value->shape.rank - extra.rank > rank && value->shape.dims[extra.rank] == 1;
         extra.rank++)
        extra.dims[extra.rank] = extra.rank;
    return extra.rank ? ts_squeeze(value, &extra) : ts_tensor_retain(value);
}

ts_status ts_assign(const ts_tensor *to, const ts_tensor *value) {
    ts_tensor *source = to ? ts_assignable(to, value, to->shape.rank) : NULL;
    ts_status status = ts_copy_into(to, source);
    ts_tensor_release(source);
    return status;
}

static ts_tensor *fill_copy(const ts_tensor *x, ts_dtype dtype, int calendar, const int *order) {
    ts_tensor *copy = ts_tensor_new_ordered(ts_tensor_device(x), dtype, &x->shape, order);
    if (!copy)
        return NULL;
    copy->calendar = (uint8_t)calendar;
    return ts_tensor_checked(copy, dtype == x->dtype ? run_copy(copy, x) : ts_copy_into(copy, x));
}

static ts_tensor *copy_as(const ts_tensor *x, ts_dtype dtype, const int *order) {
    int calendar = dtype == x->dtype ? x->calendar : 0;
    return TS_OPERATION(fill_copy(x, dtype, calendar, order), "cast", TS_INPUTS(x));
}

ts_tensor *ts_convert(const ts_tensor *x, ts_dtype dtype, int calendar) {
    if (x->dtype == TS_DATETIME)
        calendar = x->calendar;
    return TS_OPERATION(fill_copy(x, dtype, calendar, NULL), "cast", TS_INPUTS(x));
}

ts_tensor *ts_copy(const ts_tensor *x) {
    return x ? copy_as(x, x->dtype, NULL) : NULL;
}

ts_tensor *ts_arrange(const ts_tensor *x, ts_dtype dtype, const int *order) {
    if (!x || (x->dtype == dtype && ts_layout_is_ordered(x, order)))
        return ts_tensor_retain(x);
    return copy_as(x, dtype, order);
}

ts_tensor *ts_contiguous(const ts_tensor *x) {
    return x ? ts_arrange(x, x->dtype, NULL) : NULL;
}

ts_tensor *ts_cast(const ts_tensor *x, ts_dtype dtype) {
    if (!x || x->dtype == dtype)
        return ts_tensor_retain(x);
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    ts_tensor *result = copy_as(x, dtype, ts_layout_is_broadcast(x) ? NULL : order);
    if (result)
        result->weak = x->weak;
    return result;
}

ts_status ts_read(const ts_tensor *x, ts_dtype dtype, void *values) {
    if (!x || ts_trace_read(x, NULL))
        return TS_FAILED;
    ts_tensor *host = ts_to_device(x, &ts_cpu);
    TS_TRY(ts_tensor_replace(&host, ts_arrange(host, dtype, NULL)));
    if (host->size)
        memcpy(values, host->data, ts_tensor_bytes(host));
    ts_tensor_release(host);
    return TS_OK;
}
