// libFuzzer's entry to a function of targets.lua. Lines of Lua count as coverage too.
#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "lua/bind/library.h"

extern const tsl_chunk tsl_shell_chunks[];

__attribute__((section("__libfuzzer_extra_counters"), used)) static uint8_t lines[1 << 16];

static void count_line(lua_State *L, lua_Debug *event) {
    lua_getinfo(L, "S", event);
    lines[((uintptr_t)event->source * 2654435761U + (uintptr_t)event->currentline) %
          sizeof lines]++;
}

static void require_done(lua_State *L, int status) {
    if (status != LUA_OK) {
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
        abort();
    }
}

static lua_State *start(void) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    tsl_preload(L, tsl_shell_chunks);
    luaL_requiref(L, "tshell", luaopen_tshell, false);
    lua_setglobal(L, "ts");
    require_done(L, luaL_dofile(L, getenv("FUZZ_TARGETS")));
    lua_getfield(L, -1, getenv("FUZZ_TARGET"));
    lua_sethook(L, count_line, LUA_MASKLINE, 0);
    return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static lua_State *L;
    L = L ? L : start();
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)bytes, size);
    require_done(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
