// Folders and the names in them.
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "lua/bind/bind.h"

// file_kind(path): "file", "folder", "pipe", or nil for anything else
static int file_kind(lua_State *L) {
    struct stat status;
    mode_t mode = stat(luaL_checkstring(L, 1), &status) == 0 ? status.st_mode : 0;
    lua_pushstring(L, S_ISREG(mode)    ? "file"
                      : S_ISDIR(mode)  ? "folder"
                      : S_ISFIFO(mode) ? "pipe"
                                       : NULL);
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

void tsl_open_folders(lua_State *L) {
    static const luaL_Reg functions[] = {{"file_kind", file_kind},
                                         {"list_folder", list_folder},
                                         {"make_folder", make_folder},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
