#include "tensor/ops/reduce.h"

#include <math.h>

#include "tensor/core/datetime.h"
#include "tensor/core/operation.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/table.h"
#include "tensor/ops/view.h"

const ts_reduction_info ts_reductions[TS_REDUCTION_COUNT] = {
#define REDUCTION(name, rule, on_complex, identity, term, merge, help) \
    {#name, help, TS_FOLD_##rule, TS_GIVEN(on_complex)},
#include "tensor/ops/reductions.def"
#undef REDUCTION
};

ts_dtype ts_reduce_accumulator(ts_reduction reduction, ts_dtype loop) {
    static const ts_dtype wide[] = {
        [TS_KIND_BOOL] = TS_INT64,         [TS_KIND_UNSIGNED] = TS_UINT64,
        [TS_KIND_SIGNED] = TS_INT64,       [TS_KIND_FLOAT] = TS_FLOAT64,
        [TS_KIND_COMPLEX] = TS_COMPLEX128,
    };
    ts_fold_rule rule = ts_reductions[reduction].rule;
    return rule == TS_FOLD_WIDE || rule == TS_FOLD_COUNT ? wide[ts_dtype_kind(loop)] : loop;
}

// Sets the loop's dtype, and *result unless the caller has chosen it.
static ts_status choose_dtypes(ts_reduce_parameters *p, const ts_tensor *x, ts_dtype *result) {
    const ts_reduction_info *info = &ts_reductions[p->reduction];
    ts_dtype input = *result == TS_NO_DTYPE ? x->dtype : *result;
    TS_TRY(ts_dtype_require_number(x->dtype));
    TS_TRY(ts_dtype_require_number(input));
    if (info->rule == TS_FOLD_LOGIC || info->rule == TS_FOLD_COUNT)
        input = TS_BOOL;
    if (ts_dtype_kind(input) == TS_KIND_COMPLEX && !info->on_complex)
        return ts_fail("not defined for %s", ts_tensor_describe(x).text);
    p->loop = ts_dtype_computed(input);
    if (*result == TS_NO_DTYPE)
        *result = ts_dtype_is_inexact(input) ? input : ts_reduce_accumulator(p->reduction, input);
    return TS_OK;
}

// Resolves the axes, and counts the elements behind each result.
static ts_status choose_axes(const ts_tensor *x, ts_over over, ts_axes *axes, int64_t *count) {
    *axes = ts_axes_all(x->shape.rank);
    if (over.axes)
        TS_TRY(ts_shape_axes(&x->shape, over.axes, axes));
    *count = 1;
    for (int i = 0; i < x->shape.rank; i++)
        *count *= ts_axes_has(*axes, i) ? x->shape.dims[i] : 1;
    return TS_OK;
}

static ts_shape reduced_shape(const ts_shape *shape, ts_axes axes, bool keepdims) {
    ts_shape result = {0};
    for (int i = 0; i < shape->rank; i++)
        if (keepdims || !ts_axes_has(axes, i))
            result.dims[result.rank++] = ts_axes_has(axes, i) ? 1 : shape->dims[i];
    return result;
}

static ts_status refuse_empty(const ts_tensor *x) {
    return ts_fail("there is no element to pick along an empty axis of %s",
                   ts_tensor_describe(x).text);
}

// With a `correction` that is not NaN, divides by the count less that.
static ts_tensor *fold(ts_reduction reduction, const ts_tensor *x, ts_over over, ts_dtype dtype,
                       double correction) {
    ts_reduce_parameters p = {.reduction = reduction};
    int64_t count;
    if (!x || choose_dtypes(&p, x, &dtype) || choose_axes(x, over, &p.axes, &count))
        return NULL;
    if (count == 0 && ts_reductions[reduction].rule == TS_FOLD_PICK)
        return ts_tensor_checked(NULL, refuse_empty(x));
    p.divisor = isnan(correction) ? 1 : fmax((double)count - correction, 0);
    ts_shape kept = reduced_shape(&x->shape, p.axes, true);
    ts_shape shape = reduced_shape(&x->shape, p.axes, over.keepdims);
    ts_tensor *out = ts_tensor_new(ts_tensor_device(x), dtype, &kept);
    out = out && x->deferred
              ? ts_tensor_checked(out, ts_deferred_reduce(x, &p, out))
              : ts_call_fill(out, (ts_call){TS_KERNEL_REDUCE, .in = {x}, .parameters = &p});
    ts_tensor_replace(&out, ts_reshape(out, &shape));
    return out;
}

// NaT is the least int64, so it wins a minimum and loses a maximum. Taking 1 off wraps it round to
// the greatest, for the reductions that need the opposite.
static ts_tensor *ranked_counts(ts_temps *t, const ts_tensor *times, bool nat_greatest) {
    ts_tensor *counts = ts_temp(t, ts_reinterpret(times, TS_INT64));
    return ts_temp(t, ts_with_integer(TS_OP_subtract, counts, nat_greatest));
}

static ts_tensor *pick_time(ts_reduction reduction, const ts_tensor *x, ts_over over) {
    ts_temps t = {0};
    bool wrapped = reduction == TS_REDUCE_max || reduction == TS_REDUCE_nanmin;
    ts_tensor *picked =
        ts_temp(&t, fold(reduction, ranked_counts(&t, x, wrapped), over, TS_NO_DTYPE, NAN));
    ts_tensor *times =
        ts_reinterpret(ts_temp(&t, ts_with_integer(TS_OP_add, picked, wrapped)), TS_DATETIME);
    if (times)
        times->calendar = x->calendar;
    return ts_temps_end(&t, times);
}

static ts_tensor *reduce(ts_reduction reduction, const ts_tensor *x, ts_over over, ts_dtype dtype) {
    if (x && x->dtype == TS_DATETIME && ts_reductions[reduction].rule == TS_FOLD_PICK)
        return pick_time(reduction, x, over);
    return fold(reduction, x, over, dtype, NAN);
}

ts_tensor *ts_reduce(ts_reduction reduction, const ts_tensor *x, ts_over over, ts_dtype dtype) {
    return TS_OPERATION(
        reduce(reduction, x, over, dtype), ts_reductions[reduction].name, TS_INPUTS(x),
        TS_SETTINGS(TS_LIST("axes", over.axes), TS_FLAG("keepdims", over.keepdims)));
}

static ts_dtype mean_dtype(const ts_tensor *x) {
    return ts_dtype_is_inexact(x->dtype) ? x->dtype : TS_FLOAT64;
}

static ts_tensor *mean(const ts_tensor *x, ts_over over, ts_dtype dtype) {
    if (dtype != TS_NO_DTYPE && !ts_dtype_is_inexact(dtype))
        return ts_fail_null("a mean needs a float or complex dtype, not %s", ts_dtype_name(dtype));
    return x ? fold(TS_REDUCE_sum, x, over, dtype == TS_NO_DTYPE ? mean_dtype(x) : dtype, 0) : NULL;
}

ts_tensor *ts_mean(const ts_tensor *x, ts_over over, ts_dtype dtype) {
    return TS_OPERATION(
        mean(x, over, dtype), "mean", TS_INPUTS(x),
        TS_SETTINGS(TS_LIST("axes", over.axes), TS_FLAG("keepdims", over.keepdims)));
}

static ts_tensor *variance(const ts_tensor *x, ts_over over, double correction) {
    if (!x)
        return NULL;
    ts_temps t = {0};
    ts_dtype dtype = mean_dtype(x);
    ts_tensor *mean = ts_temp(&t, ts_mean(x, (ts_over){over.axes, true}, ts_dtype_computed(dtype)));
    ts_tensor *distance = ts_temp(&t, ts_binary(TS_OP_subtract, x, mean));
    if (ts_dtype_kind(dtype) == TS_KIND_COMPLEX)
        distance = ts_temp(&t, ts_unary(TS_OP_abs, distance));
    return ts_temps_end(
        &t, fold(TS_REDUCE_sum_squares, distance, over, ts_dtype_real(dtype), correction));
}

ts_tensor *ts_variance(const ts_tensor *x, ts_over over, double correction) {
    return TS_OPERATION(variance(x, over, correction), "variance", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("axes", over.axes), TS_FLAG("keepdims", over.keepdims),
                                    TS_NUMBER("correction", correction)));
}

ts_tensor *ts_around_axis(const ts_tensor *x, int64_t axis) {
    int at;
    if (!x || ts_shape_axis(&x->shape, axis, &at))
        return NULL;
    ts_tensor *dense = ts_contiguous(x);
    ts_tensor_replace(&dense,
                      ts_reshape(dense, TS_SHAPE(ts_shape_span(&x->shape, 0, at), x->shape.dims[at],
                                                 ts_shape_span(&x->shape, at + 1, x->shape.rank))));
    return dense;
}

static ts_tensor *extreme_position(const ts_tensor *x, int64_t axis, bool largest, bool keepdims) {
    ts_temps t = {0};
    if (x && x->dtype == TS_DATETIME)
        x = ranked_counts(&t, x, largest);
    ts_reduce_parameters p = {.reduction = largest ? TS_REDUCE_max : TS_REDUCE_min};
    ts_dtype dtype = TS_NO_DTYPE;
    int at;
    if (!x || choose_dtypes(&p, x, &dtype) || ts_shape_axis(&x->shape, axis, &at) ||
        (x->shape.dims[at] == 0 && refuse_empty(x)))
        return ts_temps_end(&t, NULL);
    ts_tensor *rows = ts_temp(&t, ts_around_axis(ts_temp(&t, ts_cast(x, p.loop)), at));
    if (!rows)
        return ts_temps_end(&t, NULL);
    ts_shape kept = reduced_shape(&rows->shape, 1U << 1, true);
    ts_shape shape = reduced_shape(&x->shape, 1U << at, keepdims);
    ts_tensor *out = ts_call_fill(ts_tensor_new(ts_tensor_device(x), TS_INT64, &kept),
                                  (ts_call){TS_KERNEL_EXTREME, .in = {rows}, .parameters = &p});
    return ts_temps_end(&t, ts_reshape(ts_temp(&t, out), &shape));
}

ts_tensor *ts_extreme_position(const ts_tensor *x, int64_t axis, bool largest, bool keepdims) {
    return TS_OPERATION(extreme_position(x, axis, largest, keepdims), largest ? "argmax" : "argmin",
                        TS_INPUTS(x),
                        TS_SETTINGS(TS_INTEGER("axis", axis), TS_FLAG("keepdims", keepdims)));
}

static ts_tensor *scan(ts_reduction reduction, const ts_tensor *x, int64_t axis, ts_dtype dtype) {
    ts_reduce_parameters p = {.reduction = reduction};
    if (!x || choose_dtypes(&p, x, &dtype))
        return NULL;
    ts_temps t = {0};
    // Kernels cast straight to the accumulator, which would not make each element 0 or 1.
    const ts_tensor *terms = p.loop == TS_BOOL ? ts_temp(&t, ts_cast(x, TS_BOOL)) : x;
    ts_tensor *rows = ts_temp(&t, ts_around_axis(terms, axis));
    ts_tensor *out = rows ? ts_tensor_new(ts_tensor_device(x), dtype, &rows->shape) : NULL;
    out = ts_call_fill(out, (ts_call){TS_KERNEL_SCAN, .in = {rows}, .parameters = &p});
    return ts_temps_end(&t, ts_reshape(ts_temp(&t, out), &x->shape));
}

ts_tensor *ts_scan(ts_reduction reduction, const ts_tensor *x, int64_t axis, ts_dtype dtype) {
    return TS_OPERATION(
        scan(reduction, x, axis, dtype), "scan", TS_INPUTS(x),
        TS_SETTINGS(TS_TEXT("reduction", ts_reductions[reduction].name), TS_INTEGER("axis", axis)));
}

static ts_status read_pick(ts_reduction reduction, const ts_tensor *x, int64_t *value) {
    ts_tensor *picked =
        x->size == 1 ? ts_tensor_retain(x) : ts_reduce(reduction, x, (ts_over){0}, TS_NO_DTYPE);
    ts_status status = ts_read(picked, TS_INT64, value);
    ts_tensor_release(picked);
    if (status == TS_OK && x->dtype == TS_UINT64 && *value < 0)
        *value = INT64_MAX;
    return status;
}

ts_status ts_integer_range(const ts_tensor *x, int64_t *least, int64_t *most) {
    *least = INT64_MAX;
    *most = INT64_MIN;
    if (x->size == 0 || ts_tensor_device(x) == &ts_meta)
        return TS_OK;
    TS_TRY(read_pick(TS_REDUCE_min, x, least));
    return read_pick(TS_REDUCE_max, x, most);
}
