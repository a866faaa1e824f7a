#ifndef TSL_WATCH_H
#define TSL_WATCH_H

#include <lua.h>

// Adds `watch_instructions` to the table on top of the stack.
void tsl_open_watch(lua_State *L);

#endif
