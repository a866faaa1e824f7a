// Running one node, for the debugger and its kin. Values pass as they are: a collection stays in
// its carrier, and a shape on the host.
#include "graph/run/body.h"
#include "lua/bind/model.h"

// Called with the Lua function and the body.
static int call_enterer(lua_State *L) {
    const ts_body *body = lua_touserdata(L, 2);
    lua_settop(L, 1);
    lua_pushinteger(L, body->model->number);
    lua_createtable(L, body->input_count, 0);
    for (int i = 0; i < body->input_count; i++) {
        TSL_PUSH(L, ts_tensor_retain(body->in[i]));
        lua_rawseti(L, -2, i + 1);
    }
    lua_call(L, 2, 1);
    for (int i = 0; i < body->output_count; i++, lua_pop(L, 1)) {
        lua_geti(L, 1, i + 1);
        tsl_check(L, ts_tensor_replace(&body->out[i], ts_tensor_retain(tsl_tensor(L, -1))));
    }
    return 0;
}

static ts_status enter(void *context, const ts_body *body) {
    const tsl_callbacks *lua = context;
    return tsl_call_back(lua->L, call_enterer, lua->enter, body, 0);
}

// model_step(model, graph, node from 1, inputs, supply, enter): its outputs. The lists have gaps
// for what is left out. enter(graph, inputs), if it is given, runs the node's bodies and gives
// their outputs.
static int model_step(lua_State *L) {
    enum { MODEL = 1, GRAPH, NODE, INPUTS, SUPPLY, ENTER };
    ts_model *model = tsl_model(L), *graph = tsl_graph(L, GRAPH);
    lua_Integer at = luaL_checkinteger(L, NODE) - 1;
    luaL_argcheck(L, at >= 0 && at < graph->node_count, NODE, "no such node");
    const ts_node *node = &graph->nodes[at];
    int count = node->proto->output_count;
    lua_settop(L, ENTER);
    ts_tensor **in = lua_newuserdatauv(
                  L, (size_t)(node->input_count + count + 1) * sizeof(ts_tensor *), 0),
              **out = in + node->input_count;
    for (int i = 0; i < node->input_count; i++, lua_pop(L, 1))
        in[i] = lua_geti(L, INPUTS, i + 1) == LUA_TNIL ? NULL : tsl_test_tensor(L, -1);
    luaL_checkstack(L, count + LUA_MINSTACK, "too many outputs");
    ts_tensor ***slots = lua_newuserdatauv(L, (size_t)count * sizeof *slots, 0);
    for (int i = 0; i < count; i++)
        slots[i] = tsl_push_slot(L), out[i] = NULL;
    tsl_callbacks lua = {L, .supply = SUPPLY, .enter = ENTER};
    ts_hooks hooks = {&lua, lua_isnil(L, SUPPLY) ? NULL : tsl_supply,
                      .enter = lua_isnil(L, ENTER) ? NULL : enter};
    tsl_visit visit = tsl_begin_run(model, &hooks);
    ts_status status = ts_node_run(graph, node, in, out);
    tsl_end_run(model, visit);
    tsl_check(L, status);
    for (int i = 0; i < count; i++)
        *slots[i] = out[i];
    lua_createtable(L, count, 0);
    lua_insert(L, -1 - count);
    for (int i = count; i > 0; i--)
        out[i - 1] ? lua_rawseti(L, -1 - i, i) : lua_pop(L, 1);
    return 1;
}

// model_admit(model, value, x): `x` as a run would take it
static int model_admit(lua_State *L) {
    ts_model *model = tsl_model(L);
    lua_Integer value = luaL_checkinteger(L, 2);
    luaL_argcheck(L, value >= 0 && value < model->value_count, 2, "no such value");
    const ts_tensor *x = tsl_tensor(L, 3);
    ts_tensor **slot = tsl_push_slot(L);
    tsl_visit visit = tsl_begin_run(model, NULL);
    ts_status status = ts_model_admit(model, (int)value, x, slot);
    tsl_end_run(model, visit);
    if (status)
        tsl_error(L, "%s: %s", model->path, ts_error_message());
    return 1;
}

// value_for_user(x, device): a copy there, with a collection as a list, a table or nil
static int value_for_user(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    ts_device *device = tsl_device(L, 2);
    TSL_PUSH(L, ts_value_copy(x, device));
    tsl_open_carrier(L, -1);
    return 1;
}

// is_carrier(x)
static int is_carrier(lua_State *L) {
    lua_pushboolean(L, ts_collection_in(tsl_test_tensor(L, 1)) != NULL);
    return 1;
}

static void set_port_names(lua_State *L, const char *field, const ts_onnx_port *ports, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushstring(L, ports[i].name);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, field);
}

// model_graph(model, graph): its `name`, and the names of its `inputs` and `outputs`
static int model_graph(lua_State *L) {
    const ts_model *graph = tsl_graph(L, 2);
    lua_createtable(L, 0, 3);
    tsl_set_text(L, "name", graph->path);
    set_port_names(L, "inputs", graph->graph->inputs, graph->graph->input_count);
    set_port_names(L, "outputs", graph->graph->outputs, graph->graph->output_count);
    return 1;
}

void tsl_open_model_step(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"model_step", model_step},         {"model_admit", model_admit},
        {"value_for_user", value_for_user}, {"is_carrier", is_carrier},
        {"model_graph", model_graph},       {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
