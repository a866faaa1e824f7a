// What the bindings of models share.
#ifndef TSL_MODEL_H
#define TSL_MODEL_H

#include "graph/ops/operator.h"
#include "lua/bind/bind.h"

// The model whose handle is the first argument.
ts_model *tsl_model(lua_State *L);

// The graph of that model whose number is at `index`. Nil is the model's own.
ts_model *tsl_graph(lua_State *L, int index);

// Each pushes a userdata. The first is for the list of value numbers at `index`, with no tensors
// yet; the second takes those from the list after it.
ts_bindings tsl_push_bindings(lua_State *L, int index, const ts_model *model);
ts_bindings tsl_push_feeds(lua_State *L, int index, const ts_model *model);

// Replaces a carrier, in the box at `index`, by its Lua form.
void tsl_open_carrier(lua_State *L, int index);

// The context of hooks that call Lua: where on the stack their functions are.
typedef struct {
    lua_State *L;
    int supply, observe, time, enter;
} tsl_callbacks;

ts_status tsl_supply(void *callbacks, ts_invocation *c);

ts_status tsl_time(void *callbacks, const struct ts_plan *plan, const struct ts_step *step,
                   const ts_step_cost *cost);

// Calls `caller` with a function of the stack, a pointer and a number. An error in Lua must not
// jump over the executor, and becomes a failure.
ts_status tsl_call_back(lua_State *L, lua_CFunction caller, int function, const void *pointer,
                        double number);

// Around a run, which may lie within another. Nothing may raise between them.
typedef struct {
    const ts_hooks *hooks;
    bool left; // for a leased card
} tsl_visit;
tsl_visit tsl_begin_run(ts_model *model, const ts_hooks *hooks);
void tsl_end_run(ts_model *model, tsl_visit visit);

// Pushes {name, op, domain, inputs, outputs}.
void tsl_push_node(lua_State *L, const ts_node *node);
void tsl_push_attributes(lua_State *L, const ts_model *model, const ts_node *node);

#endif
