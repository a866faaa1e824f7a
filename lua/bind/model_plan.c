// A plan's steps as Lua tables.
#include "graph/run/run.h"
#include "lua/bind/model.h"

static void append_node(lua_State *L, const ts_node *node) {
    tsl_push_node(L, node);
    lua_rawseti(L, -2, luaL_len(L, -2) + 1);
}

static void append_merged(lua_State *L, const ts_merged *merged) {
    int count = 0, before = (int)luaL_len(L, -1);
    for (const ts_merged *m = merged; m; m = m->before)
        count++;
    for (; merged; merged = merged->before) {
        tsl_push_node(L, merged->node);
        lua_rawseti(L, -2, before + count--);
    }
}

static void set_flag(lua_State *L, const char *field, bool flag) {
    lua_pushboolean(L, flag);
    lua_setfield(L, -2, field);
}

static void push_step(lua_State *L, const ts_plan *plan, const ts_step *step) {
    int weights =
        step->input_count > TS_LAYER_WEIGHTS ? step->inputs[TS_LAYER_WEIGHTS] : TS_NO_VALUE;
    lua_createtable(L, 0, 4);
    set_flag(L, "packed", weights != TS_NO_VALUE && plan->slots[weights].packed);
    set_flag(L, "remembered", step->memo);
    set_flag(L, "chained", step->defers);
    lua_newtable(L);
    for (int i = 0; i < (step->shortcut ? step->shortcut->part_count : 1); i++)
        append_node(L, step->shortcut ? step->shortcut->parts[i].node : step->node);
    append_merged(L, step->merged);
    lua_setfield(L, -2, "nodes");
}

// model_plan(model, fed values, wanted values): its steps
static int model_plan(lua_State *L) {
    ts_model *model = tsl_model(L);
    ts_bindings feeds = tsl_push_bindings(L, 2, model), results = tsl_push_bindings(L, 3, model);
    const ts_plan *plan = ts_model_plan(model, feeds, results);
    if (!plan)
        tsl_error(L, "%s: %s", model->path, ts_error_message());
    lua_createtable(L, plan->step_count, 0);
    for (int i = 0; i < plan->step_count; i++) {
        push_step(L, plan, &plan->steps[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

// Called with the Lua function and a ts_step_cost.
static int call_timer(lua_State *L) {
    const ts_step_cost *cost = lua_touserdata(L, 2);
    lua_settop(L, 1);
    push_step(L, cost->plan, cost->step);
    tsl_set_text(L, "scope", cost->plan->model->scope);
    lua_pushnumber(L, cost->seconds);
    lua_pushnumber(L, cost->multiply_adds);
    lua_pushnumber(L, cost->bytes);
    lua_call(L, 4, 0);
    return 0;
}

ts_status tsl_report_cost(void *callback, const ts_step_cost *cost) {
    return tsl_call_back(callback, call_timer, cost);
}

void tsl_open_model_plan(lua_State *L) {
    lua_pushcfunction(L, model_plan);
    lua_setfield(L, -2, "model_plan");
}
