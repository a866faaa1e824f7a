// Readline, with its completion and its keys.
#include <errno.h>
#include <lauxlib.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <readline/history.h>
#include <readline/readline.h>

#include "base/interrupt.h"
#include "shell/host.h"

static const char COMPLETER[] = "tshell.completer";
static const char COLOURER[] = "tshell.colourer";

static lua_State *reading;

static void colour_line(void) {
    lua_State *L = reading;
    int top = lua_gettop(L);
    if (lua_getfield(L, LUA_REGISTRYINDEX, COLOURER) == LUA_TFUNCTION && tsh_colour_is_possible()) {
        lua_pushlstring(L, rl_line_buffer, (size_t)rl_end);
        if (lua_pcall(L, 1, 1, 0) == LUA_OK && lua_rawlen(L, -1) == (size_t)rl_end)
            tsh_colour_paint(lua_tostring(L, -1));
    }
    lua_settop(L, top);
}

// Readline goes back to waiting after Ctrl-C. Giving it an end of file makes it return instead.
static int next_key(FILE *input) {
    struct pollfd ready = {fileno(input), POLLIN, 0};
    sigset_t blocked, usual;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    for (;;) {
        if (!rl_pending_signal() && !ts_interrupt_pending() && poll(&ready, 1, 0) == 0)
            colour_line();
        // Or it could slip in between the test and the wait.
        sigprocmask(SIG_BLOCK, &blocked, &usual);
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

// Readline replaces what follows the last of its breaks, and Lua's words may start before that.
static char *next_word(const char *typed, int number) {
    static int given;
    lua_State *L = reading;
    size_t size = 0, skipped = (size_t)rl_point - strlen(typed) - (size_t)lua_tointeger(L, -2);
    given = number ? given + 1 : 1;
    lua_rawgeti(L, -1, given);
    const char *word = lua_tolstring(L, -1, &size);
    char *copy = word && skipped <= size ? strdup(word + skipped) : NULL;
    lua_pop(L, 1);
    return copy;
}

static char **complete(const char *typed, int start, int end) {
    lua_State *L = reading;
    int top = lua_gettop(L);
    char **words = NULL;
    (void)start;
    rl_attempted_completion_over = rl_completion_suppress_append = rl_completion_suppress_quote = 1;
    lua_getfield(L, LUA_REGISTRYINDEX, COMPLETER);
    lua_pushlstring(L, rl_line_buffer, (size_t)end);
    if (lua_pcall(L, 1, 2, 0) == LUA_OK)
        words = rl_completion_matches(typed, next_word);
    lua_settop(L, top);
    return words;
}

static int insert_newline(int count, int key) {
    (void)count, (void)key;
    rl_insert_text("\n");
    return 0;
}

static int start_of_line(int at) {
    while (at > 0 && rl_line_buffer[at - 1] != '\n')
        at--;
    return at;
}

// To the same column of the line that starts there, or to its end.
static void go_to_line(int start) {
    int column = rl_point - start_of_line(rl_point);
    int length = (int)strcspn(rl_line_buffer + start, "\n");
    rl_point = start + (column < length ? column : length);
    while (rl_point > start && (rl_line_buffer[rl_point] & 0xC0) == 0x80)
        rl_point--; // it was inside a character
}

// Whether the last press of Up or Down went through the history, and whether it sought a text
// there.
static bool is_browsing;
static bool is_searching;

static int on_up(int count, int key);
static int on_down(int count, int key);

static bool goes_on_browsing(void) {
    is_browsing = is_browsing && (rl_last_func == on_up || rl_last_func == on_down);
    return is_browsing;
}

// With nothing typed, this goes through all the entries, and otherwise through those that start so.
static int browse(int steps_back, int key) {
    if (is_browsing)
        rl_last_func = rl_history_search_backward; // so that Readline keeps the text that it seeks
    else
        is_searching = rl_point > 0 && where_history() == history_length;
    is_browsing = true;
    if (!is_searching)
        return rl_get_previous_history(steps_back, key);
    int status = rl_history_search_backward(steps_back, key);
    rl_point = rl_end;
    return status;
}

static int on_up(int count, int key) {
    int start = start_of_line(rl_point);
    if (goes_on_browsing() || start == 0)
        return browse(count, key);
    go_to_line(start_of_line(start - 1));
    return 0;
}

static int on_down(int count, int key) {
    const char *line_end = strchr(rl_line_buffer + rl_point, '\n');
    if (goes_on_browsing() || !line_end)
        return browse(-count, key);
    go_to_line((int)(line_end + 1 - rl_line_buffer));
    return 0;
}

// At the start of a line, Tab indents.
static int on_tab(int count, int key) {
    int at = rl_point;
    while (at > 0 && rl_line_buffer[at - 1] == ' ')
        at--;
    if (at == 0 || rl_line_buffer[at - 1] == '\n') {
        rl_insert_text("  ");
        return 0;
    }
    if (rl_last_func == on_tab)
        rl_last_func = rl_complete; // so that a second Tab lists the words
    return rl_complete(count, key);
}

// start_editor(history_path or nil, complete, colours or nil)
static int start_editor(lua_State *L) {
    lua_settop(L, 3);
    lua_setfield(L, LUA_REGISTRYINDEX, COLOURER);
    lua_setfield(L, LUA_REGISTRYINDEX, COMPLETER);
    rl_attempted_completion_function = complete;
    rl_completer_word_break_characters = (char *)" \t\n\"\\'`!@#$%^&*()-+=[]{}|;:,.<>/?~";
    rl_add_defun("indent-or-complete", on_tab, '\t');
    rl_add_defun("insert-newline", insert_newline, -1);
    rl_add_defun("up-line-or-search", on_up, -1);
    rl_add_defun("down-line-or-search", on_down, -1);
    rl_bind_keyseq("\033[A", on_up);
    rl_bind_keyseq("\033OA", on_up);
    rl_bind_keyseq("\033[B", on_down);
    rl_bind_keyseq("\033OB", on_down);
    rl_bind_key_in_map('\t', on_tab, vi_insertion_keymap);
    rl_bind_key_in_map('\r', insert_newline, emacs_meta_keymap);
    rl_outstream = isatty(STDOUT_FILENO) ? stdout : stderr;
    setlocale(LC_CTYPE, "");
    rl_readline_name = "tshell";
    rl_getc_function = next_key;
    rl_change_environment = 0;
    tsh_history_load(luaL_optstring(L, 1, ""));
    return 0;
}

// Output may have stopped within a line. A line's worth of spaces wraps only if it has.
static void go_to_fresh_line(void) {
    struct winsize size;
    const char *term = getenv("TERM");
    if (term && strcmp(term, "dumb") != 0 && ioctl(fileno(rl_outstream), TIOCGWINSZ, &size) == 0 &&
        size.ws_col > 0)
        fprintf(rl_outstream, "%*s\r\033[K", size.ws_col, "");
}

// read_line(prompt): the line, or nil at the end of input
static int read_line(lua_State *L) {
    static char *line; // not a local, in case Lua runs out of memory while copying it
    free(line);
    reading = L;
    if (RL_ISSTATE(RL_STATE_INITIALIZED))
        rl_reset_screen_size(); // Readline hears of a new size only while it reads
    go_to_fresh_line();
    line = readline(luaL_checkstring(L, 1));
    // With bracketed pasting, Readline ends the line itself.
    if (!line && strcmp(rl_variable_value("enable-bracketed-paste"), "on") != 0)
        fputc('\n', rl_outstream);
    lua_pushstring(L, line);
    return 1;
}

static int remember(lua_State *L) {
    tsh_history_add(luaL_checkstring(L, 1));
    return 0;
}

static int has_typed_ahead(lua_State *L) {
    lua_pushboolean(L, poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0);
    return 1;
}

void tsh_open_editor(lua_State *L) {
    static const luaL_Reg functions[] = {{"start_editor", start_editor},
                                         {"read_line", read_line},
                                         {"remember", remember},
                                         {"has_typed_ahead", has_typed_ahead},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
