// Errors that point at the user's line, however deep in the library they arise.
#include <stdlib.h>
#include <string.h>

#include "base/interrupt.h"
#include "lua/bind/bind.h"
#include "lua/bind/library.h"

static char named_marker;

void tsl_push_named(lua_State *L, lua_CFunction function, int count) {
    lua_pushlightuserdata(L, &named_marker);
    lua_insert(L, -count - 2);
    lua_pushcclosure(L, function, TSL_NAME_UPVALUES + count);
}

// The name of the closure on top of the stack, or NULL. It lives as long as the closure does.
static const char *name_of(lua_State *L) {
    int top = lua_gettop(L);
    bool named = lua_getupvalue(L, top, 1) && lua_touserdata(L, -1) == &named_marker;
    const char *name = named && lua_getupvalue(L, top, 2) ? lua_tostring(L, -1) : NULL;
    lua_settop(L, top);
    return name;
}

bool tsl_is_user_frame(const lua_Debug *frame) {
    return frame->currentline > 0 &&
           strncmp(frame->source, TSL_CHUNK_PREFIX, strlen(TSL_CHUNK_PREFIX)) != 0;
}

// The innermost frame of the user's code, and the name of what that has called.
static bool find_user_frame(lua_State *L, lua_Debug *frame, const char **called) {
    bool found = false;
    *called = NULL;
    for (int level = 0; !found && lua_getstack(L, level, frame); level++) {
        lua_getinfo(L, "Slf", frame);
        found = tsl_is_user_frame(frame);
        if (name_of(L))
            *called = name_of(L);
        lua_pop(L, 1);
    }
    return found;
}

const char *tsl_called_name(lua_State *L) {
    const char *name;
    luaL_checkstack(L, 4, NULL);
    find_user_frame(L, &(lua_Debug){0}, &name);
    return name;
}

void tsl_raise(lua_State *L) {
    luaL_checkstack(L, 4, NULL);
    if (ts_interrupt_pending())
        tsl_interrupt_unwind(L);
    if (ts_interrupt_requested()) {
        lua_pushliteral(L, "interrupted");
        lua_error(L);
    }
    if (ts_interrupt_pending())
        tsl_gpu_describe_overrun();
    lua_Debug frame;
    const char *name;
    bool found = find_user_frame(L, &frame, &name);
    if (name)
        ts_error_prefix("%s", name);
    if (found)
        ts_error_prefix("%s:%d", frame.short_src, frame.currentline);
    lua_pushstring(L, ts_error_message());
    lua_error(L);
    abort(); // lua_error does not return, but is not declared so
}

const char *tsl_type_phrase(lua_State *L, int index) {
    if (lua_isnoneornil(L, index))
        return "nil";
    if (lua_type(L, index) == LUA_TNUMBER)
        return luaL_tolstring(L, index, NULL);
    const char *type = luaL_typename(L, index);
    if (luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
        type = lua_tostring(L, -1);
    return lua_pushfstring(L, "a %s", type);
}

static int fail(lua_State *L) {
    tsl_error(L, "%s", luaL_checkstring(L, 1));
}

static int type_phrase(lua_State *L) {
    lua_pushstring(L, tsl_type_phrase(L, 1));
    return 1;
}

// name_of(function): its public name, or nil
static int public_name(lua_State *L) {
    lua_settop(L, 1);
    lua_pushstring(L, lua_iscfunction(L, 1) ? name_of(L) : NULL);
    return 1;
}

// try(f, ...): as pcall, for a caller that takes a failure for an answer; but a mishap is raised.
static int try_call(lua_State *L) {
    long mishaps = ts_mishap_count();
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    if (status != LUA_OK &&
        (status == LUA_ERRMEM || ts_mishap_count() != mishaps || ts_interrupt_pending()))
        return lua_error(L);
    luaL_checkstack(L, 1, NULL);
    lua_pushboolean(L, status == LUA_OK);
    lua_insert(L, 1);
    return lua_gettop(L);
}

// error_code(): the code of the last error, for a caller that has just caught it. Asking clears it,
// since an error of Lua's own sets none.
static int error_code(lua_State *L) {
    static const char *const names[] = {[TS_ERROR_OTHER] = "other",
                                        [TS_ERROR_MISSING] = "missing",
                                        [TS_ERROR_CHANGED] = "changed",
                                        [TS_ERROR_TOO_LARGE] = "too large",
                                        [TS_ERROR_FIXED_BATCH] = "fixed batch",
                                        [TS_ERROR_ENCODING] = "encoding",
                                        [TS_ERROR_NO_DESCRIPTOR] = "no descriptor",
                                        [TS_ERROR_LIBRARY] = "library"};
    lua_pushstring(L, names[ts_error_last_code()]);
    ts_error_set_code(TS_ERROR_OTHER);
    return 1;
}

void tsl_open_raise(lua_State *L) {
    static const luaL_Reg functions[] = {{"fail", fail},
                                         {"try", try_call},
                                         {"error_code", error_code},
                                         {"type_phrase", type_phrase},
                                         {"name_of", public_name},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
