// Models: opening them, and their parts as Lua tables.
#include "lua/bind/model.h"
#include "io/store/mapping.h"

static void close_model(void *model) {
    ts_model_close(model);
}

static const tsl_handle_kind model_kind = {"model", close_model};

ts_model *tsl_model(lua_State *L) {
    ts_model *model = *tsl_handle(L, 1, &model_kind);
    tsl_check(L, ts_file_require_lately_unchanged(model->file->file));
    return model;
}

ts_model *tsl_graph(lua_State *L, int index) {
    const ts_model *model = tsl_model(L);
    lua_Integer number = luaL_optinteger(L, index, 0);
    luaL_argcheck(L, number >= 0 && number < model->graph_count, index, "no such graph");
    return model->graphs[number];
}

// model_open(path, optimize, its bytes or nil, the model that those were made from or nil,
// the channels in a block or nil)
static int model_open(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    bool optimize = lua_toboolean(L, 2);
    const ts_tensor *bytes = tsl_test_tensor(L, 3);
    const ts_model *origin = lua_isnoneornil(L, 4) ? NULL : *tsl_handle(L, 4, &model_kind);
    int channel_block = (int)luaL_optinteger(L, 5, 0);
    void **slot = tsl_push_handle(L, &model_kind);
    ts_model *model = ts_model_open(path, bytes ? bytes->storage : NULL, origin, optimize);
    if (!model)
        tsl_raise(L);
    *slot = model;
    model->channel_block = channel_block;
    return 1;
}

// model_move(model, device): the device's full name
static int model_move(lua_State *L) {
    ts_device *device = tsl_device(L, 2);
    if (device == &ts_meta)
        tsl_error(L, "a model cannot run on meta");
    if (device != ts_context.card) // there it goes by itself, and only for the lease
        ts_model_move(tsl_model(L), device);
    lua_pushstring(L, tsl_model(L)->device->name);
    return 1;
}

static void push_port_shape(lua_State *L, const ts_onnx_port *port) {
    lua_createtable(L, port->shape.rank, 0);
    for (int i = 0; i < port->shape.rank; i++) {
        if (port->shape.dims[i] >= 0)
            lua_pushinteger(L, port->shape.dims[i]);
        else
            lua_pushstring(L, port->symbols[i] ? port->symbols[i] : "?");
        lua_rawseti(L, -2, i + 1);
    }
    tsl_make_tuple(L);
}

static void push_port(lua_State *L, const ts_onnx_port *port) {
    static const char *const kinds[] = {"tensor", "sequence", "map", "optional"};
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_createtable(L, 0, 5);
    tsl_set_text(L, "name", port->name);
    tsl_set_text(L, "kind", kinds[port->kind]);
    tsl_set_text(L, port->element ? "key_dtype" : "dtype",
                 port->dtype == TS_NO_DTYPE ? NULL : ts_dtype_name(port->dtype));
    tsl_set_text(L, "type", port->element ? ts_port_describe(port).text : NULL);
    if (port->element || port->ranked) {
        port->element ? push_port(L, port->element) : push_port_shape(L, port);
        lua_setfield(L, -2, port->element ? "element" : "shape");
    }
}

static void set_ports(lua_State *L, const char *field, const ts_onnx_port *ports, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        push_port(L, &ports[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, field);
}

static void set_opsets_and_metadata(lua_State *L, const ts_onnx_model *file) {
    lua_createtable(L, 0, file->opsets.count);
    for (int i = 0; i < file->opsets.count; i++)
        tsl_set_integer(L, file->opsets.items[i].domain, file->opsets.items[i].version);
    lua_setfield(L, -2, "opsets");
    lua_createtable(L, 0, file->property_count);
    for (int i = 0; i < file->property_count; i++)
        tsl_set_text(L, file->properties[i].key, file->properties[i].value);
    lua_setfield(L, -2, "metadata");
}

// model_weight_facts(model, graph or nil): the dtype, shape and bytes of each weight, by name
static int model_weight_facts(lua_State *L) {
    const ts_onnx_graph *graph = tsl_graph(L, 2)->graph;
    lua_createtable(L, 0, graph->weight_count);
    for (const ts_onnx_tensor *w = graph->weights; w < graph->weights + graph->weight_count; w++) {
        lua_createtable(L, 0, 3);
        tsl_set_text(L, "dtype", ts_dtype_name(w->dtype));
        tsl_set_integer(L, "bytes", (lua_Integer)ts_onnx_stored_bytes(w));
        tsl_push_shape(L, &w->shape);
        lua_setfield(L, -2, "shape");
        lua_setfield(L, -2, w->name);
    }
    return 1;
}

static int model_facts(lua_State *L) {
    const ts_onnx_model *file = tsl_model(L)->file;
    lua_createtable(L, 0, 8);
    tsl_set_integer(L, "ir_version", file->ir_version);
    tsl_set_integer(L, "node_count", file->graph.node_count);
    tsl_set_text(L, "producer", file->producer);
    tsl_set_text(L, "producer_version", file->producer_version);
    set_opsets_and_metadata(L, file);
    set_ports(L, "inputs", file->graph.inputs, file->graph.input_count);
    set_ports(L, "outputs", file->graph.outputs, file->graph.output_count);
    return 1;
}

static void set_texts(lua_State *L, const char *field, const char *const *texts, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushstring(L, texts[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, field);
}

static void push_attribute_item(lua_State *L, const ts_onnx_attribute *a, int at) {
    if (a->type == TS_ATTRIBUTE_FLOAT || a->type == TS_ATTRIBUTE_FLOATS)
        lua_pushnumber(L, a->floats[at]);
    else if (a->type == TS_ATTRIBUTE_INT || a->type == TS_ATTRIBUTE_INTS)
        lua_pushinteger(L, a->integers[at]);
    else
        lua_pushstring(L, a->strings[at]);
}

static void push_attribute(lua_State *L, ts_onnx_model *file, const ts_onnx_attribute *a) {
    if (a->type >= TS_ATTRIBUTE_FLOAT && a->type <= TS_ATTRIBUTE_STRING) {
        push_attribute_item(L, a, 0);
    } else if (a->type >= TS_ATTRIBUTE_FLOATS && a->type <= TS_ATTRIBUTE_STRINGS) {
        lua_createtable(L, a->count, 0);
        for (int i = 0; i < a->count; i++) {
            push_attribute_item(L, a, i);
            lua_rawseti(L, -2, i + 1);
        }
    } else if (a->type == TS_ATTRIBUTE_TENSOR) {
        ts_tensor **slot = tsl_push_slot(L);
        *slot = ts_onnx_load(file, a->tensor);
        if (!*slot) { // a graph can be inspected without its weights
            lua_pop(L, 1);
            lua_pushfstring(L, "<%s>", ts_error_message());
        }
    } else {
        lua_pushstring(L, a->type == TS_ATTRIBUTE_GRAPH ? "<a graph>" : "<not read>");
    }
}

void tsl_push_node(lua_State *L, const ts_node *node) {
    const ts_onnx_node *proto = node->proto;
    lua_createtable(L, 0, 7);
    tsl_set_text(L, "name", node->name);
    tsl_set_text(L, "op", proto->op);
    tsl_set_text(L, "domain", proto->domain);
    set_texts(L, "inputs", proto->inputs, proto->input_count);
    set_texts(L, "outputs", proto->outputs, proto->output_count);
}

void tsl_push_attributes(lua_State *L, const ts_model *model, const ts_node *node) {
    const ts_onnx_node *proto = node->proto;
    lua_createtable(L, 0, proto->attribute_count);
    for (int i = 0; i < proto->attribute_count; i++) {
        push_attribute(L, model->file, &proto->attributes[i]);
        lua_setfield(L, -2, proto->attributes[i].name);
    }
}

// The values that its subgraphs read from around them.
static void set_captures(lua_State *L, const ts_model *model, const ts_node *node) {
    lua_newtable(L);
    for (int i = node->proto->input_count; i < node->input_count; i++) {
        lua_pushstring(L, model->values[node->inputs[i]].name);
        lua_rawseti(L, -2, i - node->proto->input_count + 1);
    }
    lua_setfield(L, -2, "captures");
}

// The numbers of its subgraphs, or of its function's body, if it has any.
static void set_bodies(lua_State *L, const ts_node *node) {
    int count = 0;
    for (int i = 0; i < node->body_count; i++) {
        if (!node->bodies[i])
            continue;
        if (count == 0)
            lua_newtable(L);
        lua_pushinteger(L, node->bodies[i]->number);
        lua_rawseti(L, -2, ++count);
    }
    if (count)
        lua_setfield(L, -2, "bodies");
}

// model_nodes(model, graph or nil)
static int model_nodes(lua_State *L) {
    const ts_model *model = tsl_graph(L, 2);
    lua_createtable(L, model->node_count, 0);
    for (int i = 0; i < model->node_count; i++) {
        tsl_push_node(L, &model->nodes[i]);
        tsl_push_attributes(L, model, &model->nodes[i]);
        lua_setfield(L, -2, "attributes");
        lua_pushboolean(L, model->nodes[i].op != NULL);
        lua_setfield(L, -2, "supported");
        set_captures(L, model, &model->nodes[i]);
        set_bodies(L, &model->nodes[i]);
        tsl_set_integer(L, "graph", model->number);
        tsl_set_integer(L, "place", model->nodes[i].proto - model->graph->nodes + 1);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static void add_unsupported(lua_State *L, const ts_model *model) {
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++) {
        if (!node->op) {
            lua_pushfstring(L, "%s%s%s", node->proto->domain, *node->proto->domain ? "." : "",
                            node->proto->op);
            lua_pushboolean(L, true);
            lua_rawset(L, -3);
        }
        for (int i = 0; !node->is_supplied && i < node->body_count; i++)
            if (node->bodies[i])
                add_unsupported(L, node->bodies[i]);
    }
}

// model_unsupported(model): the set of operators that tshell lacks
static int model_unsupported(lua_State *L) {
    const ts_model *model = tsl_model(L);
    lua_newtable(L);
    add_unsupported(L, model);
    return 1;
}

static int model_value_names(lua_State *L) {
    const ts_model *model = tsl_model(L);
    lua_createtable(L, model->value_count, 0);
    for (int i = 0; i < model->value_count; i++) {
        lua_pushstring(L, model->values[i].name);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

// model_find(model, name): the value's number, or nil
static int model_find(lua_State *L) {
    int value = ts_model_find(tsl_model(L), tsl_name(L, 2, "the name of a value"));
    lua_pushinteger(L, value);
    return value != TS_NO_VALUE;
}

// model_weight(model, name, graph or nil)
static int model_weight(lua_State *L) {
    const ts_model *model = tsl_graph(L, 3);
    int value = ts_model_find(model, tsl_name(L, 2, "the name of a weight"));
    if (value == TS_NO_VALUE || !model->values[value].weight)
        return 0;
    return TSL_PUSH(L, ts_onnx_load(model->file, model->values[value].weight));
}

// operators(): the first opset of each
static int operators(lua_State *L) {
    lua_newtable(L);
    for (int i = 0; ts_operator_at(i); i++)
        tsl_set_integer(L, ts_operator_at(i)->name, ts_operator_at(i)->since);
    return 1;
}

void tsl_open_model(lua_State *L) {
    static const luaL_Reg functions[] = {{"model_open", model_open},
                                         {"model_move", model_move},
                                         {"model_facts", model_facts},
                                         {"model_weight_facts", model_weight_facts},
                                         {"model_nodes", model_nodes},
                                         {"model_unsupported", model_unsupported},
                                         {"model_value_names", model_value_names},
                                         {"model_find", model_find},
                                         {"model_weight", model_weight},
                                         {"operators", operators},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
