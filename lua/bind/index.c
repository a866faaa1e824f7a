// Lua keys as indices, and indexing of tensors.
#include <string.h>

#include "lua/bind/bind.h"

static int64_t range_end(lua_State *L, int range, const char *field, int64_t otherwise) {
    int is_integer, type = lua_getfield(L, range, field);
    int64_t value = lua_tointegerx(L, -1, &is_integer);
    if (type != LUA_TNIL && (type != LUA_TNUMBER || !is_integer))
        tsl_error(L, "a range of positions takes integers, not %s", tsl_type_phrase(L, -1));
    lua_pop(L, 1);
    return type == LUA_TNIL ? otherwise : TS_MAX(value, -INT64_MAX);
}

static bool is_range(lua_State *L, int at) {
    if (luaL_getmetafield(L, at, "__name") == LUA_TNIL)
        return false;
    bool found = lua_isstring(L, -1) && strcmp(lua_tostring(L, -1), "range") == 0;
    lua_pop(L, 1);
    return found;
}

static void add_entry(lua_State *L, int at, ts_index *index) {
    int is_integer, type = lua_type(L, at);
    ts_index_item item = {TS_INDEX_INTEGER, .slice.start = lua_tointegerx(L, at, &is_integer)};
    if (type == LUA_TSTRING) {
        tsl_check(L, ts_index_parse(index, tsl_name(L, at, "an index")));
        return;
    }
    if (type == LUA_TTABLE && is_range(L, at))
        item = (ts_index_item){TS_INDEX_SLICE, .slice = {range_end(L, at, "start", TS_SLICE_OPEN),
                                                         range_end(L, at, "stop", TS_SLICE_OPEN),
                                                         range_end(L, at, "step", 1)}};
    else if (type == LUA_TTABLE || tsl_test_header(L, at))
        item = (ts_index_item){TS_INDEX_TENSOR, .tensor = tsl_input(L, at)};
    else if (!is_integer)
        tsl_error(L, "an index is an integer, a string, a ts.range, a tensor or a list, not %s",
                  tsl_type_phrase(L, at));
    tsl_check(L, ts_index_append(index, item));
}

void tsl_index(lua_State *L, int key, ts_index *index) {
    index->count = 0;
    tsl_open_view(L, key);
    if (!lua_istable(L, key) || luaL_getmetafield(L, key, "__name") != LUA_TNIL) {
        add_entry(L, key, index);
        return;
    }
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, key); lua_pop(L, 1))
        count++;
    for (lua_Integer i = 1; i <= count; i++) {
        luaL_checkstack(L, LUA_MINSTACK, NULL);
        if (lua_rawgeti(L, key, i) == LUA_TNIL)
            tsl_error(L, "entry %d of the index is nil: write \":\" for a whole axis", (int)i);
        add_entry(L, lua_gettop(L), index);
    }
}

// index(x, key), which gives a tensor even at rank 0. A view of a host tensor is taken where that
// is, so that a GPU function moves no more than it uses.
static int select_tensor(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    ts_index index;
    tsl_index(L, 2, &index);
    bool in_place = x && !x->deferred && ts_tensor_device(x) == &ts_cpu;
    for (int i = 0; i < index.count; i++)
        in_place &= index.items[i].kind != TS_INDEX_TENSOR;
    x = in_place ? x : tsl_input(L, 1);
    return TSL_PUSH(L, ts_index_get(x, &index));
}

int tsl_tensor_get(lua_State *L) {
    select_tensor(L);
    tsl_unwrap(L, -1);
    return 1;
}

int tsl_tensor_set(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    // A table, or a time as text, is read with the range checks that ts.tensor makes.
    bool literal = lua_istable(L, 3) || (lua_type(L, 3) == LUA_TSTRING && x->dtype == TS_DATETIME);
    bool given = tsl_test_header(L, 3);
    const ts_tensor *value =
        literal ? tsl_push_literal(L, 3, x->dtype, x->calendar) : tsl_input(L, 3);
    if (!given)
        value = tsl_move(L, literal ? -1 : 3, ts_tensor_device(x));
    ts_index index;
    tsl_index(L, 2, &index);
    tsl_check(L, ts_index_set(x, &index, value));
    return 0;
}

void tsl_open_index(lua_State *L) {
    lua_pushcfunction(L, select_tensor);
    lua_setfield(L, -2, "index");
}
