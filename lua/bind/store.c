// Files of arrays. On a failure of the file, a function gives nil and the reason, so that the Lua
// side can name the file and the member.

#include "io/engine.h"
#include "lua/bind/bind.h"

static void close_store(void *store) {
    ((ts_store *)store)->methods->close(store);
}

static void discard_writer(void *writer) {
    ts_writer_end(writer, false);
}

static const tsl_handle_kind store_kind = {"file", close_store},
                             writer_kind = {"new file", discard_writer};

static int push_failure(lua_State *L) {
    lua_pushnil(L);
    lua_pushstring(L, ts_error_message());
    return 2;
}

static int push_status(lua_State *L, ts_status status) {
    lua_pushboolean(L, true);
    return status ? push_failure(L) : 1;
}

// For the slot on top of the stack.
static int fill_or_fail(lua_State *L, ts_tensor *x) {
    return x ? tsl_fill(L, x) : push_failure(L);
}

// engine_for(path, name): the engine's name, what its files hold, and its description
static int engine_for(lua_State *L) {
    static const char *const contents[] = {"dataset", "tensor", "model"};
    const char *path = tsl_name(L, 1, "the path");
    const ts_engine *engine = lua_isnoneornil(L, 2) ? ts_engine_for_reading(path)
                                                    : ts_engine_named(tsl_name(L, 2, "the engine"));
    if (!engine)
        tsl_raise(L);
    lua_pushstring(L, engine->name);
    lua_pushstring(L, contents[engine->content]);
    lua_pushstring(L, engine->description);
    return 3;
}

// store_open(path, engine)
static int store_open(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    const ts_engine *engine = ts_engine_named(tsl_name(L, 2, "the engine"));
    const ts_format *format = engine && engine->load ? engine->load() : NULL;
    void **slot = tsl_push_handle(L, &store_kind);
    return format && (*slot = format->open(path)) ? 1 : push_failure(L);
}

// All of these start with (store, path).
static ts_store *store_and_path(lua_State *L, const char **path) {
    *path = tsl_name(L, 2, "a name");
    return *tsl_handle(L, 1, &store_kind);
}

static int push_names(lua_State *L, ts_tensor *(*get)(ts_store *, const char *), ts_store *store,
                      const char *path) {
    if (!get) {
        lua_newtable(L);
        return 1;
    }
    ts_tensor **names = tsl_push_slot(L);
    if (!(*names = get(store, path)))
        return push_failure(L);
    tsl_push_values(L, *names);
    return 1;
}

static int store_list(lua_State *L) {
    const char *path;
    ts_store *store = store_and_path(L, &path);
    return push_names(L, store->methods->list, store, path);
}

static int store_attribute_names(lua_State *L) {
    const char *path;
    ts_store *store = store_and_path(L, &path);
    return push_names(L, store->methods->attribute_names, store, path);
}

static int store_axis_names(lua_State *L) {
    const char *path;
    ts_store *store = store_and_path(L, &path);
    return push_names(L, store->methods->axis_names, store, path);
}

// store_attribute(store, path, name)
static int store_attribute(lua_State *L) {
    const char *path, *name = tsl_name(L, 3, "a name");
    ts_store *store = store_and_path(L, &path);
    tsl_push_slot(L);
    return fill_or_fail(L, store->methods->attribute ? store->methods->attribute(store, path, name)
                                                     : ts_fail_null("there are no attributes"));
}

static int store_describe(lua_State *L) {
    static const char *const kinds[] = {"group", "array", "dangling", "type"};
    const char *path;
    ts_store *store = store_and_path(L, &path);
    ts_entry entry;
    if (store->methods->describe(store, path, &entry))
        return push_failure(L);
    lua_createtable(L, 0, 6);
    tsl_set_text(L, "kind", kinds[entry.kind]);
    tsl_set_text(L, "identity", entry.identity);
    tsl_set_text(L, "note", entry.note);
    tsl_set_text(L, "dtype",
                 entry.kind != TS_ENTRY_ARRAY || entry.dtype == TS_NO_DTYPE
                     ? NULL
                     : ts_dtype_name(entry.dtype));
    tsl_push_shape(L, &entry.shape);
    lua_setfield(L, -2, "shape");
    tsl_push_shape(L, &entry.chunks);
    lua_setfield(L, -2, "chunks");
    return 1;
}

// store_read(store, path, key): what indexing gives; with no key, the whole as a tensor
static int store_read(lua_State *L) {
    const char *path;
    bool whole = lua_isnone(L, 3);
    ts_index index = {0};
    if (!whole)
        tsl_index(L, 3, &index);
    ts_store *store = store_and_path(L, &path);
    tsl_push_slot(L);
    int results = fill_or_fail(L, ts_store_index(store, path, &index));
    if (results == 1 && !whole)
        tsl_unwrap(L, -1);
    return results;
}

// writer_new(path, compress): the writer, and whether its format has groups and attributes
static int writer_new(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    ts_write_options options = {lua_toboolean(L, 2)};
    void **slot = tsl_push_handle(L, &writer_kind);
    if (!(*slot = ts_writer_new(path, &options)))
        tsl_raise(L);
    lua_pushboolean(L, ((ts_writer *)*slot)->methods->add_attribute != NULL);
    return 2;
}

// writer_add(writer, path, x): an array, or without `x` a group
static int writer_add(lua_State *L) {
    const ts_tensor *x = tsl_optional_tensor(L, 3);
    const char *path = tsl_name(L, 2, "a name");
    ts_writer *writer = *tsl_handle(L, 1, &writer_kind);
    if (x)
        return push_status(L, writer->methods->add_array(writer, path, x));
    return push_status(L, writer->methods->add_group ? writer->methods->add_group(writer, path)
                                                     : TS_OK);
}

// writer_attribute(writer, path, name, x)
static int writer_attribute(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 4);
    const char *path = tsl_name(L, 2, "a name"), *name = tsl_name(L, 3, "a name");
    ts_writer *writer = *tsl_handle(L, 1, &writer_kind);
    return push_status(L, writer->methods->add_attribute
                              ? writer->methods->add_attribute(writer, path, name, x)
                              : ts_fail("the format has no attributes"));
}

static int writer_finish(lua_State *L) {
    void **slot = tsl_handle(L, 1, &writer_kind);
    ts_writer *writer = *slot;
    *slot = NULL;
    return push_status(L, ts_writer_end(writer, true));
}

void tsl_open_store(lua_State *L) {
    static const luaL_Reg functions[] = {{"engine_for", engine_for},
                                         {"store_open", store_open},
                                         {"store_list", store_list},
                                         {"store_attribute_names", store_attribute_names},
                                         {"store_axis_names", store_axis_names},
                                         {"store_attribute", store_attribute},
                                         {"store_describe", store_describe},
                                         {"store_read", store_read},
                                         {"writer_new", writer_new},
                                         {"writer_add", writer_add},
                                         {"writer_attribute", writer_attribute},
                                         {"writer_finish", writer_finish},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
