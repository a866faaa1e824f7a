// The messages of onnx.proto. Each enum gives the numbers of a message's fields.
#include "io/onnx/proto.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "io/file.h"
#include "tensor/heap.h"

typedef ts_status (*parser)(ts_arena *arena, ts_wire message, void *item);

static ts_status fail_damaged(const char *part) {
    return ts_fail("the model is damaged, in %s", part);
}

static ts_status require_well_formed(ts_wire message, const char *part) {
    for (ts_field field; ts_wire_next(&message, &field);)
        continue;
    return message.missing ? fail_damaged(part) : TS_OK;
}

static ts_status parse_text(ts_arena *arena, ts_wire bytes, void *text) {
    return (*(const char **)text = ts_arena_text(arena, bytes.at, ts_wire_size(bytes))) ? TS_OK
                                                                                        : TS_FAILED;
}

static ts_status find_text(ts_arena *arena, ts_wire message, uint32_t number, const char **text) {
    return parse_text(arena, ts_wire_find(message, number).bytes, text);
}

static ts_status find_domain(ts_arena *arena, ts_wire message, uint32_t number,
                             const char **domain) {
    TS_TRY(find_text(arena, message, number, domain));
    *domain = strcmp(*domain, "ai.onnx") == 0 ? "" : *domain;
    return TS_OK;
}

static void *list_new(ts_arena *arena, int64_t length, size_t size, int *count) {
    *count = (int)TS_MIN(length, INT_MAX);
    return length > INT_MAX ? ts_fail_null("a list in the model is too long")
                            : ts_arena_alloc(arena, (size_t)length, size);
}

static void *parse_list(ts_arena *arena, ts_wire message, uint32_t number, parser parse,
                        size_t size, int *count) {
    char *items = list_new(arena, ts_wire_count(message, number), size, count), *item = items;
    for (ts_field field; items && ts_wire_next(&message, &field);) {
        if (field.number != number)
            continue;
        if (parse(arena, field.bytes, item))
            return NULL;
        item += size;
    }
    return items;
}

#define PARSE_LIST(number, parse, items, count)                                             \
    TS_TRY(((items) = parse_list(arena, message, number, parse, sizeof *(items), &(count))) \
               ? TS_OK                                                                      \
               : TS_FAILED)

static ts_status parse_tensor(ts_arena *arena, ts_wire message, void *item) {
    enum { DIMS = 1, DATA_TYPE = 2, NAME = 8 };
    ts_onnx_tensor *tensor = item;
    TS_TRY(require_well_formed(message, "a tensor"));
    tensor->message = message;
    TS_TRY(find_text(arena, message, NAME, &tensor->name));
    ts_wire_numbers dims = {message, DIMS, TS_WIRE_VARINT};
    for (uint64_t length; ts_wire_next_number(&dims, &length);)
        TS_TRY(ts_shape_append(&tensor->shape, (int64_t)length));
    if (ts_shape_size(&tensor->shape, &(int64_t){0}) ||
        ts_onnx_dtype((int64_t)ts_wire_find(message, DATA_TYPE).value, &tensor->dtype))
        return ts_fail_within("tensor '%s'", tensor->name);
    return TS_OK;
}

// A lone number that is absent is zero.
static ts_status parse_numbers(ts_arena *arena, ts_wire_numbers numbers, bool lone,
                               ts_onnx_attribute *a) {
    uint64_t value;
    int64_t length = 0;
    for (ts_wire_numbers counter = numbers; ts_wire_next_number(&counter, &value);)
        length++;
    if (!(a->integers = list_new(arena, TS_MAX(length, lone), sizeof *a->integers, &a->count)))
        return TS_FAILED;
    for (int i = 0; ts_wire_next_number(&numbers, &value); i++) {
        if (numbers.type == TS_WIRE_FIXED32)
            a->floats[i] = ts_wire_float(value);
        else
            a->integers[i] = (int64_t)value;
    }
    return TS_OK;
}

// The field that holds a value has the number of its type, plus one.
static ts_attribute_type attribute_type(ts_wire message) {
    enum { TYPE = 20 };
    uint64_t type = ts_wire_find(message, TYPE).value;
    for (uint32_t guess = TS_ATTRIBUTE_FLOAT; !type && guess <= TS_ATTRIBUTE_STRINGS; guess++)
        type = ts_wire_count(message, guess + 1) ? guess : 0;
    return (ts_attribute_type)TS_MIN(type, 255);
}

static ts_status parse_graph(ts_arena *arena, ts_wire message, ts_onnx_graph *graph);

static ts_status parse_subgraph(ts_arena *arena, ts_wire message, ts_onnx_attribute *a) {
    enum { DEEPEST = 64 };
    static _Thread_local int depth;
    if (depth == DEEPEST)
        return ts_fail("the model has graphs inside graphs over %d deep", DEEPEST);
    depth++;
    a->graph = list_new(arena, 1, sizeof *a->graph, &a->count);
    ts_status status = a->graph ? parse_graph(arena, message, a->graph) : TS_FAILED;
    depth--;
    return status;
}

static ts_status parse_attribute(ts_arena *arena, ts_wire message, void *item) {
    enum { NAME = 1 };
    ts_onnx_attribute *a = item;
    TS_TRY(require_well_formed(message, "an attribute"));
    TS_TRY(find_text(arena, message, NAME, &a->name));
    a->type = attribute_type(message);
    uint32_t number = a->type + 1;
    switch (a->type) {
    case TS_ATTRIBUTE_FLOAT:
    case TS_ATTRIBUTE_FLOATS:
        return parse_numbers(arena, (ts_wire_numbers){message, number, TS_WIRE_FIXED32},
                             a->type == TS_ATTRIBUTE_FLOAT, a);
    case TS_ATTRIBUTE_INT:
    case TS_ATTRIBUTE_INTS:
        return parse_numbers(arena, (ts_wire_numbers){message, number, TS_WIRE_VARINT},
                             a->type == TS_ATTRIBUTE_INT, a);
    case TS_ATTRIBUTE_STRING:
        a->strings = list_new(arena, 1, sizeof *a->strings, &a->count);
        return a->strings ? find_text(arena, message, number, a->strings) : TS_FAILED;
    case TS_ATTRIBUTE_STRINGS:
        PARSE_LIST(number, parse_text, a->strings, a->count);
        return TS_OK;
    case TS_ATTRIBUTE_TENSOR:
        a->tensor = list_new(arena, 1, sizeof *a->tensor, &a->count);
        return a->tensor ? parse_tensor(arena, ts_wire_find(message, number).bytes, a->tensor)
                         : TS_FAILED;
    case TS_ATTRIBUTE_GRAPH:
        return parse_subgraph(arena, ts_wire_find(message, number).bytes, a);
    default:
        return TS_OK; // no operator reads it, so its node will be refused
    }
}

static ts_status parse_node(ts_arena *arena, ts_wire message, void *item) {
    enum { INPUT = 1, OUTPUT = 2, NAME = 3, OP_TYPE = 4, ATTRIBUTE = 5, DOMAIN = 7 };
    ts_onnx_node *node = item;
    TS_TRY(require_well_formed(message, "a node"));
    TS_TRY(find_text(arena, message, NAME, &node->name));
    TS_TRY(find_text(arena, message, OP_TYPE, &node->op));
    TS_TRY(find_domain(arena, message, DOMAIN, &node->domain));
    PARSE_LIST(INPUT, parse_text, node->inputs, node->input_count);
    PARSE_LIST(OUTPUT, parse_text, node->outputs, node->output_count);
    PARSE_LIST(ATTRIBUTE, parse_attribute, node->attributes, node->attribute_count);
    return TS_OK;
}

static ts_status parse_port_shape(ts_arena *arena, ts_wire message, ts_onnx_port *port) {
    enum { DIM = 1, DIM_VALUE = 1, DIM_PARAM = 2 };
    for (ts_field dim; ts_wire_next(&message, &dim);) {
        if (dim.number != DIM)
            continue;
        ts_field value = ts_wire_find(dim.bytes, DIM_VALUE),
                 symbol = ts_wire_find(dim.bytes, DIM_PARAM);
        TS_TRY(ts_shape_append(&port->shape, value.number ? TS_MAX((int64_t)value.value, -1) : -1));
        if (ts_wire_size(symbol.bytes))
            TS_TRY(parse_text(arena, symbol.bytes, &port->symbols[port->shape.rank - 1]));
    }
    return TS_OK;
}

static ts_status parse_port(ts_arena *arena, ts_wire message, void *item) {
    enum { NAME = 1, TYPE = 2, TENSOR_TYPE = 1, ELEM_TYPE = 1, SHAPE = 2 };
    static const char *const kinds[] = {
        [4] = "sequence", [5] = "map", [8] = "sparse tensor", [9] = "optional"};
    ts_onnx_port *port = item;
    *port = (ts_onnx_port){.kind = "tensor", .dtype = TS_NO_DTYPE};
    TS_TRY(require_well_formed(message, "an input or output"));
    TS_TRY(find_text(arena, message, NAME, &port->name));
    ts_wire type = ts_wire_find(message, TYPE).bytes,
            tensor = ts_wire_find(type, TENSOR_TYPE).bytes;
    for (int i = 0; i < TS_COUNT(kinds); i++)
        port->kind = kinds[i] && ts_wire_count(type, (uint32_t)i) ? kinds[i] : port->kind;
    int64_t element = (int64_t)ts_wire_find(tensor, ELEM_TYPE).value;
    ts_field shape = ts_wire_find(tensor, SHAPE);
    port->ranked = shape.number;
    if ((element && ts_onnx_dtype(element, &port->dtype)) ||
        parse_port_shape(arena, shape.bytes, port))
        return ts_fail_within("'%s'", port->name);
    return TS_OK;
}

static ts_status parse_graph(ts_arena *arena, ts_wire message, ts_onnx_graph *graph) {
    enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT = 12, SPARSE_INITIALIZER = 15 };
    TS_TRY(require_well_formed(message, "its graph"));
    if (ts_wire_count(message, SPARSE_INITIALIZER))
        return ts_fail("the model has sparse weights, which tshell cannot read");
    PARSE_LIST(NODE, parse_node, graph->nodes, graph->node_count);
    PARSE_LIST(INITIALIZER, parse_tensor, graph->weights, graph->weight_count);
    PARSE_LIST(INPUT, parse_port, graph->inputs, graph->input_count);
    PARSE_LIST(OUTPUT, parse_port, graph->outputs, graph->output_count);
    return TS_OK;
}

static ts_status parse_opset(ts_arena *arena, ts_wire message, void *item) {
    enum { DOMAIN = 1, OPSET_VERSION = 2 };
    ts_onnx_opset *opset = item;
    opset->version = (int64_t)ts_wire_find(message, OPSET_VERSION).value;
    return find_domain(arena, message, DOMAIN, &opset->domain);
}

enum {
    IR_VERSION = 1,
    PRODUCER_NAME = 2,
    PRODUCER_VERSION = 3,
    MODEL_VERSION = 5,
    GRAPH = 7,
    OPSET_IMPORT = 8
};

static ts_status require_whole(ts_wire message) {
    ts_wire rest = message;
    for (ts_field field; ts_wire_next(&rest, &field);)
        continue;
    int64_t size = (int64_t)ts_wire_size(message);
    if (rest.missing)
        return rest.missing > 0 ? ts_file_fail_cut(size, size + rest.missing)
                                : fail_damaged("its outermost message");
    if (!ts_wire_count(message, GRAPH))
        return ts_fail("the file has no graph: it is cut off, or is not an ONNX model");
    if (!ts_wire_count(message, OPSET_IMPORT))
        return ts_fail("the model names no opset: it is cut off, or older than ONNX 1.0");
    return TS_OK;
}

static ts_status parse_model(ts_onnx_model *model) {
    ts_arena *arena = &model->arena;
    ts_wire message = {(const uint8_t *)model->file->base,
                       (const uint8_t *)model->file->base + model->file->bytes};
    TS_TRY(require_whole(message));
    model->ir_version = (int64_t)ts_wire_find(message, IR_VERSION).value;
    TS_TRY(find_text(arena, message, PRODUCER_NAME, &model->producer));
    TS_TRY(find_text(arena, message, PRODUCER_VERSION, &model->producer_version));
    PARSE_LIST(OPSET_IMPORT, parse_opset, model->opsets, model->opset_count);
    return parse_graph(arena, ts_wire_find(message, GRAPH).bytes, &model->graph);
}

// The folder of the name that was given, and not of a link's target: in the Hugging Face cache, the
// weights are another link beside the model's.
static ts_status find_folder(ts_onnx_model *model, const char *path) {
    char given[PATH_MAX], folder[PATH_MAX];
    snprintf(given, sizeof given, "%s", path);
    if (!realpath(dirname(given), folder))
        return ts_file_fail_system();
    return (model->folder = ts_arena_text(&model->arena, folder, strlen(folder))) ? TS_OK
                                                                                  : TS_FAILED;
}

// Writers put fields in order, so a model starts with its IR version and goes on with texts.
bool ts_onnx_probe(const uint8_t *bytes, size_t size) {
    ts_wire message = {bytes, bytes + size};
    ts_field first;
    if (!ts_wire_next(&message, &first) || first.number != IR_VERSION ||
        first.type != TS_WIRE_VARINT || first.value < 1 || first.value > 99)
        return false;
    if (message.at == message.end)
        return true;
    int number = *message.at >> 3, type = *message.at & 7;
    return number >= PRODUCER_NAME && number <= OPSET_IMPORT &&
           type == (number == MODEL_VERSION ? TS_WIRE_VARINT : TS_WIRE_BYTES);
}

ts_onnx_model *ts_onnx_open(const char *path) {
    ts_onnx_model *model = ts_heap_zeros(1, sizeof *model);
    if (model && (model->file = ts_file_map(path)) && !find_folder(model, path) &&
        !parse_model(model))
        return model;
    ts_onnx_close(model);
    return NULL;
}

void ts_onnx_close(ts_onnx_model *model) {
    if (!model)
        return;
    for (int i = 0; i < model->external_count; i++)
        ts_storage_release(model->externals[i].file);
    free(model->externals);
    ts_storage_release(model->file);
    ts_arena_free(&model->arena);
    free(model);
}
