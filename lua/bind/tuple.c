// Tuples, such as shapes: read-only lists counted from 0. A tuple is a table, because Lua asks __eq
// to compare a plain table only with another table.
#include "lua/bind/bind.h"

// The key of the metatable in the registry, and of the items in a tuple.
static char key;

void tsl_push_integers(lua_State *L, const int64_t *numbers, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushinteger(L, numbers[i]);
        lua_rawseti(L, -2, i + 1);
    }
}

void tsl_make_tuple(lua_State *L) {
    lua_createtable(L, 0, 1);
    lua_insert(L, -2);
    lua_rawsetp(L, -2, &key);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &key);
    lua_setmetatable(L, -2);
}

void tsl_push_shape(lua_State *L, const ts_shape *shape) {
    tsl_push_integers(L, shape->dims, shape->rank);
    tsl_make_tuple(L);
}

bool tsl_push_tuple_items(lua_State *L, int index) {
    if (!lua_istable(L, index))
        return false;
    bool is_tuple = lua_rawgetp(L, index, &key) == LUA_TTABLE;
    lua_pop(L, !is_tuple);
    return is_tuple;
}

// Replaces a tuple at `index` by its list, and gives the length of the list there.
static lua_Integer open(lua_State *L, int index) {
    if (tsl_push_tuple_items(L, index))
        lua_replace(L, index);
    if (!lua_istable(L, index))
        tsl_error(L, "expected a shape, not %s: methods are called with a colon",
                  tsl_type_phrase(L, index));
    return (lua_Integer)lua_rawlen(L, index);
}

static int to_string(lua_State *L) {
    lua_Integer count = open(L, 1);
    lua_pushliteral(L, "(");
    for (lua_Integer i = 1; i <= count; i++) {
        lua_rawgeti(L, 1, i);
        luaL_tolstring(L, -1, NULL);
        lua_remove(L, -2);
        lua_pushstring(L, i < count ? ", " : "");
        lua_concat(L, 3);
    }
    lua_pushliteral(L, ")");
    lua_concat(L, 2);
    return 1;
}

static void refuse_arguments(lua_State *L, const char *method) {
    if (!lua_isnoneornil(L, 2))
        tsl_error(L, "%s: takes no arguments", method);
}

static int unpack(lua_State *L) {
    refuse_arguments(L, "unpack");
    int count = (int)open(L, 1);
    luaL_checkstack(L, count, NULL);
    for (int i = 1; i <= count; i++)
        lua_rawgeti(L, 1, i);
    return count;
}

static int to_table(lua_State *L) {
    refuse_arguments(L, "totable");
    lua_Integer count = open(L, 1);
    lua_createtable(L, (int)count, 0);
    for (lua_Integer i = 1; i <= count; i++) {
        lua_rawgeti(L, 1, i);
        lua_rawseti(L, -2, i);
    }
    return 1;
}

// The upvalue is the table of methods.
static int get(lua_State *L) {
    if (lua_type(L, 2) == LUA_TSTRING) {
        lua_rawget(L, lua_upvalueindex(1));
        return 1;
    }
    int is_integer;
    lua_Integer count = open(L, 1), at = lua_tointegerx(L, 2, &is_integer);
    if (!is_integer || at < -count || at >= count) {
        const char *index = tsl_type_phrase(L, 2);
        to_string(L);
        tsl_error(L, "index %s is out of range for %s, which counts from 0", index,
                  lua_tostring(L, -1));
    }
    lua_rawgeti(L, 1, (at < 0 ? at + count : at) + 1);
    return 1;
}

static int refuse_change(lua_State *L) {
    tsl_error(L, "a shape cannot be changed: take :totable() and change that");
}

static int length(lua_State *L) {
    lua_pushinteger(L, open(L, 1));
    return 1;
}

static int equal(lua_State *L) {
    lua_Integer count = open(L, 1);
    bool same = count == open(L, 2);
    for (lua_Integer i = 1; same && i <= count; i++) {
        lua_rawgeti(L, 1, i);
        lua_rawgeti(L, 2, i);
        same = lua_rawequal(L, -1, -2);
        lua_pop(L, 2);
    }
    lua_pushboolean(L, same);
    return 1;
}

static int next_item(lua_State *L) {
    lua_Integer at = lua_isnil(L, 2) ? 0 : luaL_checkinteger(L, 2) + 1;
    if (at >= open(L, 1))
        return 0;
    lua_pushinteger(L, at);
    lua_rawgeti(L, 1, at + 1);
    return 2;
}

static int pairs(lua_State *L) {
    lua_pushcfunction(L, next_item);
    lua_pushvalue(L, 1);
    lua_pushnil(L);
    return 3;
}

static int concatenate(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    luaL_tolstring(L, 2, NULL);
    lua_concat(L, 2);
    return 1;
}

// tuple(list), which takes over the list
static int tuple(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    tsl_make_tuple(L);
    return 1;
}

// integers(value, what): a new plain list
static int integers(lua_State *L) {
    ts_shape list = tsl_integers(L, 1, luaL_checkstring(L, 2));
    tsl_push_integers(L, list.dims, list.rank);
    return 1;
}

void tsl_open_tuple(lua_State *L) {
    static const luaL_Reg functions[] = {{"tuple", tuple}, {"integers", integers}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"unpack", unpack}, {"totable", to_table}, {NULL, NULL}};
    static const luaL_Reg events[] = {{"__newindex", refuse_change},
                                      {"__len", length},
                                      {"__eq", equal},
                                      {"__pairs", pairs},
                                      {"__tostring", to_string},
                                      {"__concat", concatenate},
                                      {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    luaL_newlib(L, events);
    luaL_newlib(L, methods);
    lua_pushcclosure(L, get, 1);
    lua_setfield(L, -2, "__index");
    lua_pushliteral(L, "tuple");
    lua_setfield(L, -2, "__name");
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "counts_from_zero");
    lua_rawsetp(L, LUA_REGISTRYINDEX, &key);
}
