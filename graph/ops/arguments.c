// What an operator reads besides whole tensors: attributes, and inputs that are lists or numbers.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/ops/operator.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"

void ts_refuse(ts_invocation *c, const char *format, ...) {
    if (c->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c->refusal, sizeof c->refusal, format, arguments);
    va_end(arguments);
    c->failed = true;
}

// The attribute's place, or -1. It then counts as read.
static int find(ts_invocation *c, const char *name, size_t length) {
    const ts_onnx_node *proto = c->node->proto;
    for (int i = 0; i < TS_MIN(proto->attribute_count, 64); i++)
        if (strncmp(proto->attributes[i].name, name, length) == 0 &&
            !proto->attributes[i].name[length]) {
            c->attributes_read |= UINT64_C(1) << i;
            return i;
        }
    return -1;
}

const ts_onnx_attribute *ts_attribute(ts_invocation *c, const char *name, ts_attribute_type type) {
    static const char *const types[] = {
        "",        "a float", "an integer", "a string", "a tensor",
        "a graph", "floats",  "integers",   "strings",  [TS_ATTRIBUTE_TYPE] = "a type"};
    int at = find(c, name, strlen(name));
    if (at >= 0 && c->node->proto->attributes[at].type == type)
        return &c->node->proto->attributes[at];
    if (at >= 0)
        ts_refuse(c, "the attribute '%s' must be %s", name, types[type]);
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

// Moves past a word and its space.
static const char *next_word(const char *words) {
    words += strcspn(words, " ");
    return words + (*words == ' ');
}

int ts_attribute_choice(ts_invocation *c, const char *name, const char *names) {
    const char *given = ts_attribute_string(c, name, NULL);
    int place = 0;
    for (const char *word = names; given && *word; word = next_word(word), place++)
        if (strlen(given) == strcspn(word, " ") && strncmp(word, given, strlen(given)) == 0)
            return place;
    if (given)
        ts_refuse(c, "%s is '%.60s', and must be one of: %s", name, given, names);
    return 0;
}

ts_dtype ts_attribute_dtype(ts_invocation *c, const char *name, ts_dtype otherwise) {
    int64_t number = ts_attribute_int(c, name, 0);
    if (number && ts_onnx_dtype(number, &otherwise))
        ts_refuse(c, "%s: %s", name, ts_error_message());
    return otherwise;
}

static ts_tensor *tensor_of(ts_onnx_model *file, const ts_onnx_attribute *a) {
    const ts_shape *shape = a->type >= TS_ATTRIBUTE_FLOATS ? TS_SHAPE(a->count) : TS_SCALAR_SHAPE;
    if (a->type == TS_ATTRIBUTE_TENSOR)
        return ts_onnx_load(file, a->tensor);
    if (a->type == TS_ATTRIBUTE_FLOAT || a->type == TS_ATTRIBUTE_FLOATS)
        return ts_tensor_from(TS_FLOAT32, shape, a->floats);
    if (a->type == TS_ATTRIBUTE_INT || a->type == TS_ATTRIBUTE_INTS)
        return ts_tensor_from(TS_INT64, shape, a->integers);
    if (a->type != TS_ATTRIBUTE_STRING && a->type != TS_ATTRIBUTE_STRINGS)
        return ts_fail_null("the attribute '%s' must hold numbers or strings", a->name);
    ts_tensor *x = ts_tensor_new(ts_host(), TS_STRING, shape);
    for (int i = 0; x && i < x->size; i++)
        x = ts_tensor_checked(x, ts_text_set(x, i, a->strings[i], strlen(a->strings[i])));
    return x;
}

static const ts_tensor *kept_tensor(ts_invocation *c, int at) {
    if (at >= 0 && !c->node->lists[at] &&
        !(c->node->lists[at] = tensor_of(c->model->file, &c->node->proto->attributes[at])))
        ts_refuse(c, "%s", ts_error_message());
    return at >= 0 ? c->node->lists[at] : NULL;
}

const ts_tensor *ts_attribute_tensor(ts_invocation *c, const char *name) {
    const ts_tensor *x = kept_tensor(c, find(c, name, strlen(name)));
    return x && x->size ? x : NULL;
}

const ts_tensor *ts_attribute_needed_tensor(ts_invocation *c, const char *names) {
    const ts_tensor *found = NULL;
    for (const char *word = names; *word; word = next_word(word)) {
        const ts_tensor *x = kept_tensor(c, find(c, word, strcspn(word, " ")));
        found = x && (!found || !found->size) ? x : found;
    }
    if (!found)
        ts_refuse(c, "it needs %s: %s",
                  strchr(names, ' ') ? "one of the attributes" : "the attribute", names);
    return found;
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
