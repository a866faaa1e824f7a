// What the bindings of models share.
#ifndef TSL_MODEL_H
#define TSL_MODEL_H

#include "graph/ops/operator.h"
#include "graph/run/open.h"
#include "graph/run/profile.h"
#include "lua/bind/bind.h"

// The model whose handle is the first argument.
ts_model *tsl_model(lua_State *L);

// The graph of that model whose number is at `index`. Nil is the model's own.
ts_model *tsl_graph(lua_State *L, int index);

// Each pushes a userdata. The first is for the list of value numbers at `index`, with no tensors
// yet; the second takes those from the list after it.
ts_bindings tsl_push_bindings(lua_State *L, int index, const ts_model *model);
ts_bindings tsl_push_feeds(lua_State *L, int index, const ts_model *model);

// Replaces a collection, in the box at `index`, by its Lua form.
void tsl_open_collection(lua_State *L, int index);

// A Lua function that the engine calls back: where on the stack it is.
typedef struct {
    lua_State *L;
    int index;
} tsl_callback;

// Calls `caller` with that function and a pointer. An error in Lua must not jump over the executor,
// and becomes a failure.
ts_status tsl_call_back(const tsl_callback *callback, lua_CFunction caller, const void *pointer);

// For a ts_profiler whose context is a tsl_callback.
ts_status tsl_report_cost(void *callback, const ts_step_cost *cost);

// Around each stretch of a run, which may lie within another. Nothing may raise between them.
// `supply` is the index of the function for registered operators, or of nil.
typedef struct {
    tsl_callback supply;
    ts_supplier supplier;
    const ts_supplier *outer_supplier;
    bool is_on_lease; // a model of the host is running on a leased card
} tsl_run_scope;
void tsl_begin_run(lua_State *L, ts_model *model, int supply, tsl_run_scope *scope);
void tsl_end_run(ts_model *model, const tsl_run_scope *scope);

// Pushes {name, op, domain, inputs, outputs}.
void tsl_push_node(lua_State *L, const ts_node *node);
void tsl_push_attributes(lua_State *L, const ts_model *model, const ts_node *node);

#endif
