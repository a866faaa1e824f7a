// Models: opening and running them, and their parts as Lua tables.
#include "graph/model.h"

#include "graph/operator.h"
#include "lua/bind/bind.h"

static void close_model(void *model) {
    ts_model_close(model);
}

static const tsl_handle_kind model_kind = {"model", close_model};

static ts_model *check_model(lua_State *L) {
    return *tsl_handle(L, 1, &model_kind);
}

// model_open(path, optimize)
static int model_open(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    bool optimize = lua_toboolean(L, 2);
    void **slot = tsl_push_handle(L, &model_kind);
    if (!(*slot = ts_model_open(path, optimize)))
        tsl_raise(L);
    return 1;
}

// model_move(model, device): the device's full name
static int model_move(lua_State *L) {
    ts_device *device = tsl_device(L, 2);
    if (device == &ts_meta)
        tsl_error(L, "a model cannot run on meta");
    ts_model_move(check_model(L), device);
    lua_pushstring(L, device->name);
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

static void set_ports(lua_State *L, const char *field, const ts_onnx_port *ports, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_createtable(L, 0, 4);
        tsl_set_text(L, "name", ports[i].name);
        tsl_set_text(L, "kind", ports[i].kind);
        tsl_set_text(L, "dtype",
                     ports[i].dtype == TS_NO_DTYPE ? NULL : ts_dtype_name(ports[i].dtype));
        if (ports[i].ranked) {
            push_port_shape(L, &ports[i]);
            lua_setfield(L, -2, "shape");
        }
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, field);
}

static void set_opsets(lua_State *L, const ts_onnx_model *file) {
    lua_createtable(L, 0, file->opset_count);
    for (int i = 0; i < file->opset_count; i++)
        tsl_set_integer(L, file->opsets[i].domain, file->opsets[i].version);
    lua_setfield(L, -2, "opsets");
}

// The bytes of each weight, by name.
static void set_weight_sizes(lua_State *L, const ts_onnx_graph *graph) {
    lua_createtable(L, 0, graph->weight_count);
    for (const ts_onnx_tensor *w = graph->weights; w < graph->weights + graph->weight_count; w++)
        tsl_set_integer(L, w->name,
                        ts_shape_span(&w->shape, 0, w->shape.rank) * ts_dtype_size(w->dtype));
    lua_setfield(L, -2, "weight_sizes");
}

static int model_facts(lua_State *L) {
    const ts_onnx_model *file = check_model(L)->file;
    lua_createtable(L, 0, 8);
    tsl_set_integer(L, "ir_version", file->ir_version);
    tsl_set_integer(L, "node_count", file->graph.node_count);
    tsl_set_text(L, "producer", file->producer);
    tsl_set_text(L, "producer_version", file->producer_version);
    set_opsets(L, file);
    set_ports(L, "inputs", file->graph.inputs, file->graph.input_count);
    set_ports(L, "outputs", file->graph.outputs, file->graph.output_count);
    set_weight_sizes(L, &file->graph);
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
        if (!(*slot =
                  ts_onnx_load(file, a->tensor))) { // a graph can be inspected without its weights
            lua_pop(L, 1);
            lua_pushfstring(L, "<%s>", ts_error_message());
        }
    } else {
        lua_pushstring(L, a->type == TS_ATTRIBUTE_GRAPH ? "<a graph>" : "<not read>");
    }
}

static void push_node(lua_State *L, ts_onnx_model *file, const ts_node *node) {
    const ts_onnx_node *proto = node->proto;
    lua_createtable(L, 0, 7);
    tsl_set_text(L, "name", node->name);
    tsl_set_text(L, "op", proto->op);
    tsl_set_text(L, "domain", proto->domain);
    set_texts(L, "inputs", proto->inputs, proto->input_count);
    set_texts(L, "outputs", proto->outputs, proto->output_count);
    lua_createtable(L, 0, proto->attribute_count);
    for (int i = 0; i < proto->attribute_count; i++) {
        push_attribute(L, file, &proto->attributes[i]);
        lua_setfield(L, -2, proto->attributes[i].name);
    }
    lua_setfield(L, -2, "attributes");
}

static int model_nodes(lua_State *L) {
    const ts_model *model = check_model(L);
    lua_createtable(L, model->node_count, 0);
    for (int i = 0; i < model->node_count; i++) {
        push_node(L, model->file, &model->nodes[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static void add_unsupported(lua_State *L, const ts_model *model) {
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++) {
        if (!node->op)
            tsl_set_integer(L, node->proto->op, true);
        for (int i = 0; i < node->proto->attribute_count; i++)
            if (node->bodies[i])
                add_unsupported(L, node->bodies[i]);
    }
}

// model_unsupported(model): the set of operators that tshell lacks
static int model_unsupported(lua_State *L) {
    const ts_model *model = check_model(L);
    lua_newtable(L);
    add_unsupported(L, model);
    return 1;
}

static int model_value_names(lua_State *L) {
    const ts_model *model = check_model(L);
    lua_createtable(L, model->value_count, 0);
    for (int i = 0; i < model->value_count; i++) {
        lua_pushstring(L, model->values[i].name);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

// model_find(model, name): the value's number, or nil
static int model_find(lua_State *L) {
    int value = ts_model_find(check_model(L), tsl_name(L, 2, "the name of a value"));
    lua_pushinteger(L, value);
    return value != TS_NO_VALUE;
}

// model_weight(model, name)
static int model_weight(lua_State *L) {
    const ts_model *model = check_model(L);
    int value = ts_model_find(model, tsl_name(L, 2, "the name of a weight"));
    if (value == TS_NO_VALUE || !model->values[value].weight)
        return 0;
    return TSL_PUSH(L, ts_onnx_load(model->file, model->values[value].weight));
}

// Pushes a userdata that holds the numbers of the list at `index`, and room for as many tensors.
static ts_bindings push_bindings(lua_State *L, int index, const ts_model *model) {
    int count = (int)luaL_len(L, index);
    ts_tensor **tensors =
        lua_newuserdatauv(L, (size_t)count * (sizeof(ts_tensor *) + sizeof(int)), 0);
    int *values = (int *)(tensors + count);
    for (int i = 0; i < count; i++) {
        lua_geti(L, index, i + 1);
        values[i] = (int)lua_tointeger(L, -1), tensors[i] = NULL;
        luaL_argcheck(L, values[i] >= 0 && values[i] < model->value_count, index, "no such value");
        lua_pop(L, 1);
    }
    return (ts_bindings){count, values, tensors};
}

// model_run(model, fed values, their tensors, wanted values): a tensor for each that is wanted
static int model_run(lua_State *L) {
    ts_model *model = check_model(L);
    ts_bindings feeds = push_bindings(L, 2, model), results = push_bindings(L, 4, model);
    feeds.tensors = (ts_tensor **)tsl_tensor_list(L, 3, &feeds.count);
    luaL_argcheck(L, feeds.count == luaL_len(L, 2), 3, "needs a tensor for each value");
    luaL_checkstack(L, results.count + LUA_MINSTACK, "too many outputs");
    ts_tensor ***slots = lua_newuserdatauv(L, (size_t)results.count * sizeof *slots, 0);
    for (int i = 0; i < results.count; i++)
        slots[i] = tsl_push_slot(L);
    tsl_check(L, ts_model_run(model, feeds, results));
    for (int i = 0; i < results.count; i++)
        *slots[i] = results.tensors[i];
    return results.count;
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
                                         {"model_nodes", model_nodes},
                                         {"model_unsupported", model_unsupported},
                                         {"model_value_names", model_value_names},
                                         {"model_find", model_find},
                                         {"model_weight", model_weight},
                                         {"model_run", model_run},
                                         {"operators", operators},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
