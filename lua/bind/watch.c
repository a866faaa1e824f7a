// Watching the instructions that a user's Lua code runs. An export learns from them what a length
// is compared with: see lua/tshell/onnx/export/decisions.lua.
#include "lua/bind/watch.h"

#include <lauxlib.h>
#include <stdint.h>
#include <string.h>

// Lua's interface tells a hook the line, but not the instruction. That is in the record of the
// call, which begins like this in every release of 5.4.
_Static_assert(LUA_VERSION_NUM == 504, "this follows CallInfo in lstate.h of Lua 5.4");
typedef struct {
    const void *function, *top, *previous, *next;
    const uint32_t *next_instruction;
} call_record;

enum { OPCODE_MASK = 0x7f };
static const char LIBRARY_PREFIX[] = "=tshell.";

// Its address is the registry's key for the table of observers, by opcode.
static const char OBSERVERS;

static int is_library_code(lua_State *L, lua_Debug *frame) {
    lua_getinfo(L, "S", frame);
    return strncmp(frame->source, LIBRARY_PREFIX, strlen(LIBRARY_PREFIX)) == 0;
}

static void before_instruction(lua_State *L, lua_Debug *frame) {
    const uint32_t *instruction = ((const call_record *)frame->i_ci)->next_instruction - 1;
    int top = lua_gettop(L);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &OBSERVERS) == LUA_TNIL) {
        lua_sethook(L, NULL, 0, 0); // a coroutine has inherited it, and outlived the watch
    } else if (lua_rawgeti(L, -1, *instruction & OPCODE_MASK) != LUA_TNIL &&
               !is_library_code(L, frame)) {
        lua_pushinteger(L, *instruction);
        lua_pushlightuserdata(L, (void *)instruction);
        lua_call(L, 2, 0);
    }
    lua_settop(L, top);
}

// watch_instructions(observers, f): calls `f`. Before each instruction outside the library, the
// observer of its opcode gets that instruction and its address.
static int watch_instructions(lua_State *L) {
    enum { GIVEN_OBSERVERS = 1, FUNCTION, OUTER_OBSERVERS };
    luaL_checktype(L, GIVEN_OBSERVERS, LUA_TTABLE);
    lua_settop(L, FUNCTION);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &OBSERVERS);
    lua_pushvalue(L, GIVEN_OBSERVERS);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &OBSERVERS);

    lua_Hook outer_hook = lua_gethook(L);
    int outer_mask = lua_gethookmask(L);
    int outer_count = lua_gethookcount(L);
    lua_sethook(L, before_instruction, LUA_MASKCOUNT, 1);
    lua_pushvalue(L, FUNCTION);
    int status = lua_pcall(L, 0, 1, 0);
    if (lua_gethook(L) == before_instruction) // Ctrl-C sets a hook of its own, which must stay
        lua_sethook(L, outer_hook, outer_mask, outer_count);

    lua_pushvalue(L, OUTER_OBSERVERS);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &OBSERVERS);
    return status == LUA_OK ? 1 : lua_error(L);
}

void tsl_open_watch(lua_State *L) {
    lua_pushcfunction(L, watch_instructions);
    lua_setfield(L, -2, "watch_instructions");
}
