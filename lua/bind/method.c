// The methods of tensors, which refuse Python's dot.
//
// `x:f(...)` is `ts.f(x, ...)`, so `x.max(y)` would pass for `ts.max(y)`. Lua can say how a
// function was called, but only by reading the caller's code, which takes longer than a small
// operation. So a tensor is noted when a method is taken from it, and Lua is asked only if the
// method then gets another first argument.
#include <string.h>

#include "lua/bind/bind.h"

_Thread_local tsl_receiver_stack tsl_receivers;

// A method has the upvalues of its function, in the same places, and that function after them.
enum { SHARED_UPVALUES = TSL_NAME_UPVALUES + 2 };

static _Noreturn void show_colon(lua_State *L, const char *name) {
    ts_error_set("a method is called with a colon, as in x:%s(...)", name);
    tsl_raise(L);
}

void tsl_refuse_dot(lua_State *L) {
    lua_Debug call;
    bool is_method = lua_iscfunction(L, lua_upvalueindex(SHARED_UPVALUES + 1));
    if (is_method && lua_getstack(L, 0, &call) && lua_getinfo(L, "n", &call) &&
        strcmp(call.namewhat, "field") == 0)
        show_colon(L, lua_tostring(L, lua_upvalueindex(TSL_NAME_UPVALUES)));
}

void tsl_check_other_receiver(lua_State *L) {
    if (!lua_isuserdata(L, 1))
        show_colon(L, lua_tostring(L, lua_upvalueindex(TSL_NAME_UPVALUES)));
    tsl_refuse_dot(L);
}

static int call_method(lua_State *L) {
    tsl_check_receiver(L);
    return lua_tocfunction(L, lua_upvalueindex(SHARED_UPVALUES + 1))(L);
}

// as_method(f), of a function that `publish` or `op` gave
static int as_method(lua_State *L) {
    luaL_argcheck(L, lua_iscfunction(L, 1), 1, "not a public function");
    for (int i = 1; i <= SHARED_UPVALUES; i++)
        if (!lua_getupvalue(L, 1, i))
            lua_pushnil(L);
    lua_pushvalue(L, 1);
    lua_CFunction shortcut = tsl_op_method(lua_tocfunction(L, 1));
    lua_pushcclosure(L, shortcut ? shortcut : call_method, SHARED_UPVALUES + 1);
    return 1;
}

void tsl_open_method(lua_State *L) {
    lua_pushcfunction(L, as_method);
    lua_setfield(L, -2, "as_method");
}
