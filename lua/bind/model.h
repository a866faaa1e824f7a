// What the bindings of models share.
#ifndef TSL_MODEL_H
#define TSL_MODEL_H

#include "graph/operator.h"
#include "lua/bind/bind.h"

// The model whose handle is the first argument.
ts_model *tsl_model(lua_State *L);

// Pushes {name, op, domain, inputs, outputs}.
void tsl_push_node(lua_State *L, const ts_node *node);
void tsl_push_attributes(lua_State *L, const ts_model *model, const ts_node *node);

#endif
