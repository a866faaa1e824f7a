// Stores: folders, servers and zip archives.
#include "base/heap.h"
#include "base/module.h"
#include "io/store/open.h"
#include "io/store/recover.h"
#include "io/store/stamp.h"
#include "io/store/zip.h"
#include "lua/bind/io.h"

static void release_store(void *store) {
    ts_store_release(store);
}

static const tsl_handle_kind store_kind = {"store", release_store};

ts_store **tsl_push_store(lua_State *L) {
    return (ts_store **)tsl_push_handle(L, &store_kind);
}

ts_store *tsl_store(lua_State *L, int index) {
    return *tsl_handle(L, index, &store_kind);
}

// store_open(the location of a folder, whether this process has its turn)
static int store_open(lua_State *L) {
    const char *location = tsl_name(L, 1, "the path");
    bool has_turn = lua_toboolean(L, 2);
    ts_store **slot = tsl_push_store(L);
    *slot = ts_store_open(location, has_turn);
    tsl_require(L, *slot);
    return 1;
}

// store_get(store, key, offset, size): a string, by default of all; or nil
static int store_get(lua_State *L) {
    ts_store *store = tsl_store(L, 1);
    const char *key = tsl_name(L, 2, "a name");
    int64_t offset = luaL_optinteger(L, 3, 0), size = luaL_optinteger(L, 4, -1);
    ts_bytes *bytes = tsl_push_bytes(L, 1);
    tsl_require(L, store->get(store, key, offset, size, bytes) == TS_OK);
    if (!bytes->data)
        return 0;
    tsl_push_and_free(L, bytes);
    return 1;
}

typedef struct {
    int count;
    char **items;
} name_list;

static ts_status add_name(void *list, const char *name) {
    name_list *all = list;
    char **slot = TS_APPEND(all->items, all->count);
    if (slot)
        *slot = ts_heap_format("%s", name);
    return slot && *slot ? TS_OK : TS_FAILED;
}

static void free_names(void *list) {
    name_list *all = list;
    for (int i = 0; i < all->count; i++)
        free(all->items[i]);
    free(all->items);
    free(all);
}

// store_list(store, prefix): the names in a folder, in no order
static int store_list(lua_State *L) {
    static const tsl_handle_kind names_kind = {"names", free_names};
    ts_store *store = tsl_store(L, 1);
    const char *prefix = tsl_name(L, 2, "a name");
    luaL_argcheck(L, store->list, 1, "it cannot be listed");
    void **slot = tsl_push_handle(L, &names_kind);
    name_list *all = *slot = ts_heap_zeros(1, sizeof *all);
    tsl_require(L, all && store->list(store, prefix, add_name, all) == TS_OK);
    lua_createtable(L, all->count, 0);
    for (int i = 0; i < all->count; i++) {
        lua_pushstring(L, all->items[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

// store_require_current(store, prefix)
static int store_require_current(lua_State *L) {
    ts_store *store = tsl_store(L, 1);
    luaL_argcheck(L, store->require_current, 1, "it is no folder");
    tsl_require(L, store->require_current(store, tsl_name(L, 2, "a name")) == TS_OK);
    return 0;
}

// settle(path): returns once no commit is half done there, or in a store around it
static int settle(lua_State *L) {
    tsl_require(L, ts_settle_around(tsl_name(L, 1, "the path")) == TS_OK);
    return 0;
}

// end_opening(): whatever is written from now on counts as a change to what has been opened
static int end_opening(lua_State *L) {
    (void)L;
    ts_clock_pass_noted();
    return 0;
}

// changes_seen(): how often this thread has found that something changed after it was opened
static int changes_seen(lua_State *L) {
    lua_pushinteger(L, ts_file_changes_seen());
    return 1;
}

// fail_changed("file" or "store")
static int fail_changed(lua_State *L) {
    ts_file_fail_changed(luaL_checkstring(L, 1));
    tsl_raise_reason(L);
}

static const ts_zip *zip_module(lua_State *L) {
    static ts_module module = {.name = "zip", .package = "libzip-dev"};
    const ts_zip *zip = ts_module_load(&module);
    tsl_require(L, zip);
    return zip;
}

// zip_open(blob): the archive as a store, and the names of its members
static int zip_open(lua_State *L) {
    const ts_zip *zip = zip_module(L);
    ts_blob *blob = tsl_blob(L, 1);
    ts_store **slot = tsl_push_store(L);
    *slot = zip->open(blob);
    tsl_require(L, *slot);
    lua_newtable(L);
    for (int64_t i = 0; zip->name(*slot, i); i++) {
        lua_pushstring(L, zip->name(*slot, i));
        lua_rawseti(L, -2, i + 1);
    }
    return 2;
}

// zip_member(archive, name): a blob, and whether it is compressed; or nil
static int zip_member(lua_State *L) {
    const ts_zip *zip = zip_module(L);
    ts_store *archive = tsl_store(L, 1);
    const char *name = tsl_name(L, 2, "a name");
    bool compressed;
    ts_blob **slot = tsl_push_blob(L);
    *slot = zip->member(archive, name, &compressed);
    if (!*slot && ts_error_last_code() == TS_ERROR_MISSING)
        return 0;
    tsl_require(L, *slot);
    lua_pushboolean(L, compressed);
    return 2;
}

// zip_pack(blob to write, names, a blob of their contents, where each ends, compress)
static int zip_pack(lua_State *L) {
    const ts_tensor *names = tsl_dense(L, 2), *ends = tsl_dense(L, 4);
    luaL_argcheck(L,
                  names->dtype == TS_STRING && ends->dtype == TS_INT64 && names->size == ends->size,
                  2, "needs an end for each name");
    tsl_require(L, zip_module(L)->pack(tsl_blob(L, 1), names, tsl_blob(L, 3),
                                       TS_ELEMENTS(int64_t, ends), lua_toboolean(L, 5)) == TS_OK);
    return 0;
}

void tsl_open_store(lua_State *L) {
    static const luaL_Reg functions[] = {{"store_open", store_open},
                                         {"store_get", store_get},
                                         {"store_list", store_list},
                                         {"store_require_current", store_require_current},
                                         {"settle", settle},
                                         {"end_opening", end_opening},
                                         {"changes_seen", changes_seen},
                                         {"fail_changed", fail_changed},
                                         {"zip_open", zip_open},
                                         {"zip_member", zip_member},
                                         {"zip_pack", zip_pack},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    tsl_open_remote(L);
}
