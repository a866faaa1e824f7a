// Reading JSON straight into Lua values. Python writes NaN, Infinity and integers of 64 unsigned
// bits into Zarr's metadata, which JSON libraries refuse.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/utf8.h"
#include "lua/bind/bind.h"

// The arguments of json_decode.
enum { TEXT = 1, NAME, NULL_VALUE, LIST_METATABLE, LARGE_INTEGER };
enum { DEEPEST = 200 };

typedef struct {
    lua_State *L;
    const char *start, *at, *end; // the text is terminated
} reader;

static _Noreturn void fail(const reader *r, const char *problem) {
    int line = 1;
    for (const char *at = r->start; at < r->at; at++)
        line += *at == '\n';
    tsl_error(r->L, "%s: line %d: %s", lua_tostring(r->L, NAME), line,
              r->at == r->end ? "the JSON ends too soon" : problem);
}

static bool take(reader *r, const char *word) {
    r->at += strspn(r->at, " \t\r\n");
    bool found = strncmp(r->at, word, strlen(word)) == 0;
    r->at += found ? strlen(word) : 0;
    return found;
}

static uint32_t read_unit(reader *r) {
    char digits[5] = "";
    if (strspn(r->at, "0123456789abcdefABCDEF") < 4)
        fail(r, "\\u needs four hexadecimal digits");
    r->at += 4;
    return (uint32_t)strtoul(memcpy(digits, r->at - 4, 4), NULL, 16);
}

// Half of a surrogate pair, alone, becomes the replacement character.
static void add_escape(reader *r, luaL_Buffer *text) {
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    const char *simple = *r->at ? strchr(written, *r->at) : NULL;
    if (!simple && *r->at != 'u')
        fail(r, "a backslash is followed by no escape");
    r->at++;
    uint32_t point = simple ? (uint32_t)meant[simple - written] : read_unit(r);
    if (point >> 10 == 0xd800 >> 10 && r->at[0] == '\\' && r->at[1] == 'u') {
        reader ahead = *r;
        ahead.at += 2;
        uint32_t low = read_unit(&ahead);
        if (low >> 10 == 0xdc00 >> 10)
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff)), *r = ahead;
    }
    char bytes[4];
    luaL_addlstring(text, bytes,
                    ts_utf8_encode(point >> 11 == 0xd800 >> 11 ? 0xfffd : point, bytes));
}

static void push_string(reader *r) {
    luaL_Buffer text;
    for (luaL_buffinit(r->L, &text);; add_escape(r, &text)) {
        size_t plain = strcspn(r->at, "\"\\\n");
        luaL_addlstring(&text, r->at, plain);
        r->at += plain;
        if (*r->at != '"' && *r->at != '\\')
            fail(r, "a string is not closed");
        if (*r->at++ == '"')
            break;
    }
    luaL_pushresult(&text);
}

static void push_number(reader *r) {
    char digits[400];
    size_t length = strspn(r->at, "+-.0123456789eE");
    if (length >= sizeof digits)
        fail(r, "a number is too long");
    memcpy(digits, r->at, length), digits[length] = 0;
    if (!lua_stringtonumber(r->L, digits))
        fail(r, "expected a value");
    r->at += length;
    if (!lua_isinteger(r->L, -1) && !strpbrk(digits, ".eE")) {
        lua_pop(r->L, 1);
        lua_pushvalue(r->L, LARGE_INTEGER);
        lua_pushstring(r->L, digits);
        lua_call(r->L, 1, 1);
    }
}

static void push_value(reader *r, int depth);

static void push_container(reader *r, int depth, bool is_list) {
    const char *closer = is_list ? "]" : "}";
    if (depth == DEEPEST)
        fail(r, "the JSON is nested too deeply");
    luaL_checkstack(r->L, LUA_MINSTACK, NULL);
    lua_newtable(r->L);
    for (lua_Integer count = 0; !take(r, closer);) {
        if (count++ && !take(r, ","))
            fail(r, is_list ? "expected a comma or ]" : "expected a comma or }");
        if (is_list)
            lua_pushinteger(r->L, count);
        else if (!take(r, "\"") || (push_string(r), !take(r, ":")))
            fail(r, "expected a name in double quotes, and a colon");
        push_value(r, depth + 1);
        lua_rawset(r->L, -3);
    }
    if (is_list) {
        lua_pushvalue(r->L, LIST_METATABLE);
        lua_setmetatable(r->L, -2);
    }
}

static void push_value(reader *r, int depth) {
    if (take(r, "\""))
        push_string(r);
    else if (take(r, "[") || take(r, "{"))
        push_container(r, depth, r->at[-1] == '[');
    else if (take(r, "true") || take(r, "false"))
        lua_pushboolean(r->L, r->at[-2] == 'u');
    else if (take(r, "null"))
        lua_pushvalue(r->L, NULL_VALUE);
    else if (take(r, "NaN") || take(r, "Infinity"))
        lua_pushnumber(r->L, r->at[-1] == 'N' ? NAN : INFINITY);
    else if (take(r, "-Infinity"))
        lua_pushnumber(r->L, -INFINITY);
    else
        push_number(r);
}

// json_decode(text, its name in messages, what null is, the metatable of lists, a function from
// the digits of an integer that Lua cannot hold to what stands for it)
static int json_decode(lua_State *L) {
    size_t length;
    const char *text = luaL_checklstring(L, TEXT, &length);
    luaL_checktype(L, LIST_METATABLE, LUA_TTABLE);
    reader r = {L, text, text, text + length};
    take(&r, "\xef\xbb\xbf");
    push_value(&r, 0);
    take(&r, "");
    if (r.at != r.end)
        fail(&r, "there is more after the JSON");
    return 1;
}

void tsl_open_json(lua_State *L) {
    lua_pushcfunction(L, json_decode);
    lua_setfield(L, -2, "json_decode");
}
