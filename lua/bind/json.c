// Reading JSON straight into Lua values. Python writes NaN, Infinity and integers of 64 unsigned
// bits into Zarr's metadata, which JSON libraries refuse.
#include "lua/bind/json.h"

#include <math.h>
#include <string.h>

// The arguments of json_decode.
enum { TEXT = 1, NAME, NULL_VALUE, LIST_METATABLE, LARGE_INTEGER };

static void check(lua_State *L, ts_status status) {
    if (status != TS_OK)
        tsl_error(L, "%s: %s", lua_tostring(L, NAME), ts_error_message());
}

static void push_string(lua_State *L, const ts_json_token *string) {
    luaL_Buffer text;
    if (string->has_escapes)
        luaL_pushresultsize(&text,
                            ts_json_unescape(string, luaL_buffinitsize(L, &text, string->length)));
    else
        lua_pushlstring(L, string->start, string->length);
}

static void push_number(lua_State *L, const ts_json *json, const ts_json_token *number) {
    char digits[400] = "";
    ts_json place = {json->start, number->start, json->end};
    if (ts_json_is_nonfinite(number->start, number->length)) {
        double infinity = *number->start == '-' ? -INFINITY : INFINITY;
        lua_pushnumber(L, *number->start == 'N' ? NAN : infinity);
        return;
    }
    if (number->length >= sizeof digits)
        check(L, ts_json_fail(&place, "a number is too long"));
    else
        memcpy(digits, number->start, number->length);
    if (!lua_stringtonumber(L, digits))
        check(L, ts_json_fail(&place, "expected a value"));
    if (!lua_isinteger(L, -1) && !strpbrk(digits, ".eE")) {
        lua_pop(L, 1);
        lua_pushvalue(L, LARGE_INTEGER);
        lua_pushstring(L, digits);
        lua_call(L, 1, 1);
    }
}

static void push_value(lua_State *L, ts_json *json, const ts_json_token *value, int depth);

static void push_container(lua_State *L, ts_json *json, ts_json_kind kind, int depth) {
    if (depth == TS_JSON_DEEPEST)
        check(L, ts_json_fail(json, "the JSON is nested too deeply"));
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_newtable(L);
    ts_json_items items = {kind};
    while (ts_json_next(json, &items)) {
        if (kind == TS_JSON_LIST)
            lua_pushinteger(L, items.count);
        else
            push_string(L, &items.name);
        push_value(L, json, &items.value, depth + 1);
        lua_rawset(L, -3);
    }
    check(L, items.status);
    if (kind == TS_JSON_LIST) {
        lua_pushvalue(L, LIST_METATABLE);
        lua_setmetatable(L, -2);
    }
}

static void push_value(lua_State *L, ts_json *json, const ts_json_token *value, int depth) {
    if (value->kind == TS_JSON_STRING)
        push_string(L, value);
    else if (value->kind == TS_JSON_NUMBER)
        push_number(L, json, value);
    else if (value->kind == TS_JSON_BOOL)
        lua_pushboolean(L, *value->start == 't');
    else if (value->kind == TS_JSON_NULL)
        lua_pushvalue(L, NULL_VALUE);
    else
        push_container(L, json, value->kind, depth);
}

// json_decode(text, its name in messages, what null is, the metatable of lists, a function from
// the digits of an integer that Lua cannot hold to what stands for it)
static int json_decode(lua_State *L) {
    size_t length;
    const char *text = luaL_checklstring(L, TEXT, &length);
    luaL_checktype(L, LIST_METATABLE, LUA_TTABLE);
    ts_json json = {text, text, text + length};
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        json.at += 3;
    ts_json_token value;
    check(L, ts_json_value(&json, &value));
    push_value(L, &json, &value, 0);
    if (!ts_json_at_end(&json))
        check(L, ts_json_fail(&json, "there is more after the JSON"));
    return 1;
}

ts_json tsl_json_place(lua_State *L) {
    size_t length;
    const char *text = luaL_checklstring(L, 1, &length);
    lua_Integer from = luaL_checkinteger(L, 2);
    luaL_argcheck(L, from >= 0 && (size_t)from <= length, 2, "is not in the text");
    return (ts_json){text, text + from, text + length};
}

// Passes over the rest of the value.
static void push_extent(lua_State *L, ts_json *json, const ts_json_token *value) {
    static const char *const kinds[] = {"null", "boolean", "number", "string", "list", "object"};
    tsl_require(L, ts_json_skip(json, value->kind, 0) == TS_OK);
    lua_createtable(L, 0, 4);
    tsl_set_text(L, "kind", kinds[value->kind]);
    tsl_set_integer(L, "from", value->start - json->start - (value->kind == TS_JSON_STRING));
    tsl_set_integer(L, "to", json->at - json->start);
}

// json_extent(text, offset): the `kind` of the value there, and the offsets `from` and `to`
static int json_extent(lua_State *L) {
    ts_json json = tsl_json_place(L);
    ts_json_token value;
    tsl_require(L, ts_json_value(&json, &value) == TS_OK);
    push_extent(L, &json, &value);
    return 1;
}

// json_members(text, offset, most): the extents of an object's first members, each with its `name`
static int json_members(lua_State *L) {
    ts_json json = tsl_json_place(L);
    lua_Integer most = luaL_checkinteger(L, 3);
    ts_json_token object;
    tsl_require(L, ts_json_value(&json, &object) == TS_OK);
    if (object.kind != TS_JSON_OBJECT)
        tsl_require(L, ts_json_fail(&json, "expected an object") == TS_OK);
    lua_newtable(L);
    ts_json_items items = {TS_JSON_OBJECT};
    while (items.count < most && ts_json_next(&json, &items)) {
        push_extent(L, &json, &items.value);
        push_string(L, &items.name);
        lua_setfield(L, -2, "name");
        lua_rawseti(L, -2, items.count);
    }
    tsl_require(L, items.status == TS_OK);
    return 1;
}

void tsl_open_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"json_decode", json_decode},
                                         {"json_extent", json_extent},
                                         {"json_members", json_members},
                                         {"json_table", tsl_json_table},
                                         {"json_nested", tsl_json_nested},
                                         {"json_records", tsl_json_records},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
