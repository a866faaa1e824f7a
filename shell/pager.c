// Hands a long text to a pager.
#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "shell/host.h"

// page(command, text): the command's exit status. A reader who quits early closes the pipe, and one
// who presses Ctrl-C means the pager, so neither reaches tshell.
static int page(lua_State *L) {
    size_t size;
    const char *command = luaL_checkstring(L, 1);
    const char *text = luaL_checklstring(L, 2, &size);
    fflush(stdout);
    FILE *pager = popen(command, "we"); // NOLINT(cert-env33-c): $PAGER is a shell command
    if (!pager)
        return 0;
    struct sigaction ignore = {.sa_handler = SIG_IGN}, on_pipe, on_interrupt;
    sigaction(SIGPIPE, &ignore, &on_pipe);
    sigaction(SIGINT, &ignore, &on_interrupt);
    fwrite(text, 1, size, pager);
    int status = pclose(pager);
    sigaction(SIGINT, &on_interrupt, NULL);
    sigaction(SIGPIPE, &on_pipe, NULL);
    lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : 0);
    return 1;
}

void tsh_open_pager(lua_State *L) {
    lua_pushcfunction(L, page);
    lua_setfield(L, -2, "page");
}
