// Ctrl-C, and a reader that has gone.
#include <lauxlib.h>
#include <signal.h>

#include "lua/bind/library.h"
#include "shell/host.h"

static volatile sig_atomic_t holding, held;

static void on_interrupt(int signal) {
    (void)signal;
    held = holding;
    if (!holding)
        tsl_interrupt_request();
}

// Without SA_RESTART, so that a blocked read ends too. A background job keeps ignoring Ctrl-C. A
// closed pipe ends tshell quietly, whatever its parent has chosen for itself.
void tsh_catch_signals(void) {
    struct sigaction action = {.sa_handler = on_interrupt}, before;
    if (sigaction(SIGINT, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(SIGINT, &action, NULL);
    signal(SIGPIPE, SIG_DFL);
}

static int restore(lua_State *L) {
    holding = lua_toboolean(L, lua_upvalueindex(1));
    if (held && !holding)
        on_interrupt(SIGINT);
    return 0;
}

// hold_interrupts(on): until the result is closed, Ctrl-C waits; or it acts, and one that has
// waited is forgotten.
static int hold_interrupts(lua_State *L) {
    bool on = lua_toboolean(L, 1);
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushboolean(L, holding);
    lua_pushcclosure(L, restore, 1);
    lua_setfield(L, -2, "__close");
    lua_setmetatable(L, -2);
    held = held && on, holding = on;
    return 1;
}

void tsh_open_signals(lua_State *L) {
    lua_pushcfunction(L, hold_interrupts);
    lua_setfield(L, -2, "hold_interrupts");
}
