// What an operator reads besides whole tensors: attributes, and inputs that are lists or numbers.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/operator.h"
#include "tensor/copy.h"

void ts_refuse(ts_invocation *c, const char *format, ...) {
    if (c->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c->refusal, sizeof c->refusal, format, arguments);
    va_end(arguments);
    c->failed = true;
}

const ts_onnx_attribute *ts_attribute(ts_invocation *c, const char *name, ts_attribute_type type) {
    static const char *const types[] = {"",        "a float", "an integer", "a string", "a tensor",
                                        "a graph", "floats",  "integers",   "strings"};
    const ts_onnx_node *proto = c->node->proto;
    for (int i = 0; i < TS_MIN(proto->attribute_count, 64); i++) {
        if (strcmp(proto->attributes[i].name, name) != 0)
            continue;
        c->attributes_read |= UINT64_C(1) << i;
        if (proto->attributes[i].type == type)
            return &proto->attributes[i];
        ts_refuse(c, "the attribute '%s' must be %s", name, types[type]);
    }
    return NULL;
}

int64_t ts_attribute_int(ts_invocation *c, const char *name, int64_t otherwise) {
    const ts_onnx_attribute *a = ts_attribute(c, name, TS_ATTRIBUTE_INT);
    return a ? a->integers[0] : otherwise;
}

int64_t ts_attribute_needed_int(ts_invocation *c, const char *name) {
    if (!ts_attribute(c, name, TS_ATTRIBUTE_INT))
        ts_refuse(c, "the attribute '%s' is missing", name);
    return ts_attribute_int(c, name, 1);
}

double ts_attribute_float(ts_invocation *c, const char *name, double otherwise) {
    const ts_onnx_attribute *a = ts_attribute(c, name, TS_ATTRIBUTE_FLOAT);
    return a ? a->floats[0] : otherwise;
}

const char *ts_attribute_string(ts_invocation *c, const char *name, const char *otherwise) {
    const ts_onnx_attribute *a = ts_attribute(c, name, TS_ATTRIBUTE_STRING);
    return a ? a->strings[0] : otherwise;
}

ts_list ts_attribute_list(ts_invocation *c, const char *name) {
    const ts_onnx_attribute *a = ts_attribute(c, name, TS_ATTRIBUTE_INTS);
    ts_list list = {a != NULL};
    if (a && a->count > TS_COUNT(list.items))
        ts_refuse(c, "the attribute '%s' has %d entries, which is too many", name, a->count);
    else if (a)
        memcpy(list.items, a->integers, (size_t)(list.count = a->count) * sizeof *list.items);
    return list;
}

static bool read_input(ts_invocation *c, const ts_tensor *x, ts_dtype dtype, void *values) {
    if (ts_read(x, dtype, values))
        ts_refuse(c, "%s", ts_error_message());
    return !c->failed;
}

ts_list ts_input_list(ts_invocation *c, int index) {
    const ts_tensor *x = ts_input(c, index);
    ts_list list = {x != NULL};
    if (x &&
        (x->size > TS_COUNT(list.items) || x->shape.rank > 1 || !ts_dtype_is_integer(x->dtype)))
        ts_refuse(c, "input %d must be a short list of integers", index);
    else if (x && read_input(c, x, TS_INT64, list.items))
        list.count = (int)x->size;
    return list;
}

ts_list ts_moved_list(ts_invocation *c, const char *name, int since, int index) {
    if (c->opset < since && ts_input(c, index))
        ts_refuse(c, "'%s' is an attribute before opset %d, not an input", name, since);
    return c->opset < since ? ts_attribute_list(c, name) : ts_input_list(c, index);
}

ts_shape ts_list_shape(ts_invocation *c, ts_list list) {
    ts_shape shape = {0};
    for (int i = 0; i < list.count; i++)
        if (ts_shape_append(&shape, list.items[i]))
            ts_refuse(c, "%s", ts_error_message());
    return shape;
}

static void read_one(ts_invocation *c, int index, ts_dtype dtype, void *value) {
    const ts_tensor *x = ts_input(c, index);
    if (x && (x->size != 1 || !ts_dtype_is_number(x->dtype)))
        ts_refuse(c, "input %d must be one number", index);
    else if (x)
        read_input(c, x, dtype, value);
}

int64_t ts_input_int(ts_invocation *c, int index, int64_t otherwise) {
    read_one(c, index, TS_INT64, &otherwise);
    return otherwise;
}

double ts_input_float(ts_invocation *c, int index, double otherwise) {
    read_one(c, index, TS_FLOAT64, &otherwise);
    return otherwise;
}
