// Shape inference, and what else is counted over all of a model's nodes.
#include "graph/passes/infer.h"
#include "lua/bind/model.h"

static void free_inference(void *inference) {
    ts_inference_free(inference);
}

static const tsl_handle_kind inference_kind = {"inference", free_inference};

// The symbols stay alive in their table.
static ts_sizes push_sizes(lua_State *L, int index, int64_t guess) {
    int count = 0;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
        count++;
    int64_t *lengths = lua_newuserdatauv(L, (size_t)count * (sizeof(int64_t) + sizeof(char *)), 0);
    ts_sizes sizes = {0, (const char **)(lengths + count), lengths, guess};
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        luaL_checktype(L, -2, LUA_TSTRING);
        sizes.symbols[sizes.count] = lua_tostring(L, -2);
        lengths[sizes.count++] = lua_tointeger(L, -1);
    }
    return sizes;
}

// model_infer(model, fed values, their tensors, sizes, guess): the inference, how many values it
// could not work out, and whether it used the guess
static int model_infer(lua_State *L) {
    ts_model *model = tsl_model(L);
    luaL_checktype(L, 4, LUA_TTABLE);
    ts_sizes sizes = push_sizes(L, 4, luaL_checkinteger(L, 5));
    ts_bindings feeds = tsl_push_feeds(L, 2, model);
    void **slot = tsl_push_handle(L, &inference_kind);
    const ts_inference *inference = *slot = ts_infer(model, feeds, &sizes);
    if (!inference)
        tsl_raise(L);
    lua_pushinteger(L, inference->failures);
    lua_pushboolean(L, inference->guessed);
    return 3;
}

// inferred(inference, number, of a node): the dtype and the lengths of a value, or of a node's
// first output; or nothing
static int inferred(lua_State *L) {
    const ts_inference *inference = *tsl_handle(L, 1, &inference_kind);
    lua_Integer at = luaL_checkinteger(L, 2) - lua_toboolean(L, 3);
    luaL_argcheck(
        L, at >= 0 && at < (lua_toboolean(L, 3) ? inference->node_count : inference->value_count),
        2, "out of range");
    const ts_tensor *x = lua_toboolean(L, 3) ? inference->nodes[at].result : inference->values[at];
    if (!x || ts_collection_in(x))
        return 0;
    lua_pushstring(L, ts_dtype_name(x->dtype));
    luaL_checkstack(L, TS_MAX_RANK, NULL);
    for (int i = 0; i < x->shape.rank; i++)
        lua_pushinteger(L, x->shape.dims[i]);
    return 1 + x->shape.rank;
}

// inferred_elements(inference, number): a value that is as small as a shape, if it is known
static int inferred_elements(lua_State *L) {
    const ts_inference *inference = *tsl_handle(L, 1, &inference_kind);
    lua_Integer at = luaL_checkinteger(L, 2);
    luaL_argcheck(L, at >= 0 && at < inference->value_count, 2, "out of range");
    const ts_tensor *x = inference->values[at];
    if (!x || ts_collection_in(x) || ts_tensor_device(x) == &ts_meta)
        return 0;
    return TSL_PUSH(L, ts_tensor_retain(x));
}

// inferred_nodes(model, its inference): lists of their names, operators, parameters and
// multiply-adds
static int inferred_nodes(lua_State *L) {
    const ts_inference *inference = *tsl_handle(L, 2, &inference_kind);
    tsl_model(L); // which holds the names, and must be open
    lua_settop(L, 2);
    for (int list = 0; list < 4; list++)
        lua_createtable(L, inference->node_count, 0);
    for (int i = 0; i < inference->node_count; i++) {
        const ts_inferred_node *row = &inference->nodes[i];
        lua_pushfstring(L, "%s%s", row->scope, row->node->name);
        lua_pushstring(L, row->node->proto->op);
        lua_pushinteger(L, row->parameters);
        lua_pushnumber(L, row->multiply_adds);
        for (int list = 6; list > 2; list--)
            lua_rawseti(L, list, i + 1);
    }
    return 4;
}

static void add_count(lua_State *L, int table, const char *key, lua_Integer amount) {
    lua_getfield(L, table, key);
    lua_pushinteger(L, lua_tointeger(L, -1) + amount);
    lua_setfield(L, table, key);
    lua_pop(L, 1);
}

enum { OPERATORS = 2, BYTES };

static void count_weight(lua_State *L, const ts_onnx_tensor *weight) {
    add_count(L, BYTES, ts_dtype_name(weight->dtype), (lua_Integer)ts_onnx_stored_bytes(weight));
}

static void count_graph(lua_State *L, const ts_onnx_graph *graph) {
    for (int i = 0; i < graph->weight_count; i++)
        count_weight(L, &graph->weights[i]);
    for (const ts_onnx_node *node = graph->nodes; node != graph->nodes + graph->node_count;
         node++) {
        add_count(L, OPERATORS, node->op, 1);
        if (strcmp(node->op, "Constant") == 0 && node->attribute_count == 1 &&
            node->attributes->type == TS_ATTRIBUTE_TENSOR)
            count_weight(L, node->attributes->tensor);
    }
}

// model_counts(model): over all its graphs, the nodes by operator, and the weights' bytes by dtype
static int model_counts(lua_State *L) {
    const ts_model *model = tsl_model(L);
    lua_settop(L, 1);
    lua_newtable(L);
    lua_newtable(L);
    for (int i = 0; i < model->graph_count; i++)
        count_graph(L, model->graphs[i]->graph);
    return 2;
}

void tsl_open_model_infer(lua_State *L) {
    static const luaL_Reg functions[] = {{"model_infer", model_infer},
                                         {"inferred", inferred},
                                         {"inferred_elements", inferred_elements},
                                         {"inferred_nodes", inferred_nodes},
                                         {"model_counts", model_counts},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
