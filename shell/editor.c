// Readline and its history file.
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <limits.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <readline/history.h>
#include <readline/readline.h>

#include "shell/host.h"
#include "tensor/interrupt.h"

enum { HISTORY_ENTRIES = 10000 };

static char history_path[PATH_MAX];

// Readline goes back to waiting after Ctrl-C. Giving it an end of file makes it return instead.
static int next_key(FILE *input) {
    struct pollfd ready = {fileno(input), POLLIN, 0};
    sigset_t blocked, usual;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    for (;;) {
        sigprocmask(SIG_BLOCK, &blocked,
                    &usual); // or it could slip in between the test and the wait
        bool signalled = rl_pending_signal() || ts_interrupt_pending();
        int found = signalled ? -1 : ppoll(&ready, 1, NULL, &usual);
        bool broken = !signalled && found < 0 && errno != EINTR;
        sigprocmask(SIG_SETMASK, &usual, NULL);
        rl_check_signals();
        if (broken || ts_interrupt_pending())
            return EOF;
        if (found > 0)
            return rl_getc(input);
    }
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

// start_editor(history_path or nil). A history that cannot be kept is no reason not to work.
static int start_editor(lua_State *L) {
    setlocale(LC_CTYPE, "");
    rl_readline_name = "tshell";
    rl_getc_function = next_key;
    rl_change_environment = 0;
    // With a time stamp before each, entries of several lines come back whole.
    history_comment_char = '#';
    history_write_timestamps = 1;
    using_history();
    stifle_history(HISTORY_ENTRIES);
    snprintf(history_path, sizeof history_path, "%s", luaL_optstring(L, 1, ""));
    if (*history_path) {
        make_folders(history_path);
        int file = open(history_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (file >= 0)
            close(file);
        read_history(history_path);
    }
    return 0;
}

// read_line(prompt): the line, or nil at the end of input
static int read_line(lua_State *L) {
    static char *line; // not a local, in case Lua runs out of memory while copying it
    free(line);
    line = readline(luaL_checkstring(L, 1));
    if (ts_interrupt_pending() && !line)
        fputc('\n', rl_outstream);
    lua_pushstring(L, line);
    return 1;
}

// remember(entry). It is appended at once, so that several shells share a file and a crash loses
// none.
static int remember(lua_State *L) {
    const char *entry = luaL_checkstring(L, 1);
    const HIST_ENTRY *last = history_get(history_base + history_length - 1);
    if (last && strcmp(last->line, entry) == 0)
        return 0;
    add_history(entry);
    if (*history_path)
        append_history(1, history_path);
    return 0;
}

void tsh_open_editor(lua_State *L) {
    static const luaL_Reg functions[] = {{"start_editor", start_editor},
                                         {"read_line", read_line},
                                         {"remember", remember},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
