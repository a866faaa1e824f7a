// Blobs, and zip archives of them.
#include "io/zip.h"
#include "lua/bind/io.h"
#include "tensor/heap.h"
#include "tensor/module.h"

static void release_blob(void *blob) {
    ts_blob_release(blob);
}

static const tsl_handle_kind blob_kind = {"file", release_blob};

ts_blob *tsl_blob(lua_State *L, int index) {
    return *tsl_handle(L, index, &blob_kind);
}

ts_blob *tsl_test_blob(lua_State *L, int index) {
    return lua_isuserdata(L, index) ? tsl_blob(L, index) : NULL;
}

// blob_open(location, may be missing): the blob, or then nil
static int blob_open(lua_State *L) {
    const char *location = tsl_name(L, 1, "the path");
    bool may_miss = lua_toboolean(L, 2), missing = false;
    void **slot = tsl_push_handle(L, &blob_kind);
    tsl_require(L, (*slot = ts_blob_open(location, &missing)) || (missing && may_miss));
    return *slot != NULL;
}

// blob_in_memory(string or blob)
static int blob_in_memory(lua_State *L) {
    ts_blob *from = tsl_test_blob(L, 1);
    ts_bytes bytes = {0};
    const char *text = from ? NULL : luaL_checklstring(L, 1, &bytes.size);
    void **slot = tsl_push_handle(L, &blob_kind);
    tsl_require(L, from ? ts_blob_load(from, 0, -1, &bytes) == TS_OK
                        : (bytes.data = ts_heap_text(text, bytes.size)) != NULL);
    tsl_require(L, (*slot = ts_blob_over(bytes)) != NULL);
    return 1;
}

static int blob_size(lua_State *L) {
    lua_pushinteger(L, tsl_blob(L, 1)->size);
    return 1;
}

// fetch(blob or location, offset, size): a string, or nil when nothing is at the location
static int fetch(lua_State *L) {
    ts_blob *blob = tsl_test_blob(L, 1);
    const char *location = blob ? NULL : tsl_name(L, 1, "the path");
    int64_t offset = luaL_optinteger(L, 2, 0), size = luaL_optinteger(L, 3, -1);
    ts_bytes *bytes = tsl_push_bytes(L, 1);
    tsl_require(L, (blob ? ts_blob_load(blob, offset, size, bytes)
                         : ts_fetch(location, offset, size, bytes)) == TS_OK);
    bytes->data ? tsl_push_and_free(L, bytes) : lua_pushnil(L);
    return 1;
}

// blob_gather(blob, offset, counts, strides)
static int blob_gather(lua_State *L) {
    ts_shape counts = tsl_integers(L, 3, "counts"), strides = tsl_integers(L, 4, "strides");
    ts_blob *blob = tsl_blob(L, 1);
    int64_t offset = luaL_checkinteger(L, 2);
    return TSL_GIVE(L, ts_blob_gather(blob, offset, &counts, strides.dims));
}

static const ts_zip *zip_module(void) {
    static ts_module module = {.name = "zip", .package = "libzip-dev"};
    return ts_module_load(&module);
}

static void release_archive(void *archive) {
    zip_module()->release(archive);
}

static const tsl_handle_kind archive_kind = {"archive", release_archive};

// zip_open(blob): the archive, and the names of its members
static int zip_open(lua_State *L) {
    ts_blob *blob = tsl_blob(L, 1);
    void **slot = tsl_push_handle(L, &archive_kind);
    tsl_require(L, zip_module() && (*slot = zip_module()->open(blob)));
    lua_newtable(L);
    for (int64_t i = 0; zip_module()->name(*slot, i); i++) {
        lua_pushstring(L, zip_module()->name(*slot, i));
        lua_rawseti(L, -2, i + 1);
    }
    return 2;
}

// zip_member(archive, its place from 1): a blob, and whether it is compressed
static int zip_member(lua_State *L) {
    ts_archive *archive = *tsl_handle(L, 1, &archive_kind);
    int64_t index = luaL_checkinteger(L, 2) - 1;
    bool compressed;
    void **slot = tsl_push_handle(L, &blob_kind);
    tsl_require(L, (*slot = zip_module()->member(archive, index, &compressed)) != NULL);
    lua_pushboolean(L, compressed);
    return 2;
}

// zip_pack(path, names, files, compress)
static int zip_pack(lua_State *L) {
    const ts_tensor *names = tsl_dense(L, 2), *files = tsl_dense(L, 3);
    luaL_argcheck(
        L, names->dtype == TS_STRING && files->dtype == TS_STRING && names->size == files->size, 2,
        "needs a name for each file");
    tsl_require(L, zip_module() && zip_module()->pack(tsl_name(L, 1, "the path"), names, files,
                                                      lua_toboolean(L, 4)) == TS_OK);
    return 0;
}

void tsl_open_blob(lua_State *L) {
    static const luaL_Reg functions[] = {{"blob_open", blob_open},
                                         {"blob_in_memory", blob_in_memory},
                                         {"blob_size", blob_size},
                                         {"fetch", fetch},
                                         {"blob_gather", blob_gather},
                                         {"zip_open", zip_open},
                                         {"zip_member", zip_member},
                                         {"zip_pack", zip_pack},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
