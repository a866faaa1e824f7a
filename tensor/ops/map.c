#include "tensor/ops/map.h"

#include <stdio.h>
#include <string.h>

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map_special.h"
#include "tensor/ops/table.h"
#include "tensor/ops/view.h"

const ts_op_info ts_ops[TS_OP_COUNT] = {
#define OP(name, arity, rule, on_bool, on_integer, on_float, on_complex, help)           \
    {#name,                                                                              \
     help,                                                                               \
     arity,                                                                              \
     TS_RULE_##rule,                                                                     \
     {TS_GIVEN(on_bool), TS_GIVEN(on_integer), TS_GIVEN(on_integer), TS_GIVEN(on_float), \
      TS_GIVEN(on_complex)}},
#include "tensor/ops/ops.def"
#undef OP
};

ts_status ts_map_refuse(const ts_tensor *const *in, int count, const char *reason) {
    char list[TS_MESSAGE_SIZE] = "";
    for (int i = 0; i < count && i < 3; i++) {
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? " and " : "",
                 ts_tensor_describe(in[i]).text);
    }
    return ts_fail("%s %s", reason, list);
}

// Signed and unsigned integers are one category to a weak scalar.
static int category(ts_dtype dtype) {
    return ts_dtype_is_integer(dtype) ? TS_KIND_SIGNED : (int)ts_dtype_kind(dtype);
}

static ts_status promote_all(const ts_tensor *const *in, int count, bool inexact, ts_dtype *dtype) {
    ts_dtype met[2] = {TS_NO_DTYPE, TS_NO_DTYPE}; // among the strong, and among the weak
    for (int i = 0; i < count; i++) {
        ts_dtype own = inexact ? ts_dtype_inexact(in[i]->dtype) : in[i]->dtype;
        ts_dtype *so_far = &met[in[i]->weak], before = *so_far;
        *so_far = before == TS_NO_DTYPE ? own : ts_dtype_promote(before, own);
        if (*so_far == TS_NO_DTYPE)
            return ts_fail("%s and %s have no common dtype: convert one with astype",
                           ts_dtype_name(before), ts_tensor_describe(in[i]).text);
    }
    if (met[0] == TS_NO_DTYPE || met[1] == TS_NO_DTYPE)
        *dtype = met[met[0] == TS_NO_DTYPE];
    else if (ts_dtype_is_number(met[0]) && category(met[1]) <= category(met[0]))
        *dtype = met[0];
    else
        *dtype = ts_dtype_promote(met[0], met[1]);
    return *dtype == TS_NO_DTYPE ? ts_map_refuse(in, count, "there is no common dtype for") : TS_OK;
}

ts_status ts_result_dtype(const ts_tensor *const *in, int count, ts_dtype *dtype) {
    return promote_all(in, count, false, dtype);
}

static bool has_weak_float(const ts_tensor *const *in, int count) {
    for (int i = 0; i < count; i++)
        if (in[i]->weak && ts_dtype_is_inexact(in[i]->dtype))
            return true;
    return false;
}

// The dtype to which the operands are brought.
static ts_status working_dtype(const ts_op_info *info, const ts_tensor *const *in,
                               ts_dtype *dtype) {
    int first = info->rule == TS_RULE_SELECT, count = info->arity - first;
    bool inexact = info->rule == TS_RULE_INEXACT && !has_weak_float(in, count);
    TS_TRY(promote_all(in + first, count, inexact, dtype));
    if (info->rule == TS_RULE_SELECT && !ts_dtype_is_number(*dtype))
        return TS_OK;
    if (ts_dtype_kind(*dtype) != TS_KIND_STRING)
        TS_TRY(ts_dtype_require_number(*dtype));
    if (info->rule == TS_RULE_LOGIC && *dtype != TS_STRING)
        *dtype = TS_BOOL;
    if (info->rule == TS_RULE_NUMBER && *dtype == TS_BOOL)
        *dtype = TS_INT8;
    if (info->rule == TS_RULE_DIVIDE && ts_dtype_kind(*dtype) < TS_KIND_FLOAT)
        *dtype = TS_FLOAT64;
    return TS_OK;
}

static bool is_defined(ts_op op, ts_dtype dtype) {
    if (dtype == TS_STRING)
        return op == TS_OP_add || op == TS_OP_where ||
               (op >= TS_OP_equal && op <= TS_OP_greater_equal);
    return !ts_dtype_is_number(dtype) || ts_ops[op].on_kind[ts_dtype_kind(dtype)];
}

static ts_dtype result_of(ts_rule rule, ts_dtype dtype) {
    if (rule == TS_RULE_COMPARE)
        return TS_BOOL;
    return rule == TS_RULE_REAL ? ts_dtype_real(dtype) : dtype;
}

static ts_status check_out(const ts_tensor *out, ts_dtype dtype, const ts_shape *shape) {
    TS_TRY(ts_layout_require_writable(out));
    if (!ts_shape_equal(shape, &out->shape) || !ts_dtype_same_kind(dtype, out->dtype))
        return ts_fail("the result is %s %s, which cannot be written to %s", ts_dtype_name(dtype),
                       ts_shape_format(shape).text, ts_tensor_describe(out).text);
    return TS_OK;
}

static ts_tensor *deliver(const ts_tensor *result, const ts_tensor *out) {
    if (!result || check_out(out, result->dtype, &result->shape) || ts_copy_into(out, result))
        return NULL;
    return ts_tensor_retain(out);
}

ts_tensor *ts_deliver(const ts_tensor *result, const ts_tensor *out) {
    return TS_OPERATION(deliver(result, out), "cast", TS_INPUTS(result), .written = out);
}

// The result is laid out like the first operand that has all its axes, so that a chain of
// operations on a transposed or channels-last tensor never has to reorder it.
static ts_tensor *result_new(const ts_tensor *const *in, int count, ts_dtype dtype,
                             const ts_shape *shape, bool unfilled) {
    ts_device *device = ts_device_common(in, count);
    bool weak = true;
    int order[TS_MAX_RANK], *chosen = NULL;
    for (int i = 0; i < count; i++) {
        weak &= in[i]->weak;
        if (!chosen && shape->rank > 1 && ts_shape_equal(&in[i]->shape, shape) &&
            !ts_layout_is_broadcast(in[i]))
            ts_layout_order(in[i], chosen = order);
    }
    ts_tensor *result = device ? (unfilled ? ts_tensor_new_unfilled
                                           : ts_tensor_new_ordered)(device, dtype, shape, chosen)
                               : NULL;
    if (result)
        result->weak = weak;
    return result;
}

static ts_status common_shape(const ts_tensor *const *in, int count, ts_shape *shape) {
    *shape = in[0]->shape;
    for (int i = 1; i < count; i++)
        TS_TRY(ts_shape_broadcast(shape, &in[i]->shape));
    return TS_OK;
}

static ts_tensor *make_output(ts_op op, const ts_tensor *const *in, ts_dtype dtype,
                              const ts_tensor *out) {
    int count = ts_ops[op].arity;
    ts_shape shape;
    if (common_shape(in, count, &shape))
        return NULL;
    if (!out)
        return result_new(in, count, dtype, &shape, false);
    ts_shape wider = shape;
    if (ts_shape_broadcast(&wider, &out->shape) == TS_OK)
        shape = wider;
    return check_out(out, dtype, &shape) ? NULL : ts_tensor_retain(out);
}

// Gives the operand as the kernel must see it; a replacement is left in *made.
static const ts_tensor *prepare(const ts_tensor *x, ts_dtype dtype, const ts_tensor *out,
                                ts_tensor **made) {
    if (x->weak && x->dtype == TS_INT64 && !ts_dtype_holds(dtype, ts_weak_value(x)))
        return ts_fail_null("%" PRId64 " is out of range for %s", ts_weak_value(x),
                            ts_dtype_name(dtype));
    // A literal is rounded to float16 before it is widened to float32, as in NumPy.
    if (dtype == TS_BOOL ? x->dtype != TS_BOOL : x->weak && dtype != ts_dtype_computed(dtype))
        return *made = ts_cast(x, dtype);
    if (out && ts_layout_may_overlap(out, x) && !ts_layout_same(out, x))
        return *made = ts_copy(x);
    return x;
}

static ts_tensor *run(ts_op op, const ts_tensor *const *in, ts_dtype dtype, const ts_tensor *out) {
    const ts_op_info *info = &ts_ops[op];
    ts_dtype loop = ts_dtype_computed(dtype);
    ts_map_parameters parameters = {op, loop, result_of(info->rule, loop)};
    ts_call call = {TS_KERNEL_MAP, .parameters = &parameters};
    ts_tensor *result = make_output(op, in, result_of(info->rule, dtype), out), *made[3] = {0};
    for (int i = 0; result && i < info->arity; i++) {
        bool condition = info->rule == TS_RULE_SELECT && i == 0;
        call.in[i] = prepare(in[i], condition ? TS_BOOL : dtype, result, &made[i]);
        result = ts_tensor_checked(result, call.in[i] ? TS_OK : TS_FAILED);
    }
    result = ts_call_fill(result, call);
    for (int i = 0; i < info->arity; i++)
        ts_tensor_release(made[i]);
    return result;
}

// Whether the kernel can write straight to `out` and round just as it would for a new result.
static bool writes_directly(ts_dtype dtype, const ts_tensor *out) {
    return !out ||
           (dtype != TS_STRING && (dtype == out->dtype || dtype == ts_dtype_computed(dtype)));
}

static ts_tensor *map_now(ts_op op, const ts_tensor *const *in, const ts_tensor *out) {
    const ts_op_info *info = &ts_ops[op];
    for (int i = 0; i < info->arity; i++)
        if (!in[i])
            return NULL;
    ts_map_composite composite = ts_map_special(op, in);
    ts_dtype dtype = TS_NO_DTYPE;
    if (!composite && (working_dtype(info, in, &dtype) || ts_map_check_values(op, in, dtype)))
        return NULL;
    if (!composite && op == TS_OP_nextafter && dtype != ts_dtype_computed(dtype))
        composite = ts_map_next_half;
    if (!composite && !is_defined(op, dtype))
        return ts_tensor_checked(NULL, ts_map_refuse(in, info->arity, "not defined for"));
    if (!composite && writes_directly(dtype, out))
        return run(op, in, dtype, out);
    ts_tensor *result = composite ? composite(op, in) : run(op, in, dtype, NULL);
    if (out && result && result->size < out->size)
        ts_tensor_replace(&result, ts_broadcast_to(result, &out->shape));
    if (out)
        ts_tensor_replace(&result, ts_deliver(result, out));
    return result;
}

static ts_tensor *map_traced(ts_op op, const ts_tensor *const *in, const ts_tensor *out) {
    return TS_OPERATION(map_now(op, in, out), ts_ops[op].name, .input_count = ts_ops[op].arity,
                        .inputs = in, .written = out);
}

// A tracer hears of an operation afterwards, and a derivative may need the operands as they were.
static ts_tensor *map_sparing_operands(ts_op op, const ts_tensor *const *in, const ts_tensor *out) {
    ts_temps t = {0};
    const ts_tensor *spared[3] = {0};
    for (int i = 0; i < ts_ops[op].arity; i++) {
        spared[i] = in[i];
        if (in[i] && (in[i]->storage == out->storage || ts_layout_may_overlap(in[i], out)))
            spared[i] = ts_temp(&t, ts_copy(in[i]));
    }
    return ts_temps_end(&t, map_traced(op, spared, out));
}

ts_tensor *ts_map(ts_op op, const ts_tensor *const *in, const ts_tensor *out) {
    if (out && ts_is_tracing() && op != TS_OP_add && op != TS_OP_subtract)
        return map_sparing_operands(op, in, out);
    return map_traced(op, in, out);
}

// Whether it is one plain kernel on one device, that has no need to look at its operands first.
static bool can_wait(ts_op op, const ts_tensor *const *in, ts_dtype *dtype) {
    const ts_op_info *info = &ts_ops[op];
    const ts_device *device = ts_device_common(in, info->arity);
    bool plain = device && device != &ts_meta && !ts_map_special(op, in) &&
                 working_dtype(info, in, dtype) == TS_OK && ts_dtype_is_number(*dtype) &&
                 is_defined(op, *dtype) && op != TS_OP_nextafter &&
                 (op != TS_OP_power || ts_dtype_kind(*dtype) != TS_KIND_SIGNED),
         has_axes = false;
    for (int i = 0; plain && i < info->arity; i++) {
        bool wants_bool = *dtype == TS_BOOL || (info->rule == TS_RULE_SELECT && i == 0);
        plain = in[i]->size > 0 && ts_dtype_is_number(in[i]->dtype) &&
                (!wants_bool || in[i]->dtype == TS_BOOL) &&
                (ts_tensor_device(in[i]) == device || ts_tensor_is_literal(in[i]));
        has_axes |= in[i]->shape.rank > 0;
    }
    return plain && has_axes;
}

static ts_tensor *record(ts_op op, const ts_tensor *const *in, ts_dtype dtype) {
    const ts_op_info *info = &ts_ops[op];
    ts_temps t = {0};
    ts_shape shape;
    const ts_tensor *prepared[3];
    bool ready = common_shape(in, info->arity, &shape) == TS_OK;
    for (int i = 0; ready && i < info->arity; i++) {
        ts_tensor *made = NULL;
        ready = (prepared[i] = prepare(
                     in[i], info->rule == TS_RULE_SELECT && i == 0 ? TS_BOOL : dtype, NULL, &made));
        ts_temp(&t, made);
    }
    ts_dtype loop = ts_dtype_computed(dtype);
    ts_tensor *unfilled =
        ready ? result_new(in, info->arity, result_of(info->rule, dtype), &shape, true) : NULL;
    return ts_temps_end(
        &t, ts_deferred_record(unfilled, (ts_map_parameters){op, loop, result_of(info->rule, loop)},
                               prepared, info->arity));
}

static ts_tensor *map_later(ts_op op, const ts_tensor *const *in) {
    ts_dtype dtype;
    op = ts_map_simpler(op, in);
    if (can_wait(op, in, &dtype))
        return record(op, in, dtype);
    for (int i = 0; i < ts_ops[op].arity; i++)
        if (ts_deferred_run(in[i]))
            return NULL;
    return ts_map(op, in, NULL);
}

ts_tensor *ts_map_deferred(ts_op op, const ts_tensor *const *in) {
    return TS_OPERATION(map_later(op, in), ts_ops[op].name, .input_count = ts_ops[op].arity,
                        .inputs = in);
}

ts_tensor *ts_unary(ts_op op, const ts_tensor *a) {
    return ts_ternary(op, a, NULL, NULL);
}

ts_tensor *ts_binary(ts_op op, const ts_tensor *a, const ts_tensor *b) {
    return ts_ternary(op, a, b, NULL);
}

ts_tensor *ts_ternary(ts_op op, const ts_tensor *a, const ts_tensor *b, const ts_tensor *c) {
    return ts_map(op, (const ts_tensor *[]){a, b, c}, NULL);
}

static ts_tensor *with_literal(ts_op op, const ts_tensor *a, ts_tensor *literal) {
    ts_tensor_replace(&literal, ts_binary(op, a, literal));
    return literal;
}

ts_tensor *ts_with_float(ts_op op, const ts_tensor *a, double b) {
    return with_literal(op, a, ts_weak_float(b));
}

ts_tensor *ts_with_integer(ts_op op, const ts_tensor *a, int64_t b) {
    return with_literal(op, a, ts_weak_integer(b));
}
