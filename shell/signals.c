// Ctrl-C, requests to end, and a reader that has gone.
#include <lauxlib.h>
#include <signal.h>

#include "io/store/transaction.h"
#include "io/store/turn.h"
#include "lua/bind/library.h"
#include "shell/host.h"

static volatile sig_atomic_t holding, held;

static void on_interrupt(int signal) {
    (void)signal;
    held = holding;
    if (!holding)
        tsl_interrupt_request();
}

// A save that is going on is given up or finished first, so that it leaves nothing behind.
static void on_end(int number) {
    if (ts_transaction_postpone_signal(number))
        tsl_interrupt_request();
    else
        ts_turn_end_process(number);
}

// The write then fails, as on a full disk. Child processes would inherit SIG_IGN.
static void on_file_too_large(int number) {
    (void)number;
}

// Without SA_RESTART, so that a blocked read ends too. What the parent had ignored stays so.
static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler}, before;
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

// A closed pipe ends tshell quietly, whatever its parent has chosen for itself.
void tsh_catch_signals(void) {
    handle(SIGINT, on_interrupt);
    handle(SIGTERM, on_end);
    handle(SIGHUP, on_end);
    handle(SIGXFSZ, on_file_too_large);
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
    held = held && on;
    holding = on;
    return 1;
}

void tsh_open_signals(lua_State *L) {
    lua_pushcfunction(L, hold_interrupts);
    lua_setfield(L, -2, "hold_interrupts");
}
