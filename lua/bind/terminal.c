// The terminal: its size, its answers to questions, and the line that shows progress.
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/progress.h"
#include "lua/bind/bind.h"

enum { ANSWER_MILLISECONDS = 500, BAR_CELLS = 20 };

static int terminal_width(lua_State *L) {
    struct winsize size;
    const char *columns = getenv("COLUMNS");
    long width = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
    if (width <= 0 && columns)
        width = strtol(columns, NULL, 10);
    lua_pushinteger(L, width > 0 ? width : 100);
    return 1;
}

// terminal_size(): its rows, and its width in pixels; 0 for what is not known
static int terminal_size(lua_State *L) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    lua_pushinteger(L, size.ws_row);
    lua_pushinteger(L, size.ws_xpixel);
    return 2;
}

// is_terminal(descriptor): whether that is one; standard output by default
static int is_terminal(lua_State *L) {
    lua_pushboolean(L, isatty((int)luaL_optinteger(L, 1, STDOUT_FILENO)));
    return 1;
}

// ask_terminal(question): its answer, up to the "c" that ends its attributes; or nil where keys
// that are waiting would be lost.
static int ask_terminal(lua_State *L) {
    size_t size, length = 0;
    const char *question = luaL_checklstring(L, 1, &size);
    struct termios usual, raw;
    if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &usual))
        return 0;
    raw = usual, raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO), raw.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    struct pollfd ready = {STDIN_FILENO, POLLIN, 0};
    char answer[256];
    bool asked = poll(&ready, 1, 0) == 0 && write(STDOUT_FILENO, question, size) > 0;
    while (asked && length < sizeof answer && poll(&ready, 1, ANSWER_MILLISECONDS) > 0 &&
           read(STDIN_FILENO, answer + length, 1) == 1 && answer[length++] != 'c')
        continue;
    tcsetattr(STDIN_FILENO, TCSANOW, &usual);
    lua_pushlstring(L, answer, length);
    return asked;
}

static void draw_progress(const char *what, double share) {
    char bar[BAR_CELLS + 1] = "";
    for (int i = 0; i < BAR_CELLS; i++)
        bar[i] = i < share * BAR_CELLS ? '#' : '.';
    if (what)
        fprintf(stderr, "\r%s %3.0f%% %.50s\033[K", bar, 100 * share, what);
    else
        fputs("\r\033[K", stderr);
}

// progress(work, what, share); with no work, forgets whatever was going on
static int progress(lua_State *L) {
    ts_progress(lua_topointer(L, 1), luaL_optstring(L, 2, NULL), luaL_optnumber(L, 3, 1));
    return 0;
}

void tsl_open_terminal(lua_State *L) {
    static const luaL_Reg functions[] = {{"terminal_width", terminal_width},
                                         {"terminal_size", terminal_size},
                                         {"is_terminal", is_terminal},
                                         {"ask_terminal", ask_terminal},
                                         {"progress", progress},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    ts_progress_set_handler(isatty(STDERR_FILENO) ? draw_progress : NULL);
}
