// Blobs.
#include "base/heap.h"
#include "io/array/gather.h"
#include "io/array/put.h"
#include "io/store/mapping.h"
#include "io/store/open.h"
#include "lua/bind/io.h"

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

ts_blob **tsl_push_blob(lua_State *L) {
    return (ts_blob **)tsl_push_handle(L, &blob_kind);
}

// blob_open(location, may be missing): the blob, or then nil
static int blob_open(lua_State *L) {
    const char *location = tsl_name(L, 1, "the path");
    bool may_miss = lua_toboolean(L, 2);
    ts_blob **slot = tsl_push_blob(L);
    *slot = ts_blob_open(location);
    tsl_require(L, *slot || (may_miss && ts_error_last_code() == TS_ERROR_MISSING));
    return *slot != NULL;
}

// blob_in_memory(string or blob)
static int blob_in_memory(lua_State *L) {
    ts_blob *from = tsl_test_blob(L, 1);
    ts_bytes bytes = {0};
    const char *text = from ? NULL : luaL_checklstring(L, 1, &bytes.size);
    ts_blob **slot = tsl_push_blob(L);
    tsl_require(L, from ? ts_blob_load(from, 0, -1, &bytes) == TS_OK
                        : (bytes.data = ts_heap_text(text, bytes.size)) != NULL);
    tsl_require(L, (*slot = ts_blob_over(bytes)) != NULL);
    return 1;
}

// blob_new(): an empty one to write, in memory
static int blob_new(lua_State *L) {
    ts_blob **slot = tsl_push_blob(L);
    *slot = ts_blob_new();
    tsl_require(L, *slot);
    return 1;
}

// map_file(path): all its bytes, as a read-only tensor
static int map_file(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    ts_tensor **slot = tsl_push_slot(L);
    struct stat info;
    ts_storage *file = ts_file_map(path, &info);
    if (file) {
        file->read_only = true;
        *slot = ts_tensor_over(file, 0, TS_UINT8, TS_SHAPE((int64_t)file->bytes));
        ts_storage_release(file);
    }
    tsl_require(L, *slot);
    return 1;
}

static int blob_size(lua_State *L) {
    lua_pushinteger(L, tsl_blob(L, 1)->size);
    return 1;
}

static int blob_version(lua_State *L) {
    lua_pushstring(L, tsl_blob(L, 1)->version.text);
    return 1;
}

// blob_read(blob, offset, size): a string, by default of all
static int blob_read(lua_State *L) {
    ts_blob *blob = tsl_blob(L, 1);
    int64_t offset = luaL_optinteger(L, 2, 0), size = luaL_optinteger(L, 3, -1);
    ts_bytes *bytes = tsl_push_bytes(L, 1);
    tsl_require(L, ts_blob_load(blob, offset, size, bytes) == TS_OK);
    tsl_push_and_free(L, bytes);
    return 1;
}

// blob_write(blob, offset or nil for its end, string or tensor)
static int blob_write(lua_State *L) {
    ts_bytes bytes = tsl_bytes_of(L, 3);
    ts_blob *blob = tsl_blob(L, 1);
    tsl_require(L, ts_blob_write(blob, luaL_optinteger(L, 2, blob->size), bytes.data, bytes.size) ==
                       TS_OK);
    return 0;
}

// blob_put(blob, offset, x): a task that writes numbers, and gives them back
static int blob_put(lua_State *L) {
    ts_blob *blob = tsl_blob(L, 1);
    int64_t offset = luaL_checkinteger(L, 2);
    const ts_tensor *x = tsl_dense(L, 3);
    luaL_argcheck(L, x->dtype != TS_STRING, 3, "numbers expected");
    ts_task **task = tsl_push_task(L);
    *task = ts_put_task(blob, offset, (ts_tensor *)x);
    tsl_require(L, *task);
    return 1;
}

// blob_gather(blob, offset, counts, strides): a task that gives uint8
static int blob_gather(lua_State *L) {
    ts_spacing spacing = {luaL_checkinteger(L, 2), tsl_integers(L, 3, "counts")};
    ts_shape strides = tsl_integers(L, 4, "strides");
    for (int i = 0; i < strides.rank; i++)
        spacing.strides[i] = strides.dims[i];
    ts_task **task = tsl_push_task(L);
    *task = ts_gather_task(tsl_blob(L, 1), &spacing);
    tsl_require(L, *task);
    (*task)->result = ts_tensor_new(&ts_cpu, TS_UINT8, &spacing.counts);
    tsl_require(L, (*task)->result);
    return 1;
}

void tsl_open_blob(lua_State *L) {
    static const luaL_Reg functions[] = {{"blob_open", blob_open},
                                         {"blob_in_memory", blob_in_memory},
                                         {"blob_new", blob_new},
                                         {"blob_size", blob_size},
                                         {"map_file", map_file},
                                         {"blob_version", blob_version},
                                         {"blob_read", blob_read},
                                         {"blob_write", blob_write},
                                         {"blob_gather", blob_gather},
                                         {"blob_put", blob_put},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
