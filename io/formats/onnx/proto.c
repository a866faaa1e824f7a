// The messages of onnx.proto. Each enum gives the numbers of a message's fields.
#include "io/formats/onnx/proto.h"

#include <limits.h>
#include <string.h>

#include "io/store/file.h"

typedef ts_status (*parser)(ts_arena *arena, ts_wire message, void *item);

static ts_status fail_damaged(const char *part) {
    return ts_fail("the file is damaged, in %s", part);
}

ts_status ts_onnx_require_well_formed(ts_wire message, const char *part) {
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

static ts_status parse_shape(ts_wire message, uint32_t number, ts_shape *shape) {
    ts_wire_numbers dims = {message, number, TS_WIRE_VARINT};
    for (uint64_t length; ts_wire_next_number(&dims, &length);)
        TS_TRY(ts_shape_append(shape, (int64_t)length));
    return ts_shape_size(shape, &(int64_t){0});
}

ts_status ts_onnx_parse_tensor(ts_arena *arena, ts_wire message, void *item) {
    enum { DIMS = 1, DATA_TYPE = 2, NAME = 8 };
    ts_onnx_tensor *tensor = item;
    TS_TRY(ts_onnx_require_well_formed(message, "a tensor"));
    tensor->message = message;
    TS_TRY(find_text(arena, message, NAME, &tensor->name));
    if (parse_shape(message, DIMS, &tensor->shape) ||
        ts_onnx_dtype((int64_t)ts_wire_find(message, DATA_TYPE).value, &tensor->dtype))
        return ts_fail_within("tensor '%s'", tensor->name);
    return TS_OK;
}

static ts_status parse_sparse(ts_arena *arena, ts_wire message, void *item) {
    enum { VALUES = 1, INDICES = 2, DIMS = 3 };
    ts_onnx_tensor *tensor = item, *parts = ts_arena_alloc(arena, 2, sizeof *parts);
    if (!parts || ts_onnx_parse_tensor(arena, ts_wire_find(message, VALUES).bytes, &parts[0]) ||
        ts_onnx_parse_tensor(arena, ts_wire_find(message, INDICES).bytes, &parts[1]))
        return TS_FAILED;
    *tensor = (ts_onnx_tensor){parts[0].name, parts[0].dtype, .parts = parts};
    return parse_shape(message, DIMS, &tensor->shape);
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
    enum { NAME = 1, REFERENCE = 21, SPARSE_TENSOR = 22 };
    ts_onnx_attribute *a = item;
    TS_TRY(ts_onnx_require_well_formed(message, "an attribute"));
    TS_TRY(find_text(arena, message, NAME, &a->name));
    TS_TRY(find_text(arena, message, REFERENCE, &a->reference));
    a->type = *a->reference ? 0 : attribute_type(message);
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
        return a->tensor
                   ? ts_onnx_parse_tensor(arena, ts_wire_find(message, number).bytes, a->tensor)
                   : TS_FAILED;
    case TS_ATTRIBUTE_SPARSE:
        a->type = TS_ATTRIBUTE_TENSOR;
        a->tensor = list_new(arena, 1, sizeof *a->tensor, &a->count);
        return a->tensor
                   ? parse_sparse(arena, ts_wire_find(message, SPARSE_TENSOR).bytes, a->tensor)
                   : TS_FAILED;
    case TS_ATTRIBUTE_GRAPH:
        return parse_subgraph(arena, ts_wire_find(message, number).bytes, a);
    default:
        return TS_OK; // no operator reads it, so its node will be refused
    }
}

static ts_status parse_node(ts_arena *arena, ts_wire message, void *item) {
    enum { INPUT = 1, OUTPUT = 2, NAME = 3, OP_TYPE = 4, ATTRIBUTE = 5, DOMAIN = 7, OVERLOAD = 8 };
    ts_onnx_node *node = item;
    TS_TRY(ts_onnx_require_well_formed(message, "a node"));
    TS_TRY(find_text(arena, message, NAME, &node->name));
    TS_TRY(find_text(arena, message, OP_TYPE, &node->op));
    TS_TRY(find_domain(arena, message, DOMAIN, &node->domain));
    TS_TRY(find_text(arena, message, OVERLOAD, &node->overload));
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

// A sparse tensor is taken as a dense one.
static ts_status parse_type(ts_arena *arena, ts_wire type, ts_onnx_port *port, int depth) {
    enum {
        TENSOR = 1,
        SEQUENCE = 4,
        MAP = 5,
        SPARSE = 8,
        OPTIONAL = 9,
        ELEMENT = 1,
        SHAPE = 2,
        MAP_VALUE = 2,
        DEEPEST = 8
    };
    static const uint32_t fields[] = {TENSOR, SEQUENCE, MAP, OPTIONAL};
    for (int kind = 0; kind < TS_COUNT(fields); kind++)
        port->kind = ts_wire_count(type, fields[kind]) ? (ts_port_kind)kind : port->kind;
    ts_wire message =
        ts_wire_find(type, ts_wire_count(type, SPARSE) ? SPARSE : fields[port->kind]).bytes;
    ts_field element = ts_wire_find(message, ELEMENT), shape = ts_wire_find(message, SHAPE);
    port->dtype = TS_NO_DTYPE;
    if (element.type == TS_WIRE_VARINT && element.value)
        TS_TRY(ts_onnx_dtype((int64_t)element.value, &port->dtype));
    if (port->kind == TS_PORT_TENSOR) {
        port->ranked = shape.number;
        return parse_port_shape(arena, shape.bytes, port);
    }
    if (depth == DEEPEST)
        return ts_fail("its type is nested over %d deep", DEEPEST);
    if (!(port->element = ts_arena_alloc(arena, 1, sizeof *port)))
        return TS_FAILED;
    port->element->name = port->name;
    return parse_type(arena,
                      ts_wire_find(message, port->kind == TS_PORT_MAP ? MAP_VALUE : ELEMENT).bytes,
                      port->element, depth + 1);
}

static ts_status parse_port(ts_arena *arena, ts_wire message, void *item) {
    enum { NAME = 1, TYPE = 2 };
    ts_onnx_port *port = item;
    TS_TRY(ts_onnx_require_well_formed(message, "an input or output"));
    TS_TRY(find_text(arena, message, NAME, &port->name));
    return parse_type(arena, ts_wire_find(message, TYPE).bytes, port, 0)
               ? ts_fail_within("'%s'", port->name)
               : TS_OK;
}

static ts_status add_sparse_weights(ts_arena *arena, ts_wire message, ts_onnx_graph *graph) {
    enum { SPARSE_INITIALIZER = 15 };
    ts_onnx_tensor *sparse, *dense = graph->weights;
    int sparse_count, dense_count = graph->weight_count;
    PARSE_LIST(SPARSE_INITIALIZER, parse_sparse, sparse, sparse_count);
    if (sparse_count && !(graph->weights = list_new(arena, (int64_t)dense_count + sparse_count,
                                                    sizeof *dense, &graph->weight_count)))
        return TS_FAILED;
    for (int i = 0; sparse_count && i < graph->weight_count; i++)
        graph->weights[i] = i < dense_count ? dense[i] : sparse[i - dense_count];
    return TS_OK;
}

static ts_status parse_graph(ts_arena *arena, ts_wire message, ts_onnx_graph *graph) {
    enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT = 12 };
    TS_TRY(ts_onnx_require_well_formed(message, "its graph"));
    graph->message = message;
    PARSE_LIST(NODE, parse_node, graph->nodes, graph->node_count);
    PARSE_LIST(INITIALIZER, ts_onnx_parse_tensor, graph->weights, graph->weight_count);
    PARSE_LIST(INPUT, parse_port, graph->inputs, graph->input_count);
    PARSE_LIST(OUTPUT, parse_port, graph->outputs, graph->output_count);
    return add_sparse_weights(arena, message, graph);
}

ts_status ts_onnx_parse_inner_ports(ts_arena *arena, const ts_onnx_graph *graph,
                                    ts_onnx_port **ports, int *count) {
    enum { VALUE_INFO = 13 };
    ts_wire message = graph->message;
    PARSE_LIST(VALUE_INFO, parse_port, *ports, *count);
    return TS_OK;
}

static ts_status parse_opset(ts_arena *arena, ts_wire message, void *item) {
    enum { DOMAIN = 1, OPSET_VERSION = 2 };
    ts_onnx_opset *opset = item;
    opset->version = (int64_t)ts_wire_find(message, OPSET_VERSION).value;
    return find_domain(arena, message, DOMAIN, &opset->domain);
}

static ts_status parse_function(ts_arena *arena, ts_wire message, void *item) {
    enum {
        NAME = 1,
        INPUT = 4,
        OUTPUT = 5,
        NODE = 7,
        OPSETS = 9,
        DOMAIN = 10,
        DEFAULTS = 11,
        OVERLOAD = 13
    };
    ts_onnx_function *f = item;
    TS_TRY(ts_onnx_require_well_formed(message, "a function"));
    TS_TRY(find_text(arena, message, NAME, &f->name));
    TS_TRY(find_domain(arena, message, DOMAIN, &f->domain));
    TS_TRY(find_text(arena, message, OVERLOAD, &f->overload));
    PARSE_LIST(INPUT, parse_text, f->inputs, f->input_count);
    PARSE_LIST(OUTPUT, parse_text, f->outputs, f->output_count);
    PARSE_LIST(DEFAULTS, parse_attribute, f->defaults, f->default_count);
    PARSE_LIST(NODE, parse_node, f->nodes, f->node_count);
    PARSE_LIST(OPSETS, parse_opset, f->opsets.items, f->opsets.count);
    return TS_OK;
}

static ts_status parse_property(ts_arena *arena, ts_wire message, void *item) {
    enum { KEY = 1, VALUE = 2 };
    ts_onnx_property *property = item;
    TS_TRY(find_text(arena, message, KEY, &property->key));
    return find_text(arena, message, VALUE, &property->value);
}

enum {
    IR_VERSION = 1,
    PRODUCER_NAME = 2,
    PRODUCER_VERSION = 3,
    MODEL_VERSION = 5,
    GRAPH = 7,
    OPSET_IMPORT = 8,
    METADATA = 14,
    FUNCTIONS = 25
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

ts_status ts_onnx_parse_model(ts_onnx_model *model) {
    ts_arena *arena = &model->arena;
    ts_wire message = ts_onnx_contents(model);
    TS_TRY(require_whole(message));
    model->ir_version = (int64_t)ts_wire_find(message, IR_VERSION).value;
    TS_TRY(find_text(arena, message, PRODUCER_NAME, &model->producer));
    TS_TRY(find_text(arena, message, PRODUCER_VERSION, &model->producer_version));
    PARSE_LIST(OPSET_IMPORT, parse_opset, model->opsets.items, model->opsets.count);
    PARSE_LIST(FUNCTIONS, parse_function, model->functions, model->function_count);
    PARSE_LIST(METADATA, parse_property, model->properties, model->property_count);
    return parse_graph(arena, ts_wire_find(message, GRAPH).bytes, &model->graph);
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
