// What a job needs to know its inputs again in another process.
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/xxh64.h"
#include "io/codec/sha.h"
#include "lua/bind/io.h"

// digest(a tensor or a string): the XXH64 of its bytes, in hexadecimal
static int digest(lua_State *L) {
    size_t size;
    const char *bytes;
    if (lua_type(L, 1) == LUA_TSTRING) {
        bytes = lua_tolstring(L, 1, &size);
    } else {
        const ts_tensor *x = tsl_dense(L, 1);
        luaL_argcheck(L, x->dtype != TS_STRING, 1, "strings have no plain bytes");
        bytes = x->data;
        size = ts_tensor_bytes(x);
    }
    char text[17];
    snprintf(text, sizeof text, "%016" PRIx64, ts_xxh64(bytes, size));
    lua_pushstring(L, text);
    return 1;
}

// sha("sha1" or "sha256", a prefix, a blob): the hash of both, in hexadecimal
static int sha(lua_State *L) {
    static ts_module module = {.name = "sha", .package = "libssl-dev"};
    const ts_sha *hashes = ts_module_load(&module);
    char text[TS_SHA_TEXT_BYTES];
    tsl_require(L, hashes);
    tsl_require(L, hashes->of_blob(luaL_checkstring(L, 1), tsl_bytes_of(L, 2), tsl_blob(L, 3),
                                   text) == TS_OK);
    lua_pushstring(L, text);
    return 1;
}

// file_status(path): its inode and the time of its last status change, as text; or nil
static int file_status(lua_State *L) {
    struct stat s;
    if (stat(luaL_checkstring(L, 1), &s))
        return 0;
    lua_pushfstring(L, "%I:%I.%I", (lua_Integer)s.st_ino, (lua_Integer)s.st_ctim.tv_sec,
                    (lua_Integer)s.st_ctim.tv_nsec);
    return 1;
}

void tsl_open_digest(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"digest", digest}, {"sha", sha}, {"file_status", file_status}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
