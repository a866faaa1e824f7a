// What the shell's Lua code gets from the program, as the module "tshell.shell.host".
#ifndef TSH_HOST_H
#define TSH_HOST_H

#include <lua.h>
#include <stdbool.h>

int tsh_open_host(lua_State *L);

// Each adds its functions to the table on top of the stack.
void tsh_open_guard(lua_State *L);
void tsh_open_editor(lua_State *L);
void tsh_open_child(lua_State *L);
void tsh_open_signals(lua_State *L);
void tsh_open_pager(lua_State *L);

// For the line that Readline shows. `colours` has a digit for each of its bytes: see colours.lua.
bool tsh_colour_is_possible(void);
void tsh_colour_paint(const char *colours);

// The history is kept in that file, unless the path is empty. One that cannot be kept is no reason
// not to work.
void tsh_history_load(const char *path);
void tsh_history_add(const char *entry);

void tsh_catch_signals(void);

#endif
