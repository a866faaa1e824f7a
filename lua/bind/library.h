// What a host program needs of the Lua layer.
#ifndef TSL_LIBRARY_H
#define TSL_LIBRARY_H

#include <lua.h>
#include <stdbool.h>

// Pushes the table `ts`. This is what `require "tshell"` calls.
int luaopen_tshell(lua_State *L);

// A compiled Lua module. embed.lua writes arrays of these, which end with a NULL name.
typedef struct {
    const char *name;
    const unsigned char *code;
    size_t size;
} tsl_chunk;

// How the source names of embedded modules start.
#define TSL_CHUNK_PREFIX "=tshell"

// Lets `require` find the modules.
void tsl_preload(lua_State *L, const tsl_chunk *chunks);

// Whether a frame, got with "Sl", runs Lua code that is not tshell's own.
bool tsl_is_user_frame(const lua_Debug *frame);

// Makes Ctrl-C able to stop this state, also inside coroutines.
void tsl_interrupt_install(lua_State *L);

// For a host with several states: the one that runs now, or NULL. It must be NULL while another is
// installed.
void tsl_interrupt_follow(lua_State *L);

// Makes this thread's allocations collect the garbage of that state, as they do for the thread that
// has opened the library.
void tsl_collect_for_this_thread(lua_State *L);

// Sets the engine's flag and makes running Lua code raise. Safe in a signal handler.
void tsl_interrupt_request(void);

// Clears the flag. Only the host does this, so no pcall in a user's loop can swallow Ctrl-C.
void tsl_interrupt_clear(lua_State *L);

#endif
