// What a model's inputs accept.
#include <stdio.h>

#include "graph/model/model.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"

static const char *dtype_text(const ts_onnx_port *port) {
    return port->dtype == TS_NO_DTYPE ? "tensor" : ts_dtype_name(port->dtype);
}

ts_port_text ts_port_describe(const ts_onnx_port *port) {
    ts_port_text result;
    char *at = result.text;
    for (; port->element; port = port->element) {
        if (port->kind == TS_PORT_MAP)
            at += sprintf(at, "map from %s to ", dtype_text(port));
        else
            at += sprintf(at, "%s", port->kind == TS_PORT_SEQUENCE ? "sequence of " : "optional ");
    }
    at += sprintf(at, "%s%s", dtype_text(port), port->ranked ? " (" : "");
    for (int i = 0; i < port->shape.rank; i++) {
        at += sprintf(at, "%s", i ? ", " : "");
        if (port->shape.dims[i] >= 0)
            at += sprintf(at, "%" PRId64, port->shape.dims[i]);
        else
            at += sprintf(at, "%.26s", port->symbols[i] ? port->symbols[i] : "?");
    }
    sprintf(at, "%s", port->ranked ? ")" : "");
    return result;
}

// A symbol is not held to one length, since exporters give one name to lengths that differ.
static bool shape_fits(const ts_onnx_port *port, const ts_shape *shape) {
    if (port->ranked && port->shape.rank != shape->rank)
        return false;
    for (int i = 0; i < port->shape.rank; i++)
        if (port->shape.dims[i] >= 0 && port->shape.dims[i] != shape->dims[i])
            return false;
    return true;
}

// Floats may round, but must stay finite; anything else must stay exactly what it was.
static ts_status require_no_loss(const ts_tensor *x, const ts_tensor *converted) {
    ts_temps t = {0};
    if (ts_dtype_is_inexact(converted->dtype)) {
        x = ts_temp(&t, ts_unary(TS_OP_isfinite, x));
        converted = ts_temp(&t, ts_unary(TS_OP_isfinite, converted));
    }
    ts_tensor *kept =
        ts_temp(&t, ts_reduce(TS_REDUCE_all, ts_temp(&t, ts_binary(TS_OP_equal, x, converted)),
                              (ts_over){0}, TS_NO_DTYPE));
    bool all = false;
    TS_TRY(ts_temps_end_status(&t, kept ? ts_read(kept, TS_BOOL, &all) : TS_FAILED));
    return all ? TS_OK : ts_fail("a value does not fit");
}

static bool converts(ts_dtype from, ts_dtype to) {
    if (!ts_dtype_is_number(from) || !ts_dtype_is_number(to))
        return false;
    return ts_dtype_is_inexact(from) ? ts_dtype_kind(from) <= ts_dtype_kind(to) : true;
}

static void *fail_unfit(const ts_onnx_port *port, const ts_tensor *x) {
    return ts_fail_null("input '%s' takes %s, not %s", port->name, ts_port_describe(port).text,
                        ts_value_describe(x).text);
}

static ts_tensor *admit_tensor(const ts_onnx_port *port, const ts_tensor *x) {
    ts_dtype dtype = port->dtype == TS_NO_DTYPE ? x->dtype : port->dtype;
    if (!shape_fits(port, &x->shape) || (dtype != x->dtype && !converts(x->dtype, dtype)))
        return fail_unfit(port, x);
    ts_tensor *converted = ts_cast(x, dtype);
    if (converted && dtype != x->dtype && require_no_loss(x, converted)) {
        ts_tensor_replace(&converted, NULL);
        ts_error_prefix("input '%s' takes %s, and was given %s", port->name, ts_dtype_name(dtype),
                        ts_dtype_name(x->dtype));
    }
    return converted;
}

static ts_tensor *admit_item(const ts_onnx_port *port, const ts_collection *given, int index) {
    if (given->kind == TS_SEQUENCE)
        return ts_port_admit(port->element, given->items[index]);
    ts_onnx_port part = {port->name,
                         .dtype = index == TS_KEYS ? port->dtype : port->element->dtype};
    return admit_tensor(&part, given->items[index]);
}

ts_tensor *ts_port_admit(const ts_onnx_port *port, const ts_tensor *x) {
    const ts_collection *given = ts_collection_in(x);
    if (port->kind == TS_PORT_OPTIONAL)
        return given && given->kind == TS_NOTHING ? ts_tensor_retain(x)
                                                  : ts_port_admit(port->element, x);
    if (port->kind == TS_PORT_TENSOR)
        return given ? fail_unfit(port, x) : admit_tensor(port, x);
    if (!given || given->kind != (port->kind == TS_PORT_MAP ? TS_MAP : TS_SEQUENCE))
        return fail_unfit(port, x);
    ts_tensor *admitted = ts_collection_new(given->kind, given->count);
    for (int i = 0; admitted && i < given->count; i++)
        ts_collection_set(&admitted, i, admit_item(port, given, i));
    return admitted;
}
