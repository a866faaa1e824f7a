// Folders, and the names in them.
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/store/access.h"
#include "io/store/local.h"
#include "lua/bind/io.h"

// file_kind(path, without following a link): "file", "folder", "pipe", or nil for anything else
static int file_kind(lua_State *L) {
    struct stat status;
    const char *path = luaL_checkstring(L, 1);
    int result = lua_toboolean(L, 2) ? lstat(path, &status) : stat(path, &status);
    mode_t mode = result == 0 ? status.st_mode : 0;
    if (S_ISREG(mode))
        lua_pushliteral(L, "file");
    else if (S_ISDIR(mode))
        lua_pushliteral(L, "folder");
    else
        lua_pushstring(L, S_ISFIFO(mode) ? "pipe" : NULL);
    return 1;
}

static void close_folder(void *folder) {
    closedir(folder);
}

// list_folder(path): the names in it, in no order
static int list_folder(lua_State *L) {
    static const tsl_handle_kind folder_kind = {"folder", close_folder};
    const char *path = tsl_name(L, 1, "the path");
    void **folder = tsl_push_handle(L, &folder_kind);
    lua_toclose(L, -1);
    if (!(*folder = opendir(path)))
        tsl_error(L, "%s: %s", path, strerror(errno));
    lua_newtable(L);
    lua_Integer count = 0;
    for (const struct dirent *entry; (entry = readdir(*folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            lua_pushstring(L, entry->d_name);
            lua_rawseti(L, -2, ++count);
        }
    return 1;
}

// make_folder(path): with any that are missing above it
static int make_folder(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        const char *part = lua_pushlstring(L, path, end);
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            tsl_error(L, "%s: %s", part, strerror(errno));
        lua_pop(L, 1);
    }
    return 0;
}

// make_folder_like(path, other): nobody can enter it who cannot read the other, if that exists
static int make_folder_like(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    ts_access access = ts_access_of(tsl_name(L, 2, "the path"));
    if (ts_access_create_folder(&access, path))
        tsl_error(L, "%s: %s", path, ts_error_message());
    return 0;
}

// make_link(what it leads to, path): one that another process has just made is as good
static int make_link(lua_State *L) {
    const char *path = tsl_name(L, 2, "the path");
    if (symlink(tsl_name(L, 1, "the path"), path) != 0 && errno != EEXIST)
        tsl_error(L, "%s: %s", path, strerror(errno));
    return 0;
}

static int is_writable(lua_State *L) {
    lua_pushboolean(L, access(tsl_name(L, 1, "the path"), W_OK) == 0);
    return 1;
}

// file_stamp(path): a text that changes when the file does, and its size; or nil
static int file_stamp(lua_State *L) {
    struct stat s;
    if (stat(luaL_checkstring(L, 1), &s))
        return 0;
    lua_pushfstring(L, "%I:%I.%I", (lua_Integer)s.st_size, (lua_Integer)s.st_mtim.tv_sec,
                    (lua_Integer)s.st_mtim.tv_nsec);
    lua_pushinteger(L, s.st_size);
    return 2;
}

// file_version(path): what a blob of it would have now; or nil
static int file_version(lua_State *L) {
    struct stat info;
    if (stat(luaL_checkstring(L, 1), &info))
        return 0;
    lua_pushstring(L, ts_local_version(ts_stamp_of(&info), info.st_ino).text);
    return 1;
}

static void free_matches(void *matches) {
    globfree(matches);
    free(matches);
}

// glob(pattern): the paths, in no order
static int match_pattern(lua_State *L) {
    static const tsl_handle_kind matches_kind = {"matches", free_matches};
    const char *pattern = tsl_name(L, 1, "the pattern");
    void **slot = tsl_push_handle(L, &matches_kind);
    glob_t *matches = *slot = ts_heap_zeros(1, sizeof *matches);
    tsl_require(L, matches);
    if (glob(pattern, GLOB_NOSORT | GLOB_BRACE, NULL, matches) == GLOB_NOSPACE)
        tsl_error(L, "out of memory");
    lua_createtable(L, (int)matches->gl_pathc, 0);
    for (size_t i = 0; i < matches->gl_pathc; i++) {
        lua_pushstring(L, matches->gl_pathv[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

// real_path(path): absolute and without links; or nil
static int real_path(lua_State *L) {
    char resolved[PATH_MAX];
    bool is_found = realpath(tsl_name(L, 1, "the path"), resolved) && access(resolved, F_OK) == 0;
    lua_pushstring(L, is_found ? resolved : NULL);
    return 1;
}

// change_folder(path): for base/working_folder.lua alone
static int change_folder(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    if (chdir(path) != 0)
        tsl_error(L, "%s: %s", path, strerror(errno));
    return 0;
}

void tsl_open_folders(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"file_kind", file_kind},         {"list_folder", list_folder},
        {"make_folder", make_folder},     {"file_stamp", file_stamp},
        {"file_version", file_version},   {"glob", match_pattern},
        {"real_path", real_path},         {"make_folder_like", make_folder_like},
        {"is_writable", is_writable},     {"make_link", make_link},
        {"change_folder", change_folder}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
