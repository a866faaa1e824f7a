// Turns a plain function into a public one, by the signature in its annotations (see embed.lua).
// The caller may then name any parameter in a last table, and `out`; arguments are checked; Lua
// values become tensors; and a result of rank 0 becomes a Lua value where the signature says so.
#include <string.h>

#include "lua/bind/bind.h"
#include "tensor/ops/map.h"

enum { MOST_PARAMETERS = 12, NAME_SIZE = 24 };

typedef struct {
    char name[NAME_SIZE];
    // T tensor, l list of tensors, i integer, n number, b boolean, s string,
    // t may be a table of its own, - unchecked
    char type;
    bool optional;
} parameter;

typedef struct {
    char result; // T a tensor, V a tensor or a Lua value, - anything else
    bool variadic;
    int count, required;
    parameter parameters[MOST_PARAMETERS];
} signature;

#define FUNCTION lua_upvalueindex(TSL_NAME_UPVALUES + 1)
#define SIGNATURE lua_upvalueindex(TSL_NAME_UPVALUES + 2)

// The options go to slot count + 1 while they are spread, and `out` stays there.
static bool ends_in_options(lua_State *L, const signature *s) {
    int top = lua_gettop(L);
    if (top == 0 || (top <= s->count && s->parameters[top - 1].type == 't'))
        return false;
    tsl_open_view(L, top);
    if (!tsl_is_options(L, top))
        return false;
    lua_pushnil(L);
    if (!lua_next(L, top))
        return top > s->required; // else the empty table is a list that is needed
    lua_pop(L, 2);
    return true;
}

static _Noreturn void refuse_option(lua_State *L, const signature *s, const char *name) {
    luaL_Buffer known;
    luaL_buffinit(L, &known);
    for (int i = s->required; i < s->count; i++) {
        luaL_addstring(&known, luaL_bufflen(&known) ? ", " : "");
        luaL_addstring(&known, s->parameters[i].name);
    }
    if (s->result != '-')
        luaL_addstring(&known, luaL_bufflen(&known) ? ", out" : "out");
    luaL_pushresult(&known);
    tsl_error(L, "unknown option '%s' (the options are: %s)", name,
              lua_rawlen(L, -1) ? lua_tostring(L, -1) : "none");
}

static int slot_of(lua_State *L, const signature *s, const char *name) {
    for (int i = 0; i < s->count; i++)
        if (strcmp(name, s->parameters[i].name) == 0)
            return i + 1;
    if (s->result == '-' || strcmp(name, "out") != 0)
        refuse_option(L, s, name);
    return s->count + 1;
}

// Leaves the parameters in order, and then `out`.
static void arrange(lua_State *L, const signature *s) {
    bool options = ends_in_options(L, s);
    int given = lua_gettop(L) - options;
    for (; given > s->count; given--) {
        if (!lua_isnil(L, given))
            tsl_error(L, "takes at most %d argument%s and a table of options, but got %d", s->count,
                      s->count == 1 ? "" : "s", given);
        lua_remove(L, given);
    }
    lua_settop(L, s->count + 1 + options);
    if (!options)
        return;
    lua_rotate(L, given + 1, -1);
    for (lua_pushnil(L); lua_next(L, s->count + 2);) {
        const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "?";
        int slot = slot_of(L, s, name);
        if (!lua_isnil(L, slot))
            tsl_error(L, "%s is given twice", name);
        lua_replace(L, slot);
    }
    lua_pop(L, 1);
}

static const char *unmet_type(lua_State *L, int slot, char type) {
    int is_integer;
    lua_Integer integer = lua_tointegerx(L, slot, &is_integer);
    if (type == 'i' && is_integer && lua_type(L, slot) == LUA_TNUMBER) {
        lua_pushinteger(L, integer);
        lua_replace(L, slot);
        return NULL;
    }
    if (type == 'i')
        return "an integer";
    if (type == 'n' && lua_type(L, slot) != LUA_TNUMBER)
        return "a number";
    if (type == 'b' && !lua_isboolean(L, slot))
        return "true or false";
    return type == 's' && lua_type(L, slot) != LUA_TSTRING ? "a string" : NULL;
}

static void check_arguments(lua_State *L, const signature *s) {
    uint32_t made = 0;
    for (int slot = 1; slot <= s->count; slot++) {
        const parameter *p = &s->parameters[slot - 1];
        if (lua_isnil(L, slot)) {
            if (p->optional)
                continue;
            tsl_refuse_dot(L);
            tsl_error(L, "argument %d (%s) is missing", slot, p->name);
        } else if (p->type == 'T' && !tsl_test_header(L, slot)) {
            made |= 1U << (slot - 1);
            tsl_operand(L, slot,
                        lua_istable(L, slot) ? tsl_float_dtype(L, 1, s->count) : TS_FLOAT32);
        } else if (p->type == 'l' && lua_istable(L, slot)) {
            tsl_refuse_names(L, slot);
        } else if (unmet_type(L, slot, p->type)) {
            tsl_error(L, "%s must be %s, not %s", p->name, unmet_type(L, slot, p->type),
                      tsl_type_phrase(L, slot));
        }
    }
    tsl_meet(L, 1, s->count, made);
}

// `out` is in slot 1, and the results follow it.
static int finish(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    const signature *s = lua_touserdata(L, SIGNATURE);
    if (!lua_isnil(L, 1)) {
        const ts_tensor *out = tsl_test_input(L, 1);
        if (!out)
            tsl_error(L, "out must be a tensor, not %s", tsl_type_phrase(L, 1));
        const ts_tensor *result = tsl_input(L, 2);
        TSL_PUSH(L, ts_deliver(result, out));
        lua_settop(L, 1);
        return 1;
    }
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    for (int slot = 2; s->result != '-' && slot <= top; slot++) {
        const ts_tensor *x = tsl_test_header(L, slot);
        if (x && (x->weak || s->result == 'V'))
            tsl_unwrap(L, slot);
    }
    return top - 1;
}

// A variable or a dataset comes first, or first in a list.
static bool is_forwarded(lua_State *L) {
    if (!lua_istable(L, 1))
        return false;
    if (tsl_forward(L, 1))
        return true;
    lua_rawgeti(L, 1, 1);
    if (luaL_getmetafield(L, -1, "__labelled") != LUA_TNIL) {
        lua_pop(L, 1);
        tsl_refuse_names(L, 1);
    }
    bool forwarded = tsl_forward(L, lua_gettop(L));
    lua_remove(L, forwarded ? -2 : -1);
    return forwarded;
}

static int call(lua_State *L) {
    const signature *s = lua_touserdata(L, SIGNATURE);
    luaL_checkstack(L, MOST_PARAMETERS + LUA_MINSTACK, NULL);
    if (is_forwarded(L)) {
        lua_insert(L, 1);
        lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
        return lua_gettop(L);
    }
    if (s->variadic) {
        lua_pushnil(L);
    } else {
        arrange(L, s);
        check_arguments(L, s);
    }
    lua_pushvalue(L, FUNCTION);
    lua_rotate(L, 1, 2);
    lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, finish);
    return finish(L, LUA_OK, 0);
}

// The text is the result's letter, then for each parameter a space, its letter, a mark, and its
// name. The mark is = if it is required, and ? if it is optional.
static void parse(const char *text, signature *s) {
    *s = (signature){.result = *text, .variadic = strstr(text, "...") != NULL};
    while ((text = strchr(text, ' ')) && s->count < MOST_PARAMETERS) {
        parameter *p = &s->parameters[s->count++];
        p->type = text[1];
        p->optional = text[2] != '=';
        text += 3;
        memcpy(p->name, text, TS_MIN(strcspn(text, " "), NAME_SIZE - 1));
        if (!p->optional)
            s->required = s->count;
    }
}

// publish(name, function, signature)
static int publish(lua_State *L) {
    parse(luaL_checkstring(L, 3), lua_newuserdatauv(L, sizeof(signature), 0));
    lua_replace(L, 3);
    tsl_push_named(L, call, 2);
    return 1;
}

// refuse_names(value), if it is a table
static int refuse_names(lua_State *L) {
    if (lua_istable(L, 1))
        tsl_refuse_names(L, 1);
    return 0;
}

void tsl_open_signature(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"publish", publish}, {"refuse_names", refuse_names}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
