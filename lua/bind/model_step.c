// Runs that stop at each node, for the debugger and its kin. Values pass as they are: a collection
// stays a tensor that wraps it, and a shape stays on the host.
//
// Each function takes the model first, so a run of a model that has been closed is refused.
#include "graph/run/run.h"
#include "lua/bind/model.h"

static void free_run(void *run) {
    ts_run_free(run);
}

static const tsl_handle_kind run_kind = {"run", free_run};

enum { MODEL = 1, RUN };

static ts_run *run_of(lua_State *L) {
    tsl_model(L);
    return *tsl_handle(L, RUN, &run_kind);
}

// run_start(model, fed values, their tensors, wanted values, every node, keeps values): the run
static int run_start(lua_State *L) {
    enum { FED = 2, TENSORS, WANTED, EVERY_NODE, KEEPS_VALUES, NO_SUPPLY };
    ts_model *model = tsl_model(L);
    lua_settop(L, NO_SUPPLY);
    ts_run_mode mode = {true, lua_toboolean(L, EVERY_NODE), lua_toboolean(L, KEEPS_VALUES)};
    ts_bindings feeds = tsl_push_feeds(L, FED, model);
    ts_bindings results = tsl_push_bindings(L, WANTED, model);
    void **run = tsl_push_handle(L, &run_kind);
    tsl_run_scope scope;
    tsl_begin_run(L, model, NO_SUPPLY, &scope);
    *run = ts_run_start(model, feeds, results, mode);
    tsl_end_run(model, &scope);
    if (!*run)
        tsl_error(L, "%s: %s", model->path, ts_error_message());
    return 1;
}

// run_where(model, run): nothing at the end. Otherwise "before" or "after", the depth, the graph,
// its round, the node from 1, the step from 1, and the number of steps.
static int run_where(lua_State *L) {
    ts_run_place at = ts_run_where(run_of(L));
    if (at.stop == TS_FRAME_OVER)
        return 0;
    const ts_model *graph = at.values->plan->model;
    lua_pushstring(L, at.stop == TS_BEFORE_STEP ? "before" : "after");
    lua_pushinteger(L, at.depth);
    lua_pushinteger(L, graph->number);
    lua_pushinteger(L, at.round);
    lua_pushinteger(L, at.step->node - graph->nodes + 1);
    lua_pushinteger(L, at.index + 1);
    lua_pushinteger(L, at.step_count);
    return 7;
}

static ts_status advance_timed(ts_run *run, ts_device *device, bool enters, double *seconds) {
    double start;
    TS_TRY(ts_settled_time(device, &start));
    TS_TRY(ts_run_advance(run, enters));
    TS_TRY(ts_settled_time(device, seconds));
    *seconds -= start;
    return TS_OK;
}

// run_advance(model, run, supply, inputs, enters, is timed): the seconds, or 0. The inputs are for
// a run that stands before a node, with gaps for those that are left out.
static int run_advance(lua_State *L) {
    enum { SUPPLY = 3, INPUTS, ENTERS, IS_TIMED };
    ts_run *run = run_of(L);
    ts_model *model = tsl_model(L);
    lua_settop(L, IS_TIMED);
    ts_run_place at = ts_run_where(run);
    for (int i = 0; at.stop == TS_BEFORE_STEP && i < at.step->input_count; i++) {
        lua_geti(L, INPUTS, i + 1);
        ts_run_replace_input(run, i, tsl_test_tensor(L, -1));
        lua_pop(L, 1);
    }
    bool enters = lua_toboolean(L, ENTERS);
    double seconds = 0;
    tsl_run_scope scope;
    tsl_begin_run(L, model, SUPPLY, &scope);
    ts_status status = lua_toboolean(L, IS_TIMED)
                           ? advance_timed(run, model->device, enters, &seconds)
                           : ts_run_advance(run, enters);
    tsl_end_run(model, &scope);
    tsl_check(L, status);
    lua_pushnumber(L, seconds);
    return 1;
}

enum { DEPTH = 3, NAME };

static const ts_values *values_of(lua_State *L) {
    const ts_values *values = ts_run_values(run_of(L), (int)luaL_checkinteger(L, DEPTH));
    luaL_argcheck(L, values, DEPTH, "the run has left that graph");
    return values;
}

static int slot_of(lua_State *L) {
    return ts_model_find(values_of(L)->plan->model, tsl_name(L, NAME, "the name of a value"));
}

// run_get(model, run, depth, name): the value, or nothing
static int run_get(lua_State *L) {
    int slot = slot_of(L);
    const ts_values *values = values_of(L);
    ts_tensor **value = tsl_push_slot(L);
    tsl_check(L, ts_values_fetch(values, slot, value));
    return *value ? 1 : 0;
}

// run_set(model, run, depth, name, x, pins)
static int run_set(lua_State *L) {
    enum { VALUE = 5, PINS };
    int slot = slot_of(L);
    luaL_argcheck(L, slot != TS_NO_VALUE, NAME, "no such value");
    ts_run_set_value(run_of(L), (int)lua_tointeger(L, DEPTH), slot, tsl_tensor(L, VALUE),
                     lua_toboolean(L, PINS));
    return 0;
}

// value_for_user(x, device): a copy there, with a collection as a list, a table or nil
static int value_for_user(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    ts_device *device = tsl_device(L, 2);
    TSL_PUSH(L, ts_value_copy(x, device));
    tsl_open_collection(L, -1);
    return 1;
}

// is_collection(x)
static int is_collection(lua_State *L) {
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
    static const luaL_Reg functions[] = {{"run_start", run_start},
                                         {"run_where", run_where},
                                         {"run_advance", run_advance},
                                         {"run_get", run_get},
                                         {"run_set", run_set},
                                         {"value_for_user", value_for_user},
                                         {"is_collection", is_collection},
                                         {"model_graph", model_graph},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
