// What a model's inputs accept.
#include <stdio.h>
#include <string.h>

#include "graph/model.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/reduce.h"

ts_port_text ts_port_describe(const ts_onnx_port *port) {
    ts_port_text result;
    char *at = result.text;
    at += sprintf(at, "%s%s", port->dtype == TS_NO_DTYPE ? port->kind : ts_dtype_name(port->dtype),
                  port->ranked ? " (" : "");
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

ts_tensor *ts_port_admit(const ts_onnx_port *port, const ts_tensor *x) {
    ts_dtype dtype = port->dtype == TS_NO_DTYPE ? x->dtype : port->dtype;
    if (strcmp(port->kind, "tensor") != 0 || !shape_fits(port, &x->shape) ||
        (dtype != x->dtype && !converts(x->dtype, dtype)))
        return ts_fail_null("input '%s' takes %s, not %s", port->name, ts_port_describe(port).text,
                            ts_tensor_describe(x).text);
    ts_tensor *converted = ts_cast(x, dtype);
    if (converted && dtype != x->dtype && require_no_loss(x, converted)) {
        ts_tensor_replace(&converted, NULL);
        ts_error_prefix("input '%s' takes %s, and was given %s", port->name, ts_dtype_name(dtype),
                        ts_dtype_name(x->dtype));
    }
    return converted;
}
