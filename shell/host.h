// What the shell's Lua code gets from the program, as the module "tshell.shell.host".
#ifndef TSH_HOST_H
#define TSH_HOST_H

#include <lua.h>

int tsh_open_host(lua_State *L);

// Each adds its functions to the table on top of the stack.
void tsh_open_editor(lua_State *L);
void tsh_open_child(lua_State *L);
void tsh_open_signals(lua_State *L);

void tsh_catch_signals(void);

#endif
