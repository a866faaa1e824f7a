// Lines of a log. They are made here because notices come from deep in the engine, where Lua cannot
// be called.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/rank.h"
#include "lua/bind/bind.h"

static const char *const LEVELS[] = {"debug", "info", "warning", "error", "critical", NULL};
enum { INFO = 1, WARNING };

typedef struct {
    char *path; // NULL for standard error
    bool as_json;
} sink;

// Those of the logger named "tshell".
static sink notices;
static int notice_level = INFO;

static void put_json(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ')
            fprintf(out, "\\u%04x", *c);
        else if (*c == '"' || *c == '\\')
            fprintf(out, "\\%c", *c);
        else
            fputc(*c, out);
    }
    fputc('"', out);
}

static void put_line(FILE *out, bool as_json, const char *name, int level, const char *text) {
    struct timespec now;
    struct tm parts;
    char time[32];
    ts_rank own = ts_rank_of_process();
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(out, as_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"name\":" : "%s.%03ldZ %s ",
            time, now.tv_nsec / 1000000, LEVELS[level]);
    if (!as_json) {
        fputs(name, out);
        if (own.size > 1)
            fprintf(out, ", rank %d", own.rank);
        fprintf(out, ": %s\n", text);
        return;
    }
    put_json(out, name);
    fprintf(out, ",\"rank\":%d,\"message\":", own.rank);
    put_json(out, text);
    fputs("}\n", out);
}

// One write to the end of the file, so that ranks can share it.
static ts_status write_line(sink to, const char *name, int level, const char *text) {
    char *line = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&line, &size);
    if (out) {
        put_line(out, to.as_json, name, level, text);
        fclose(out);
    }
    int file =
        to.path ? open(to.path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : STDERR_FILENO;
    ts_status status =
        line && file >= 0 && write(file, line, size) == (ssize_t)size
            ? TS_OK
            : ts_fail("%s: %s", to.path ? to.path : "standard error", strerror(errno));
    if (to.path && file >= 0)
        close(file);
    free(line);
    return status;
}

static void show_notice(const char *text) {
    ts_rank own = ts_rank_of_process();
    if (notice_level > WARNING || ((notices.path || notices.as_json) &&
                                   write_line(notices, "tshell", WARNING, text) == TS_OK))
        return;
    if (own.size > 1)
        fprintf(stderr, "tshell, rank %d: %s\n", own.rank, text);
    else
        fprintf(stderr, "tshell: %s\n", text);
}

static int notice(lua_State *L) {
    ts_notice("%s", luaL_checkstring(L, 1));
    return 0;
}

// log_line(name, level, text, path or nil, as JSON)
static int log_line(lua_State *L) {
    sink to = {(char *)luaL_optstring(L, 4, NULL), lua_toboolean(L, 5)};
    tsl_check(L, write_line(to, luaL_checkstring(L, 1), luaL_checkoption(L, 2, NULL, LEVELS),
                            luaL_checkstring(L, 3)));
    return 0;
}

// notice_level(level or nil): the level that holds now
static int set_notice_level(lua_State *L) {
    notice_level = luaL_checkoption(L, 1, LEVELS[notice_level], LEVELS);
    lua_pushstring(L, LEVELS[notice_level]);
    return 1;
}

// notice_sink(path or nil, as JSON)
static int set_notice_sink(lua_State *L) {
    const char *path = luaL_optstring(L, 1, NULL);
    free(notices.path);
    notices = (sink){path ? ts_heap_format("%s", path) : NULL, lua_toboolean(L, 2)};
    return 0;
}

void tsl_open_log(lua_State *L) {
    static const luaL_Reg functions[] = {{"notice", notice},
                                         {"log_line", log_line},
                                         {"notice_level", set_notice_level},
                                         {"notice_sink", set_notice_sink},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    ts_notice_set_handler(show_notice);
}
