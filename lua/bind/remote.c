// Requests, buckets, and many reads in flight.
#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/heap.h"
#include "io/store/bucket/redo.h"
#include "io/store/flight.h"
#include "io/store/open.h"
#include "lua/bind/io.h"

// The arguments of http_request, and what it keeps on the stack.
enum { URL = 1, OPTIONS, SINK, MOST_HEADERS = 32 };

static int call_sink(lua_State *L) {
    const ts_bytes *piece = lua_touserdata(L, 2);
    lua_pushlstring(L, piece->data, piece->size);
    lua_replace(L, 2);
    lua_call(L, 2, 0);
    return 0;
}

// After an error in Lua, it stays on the stack.
static ts_status sink_through_lua(void *L, ts_bytes piece, long status) {
    lua_pushcfunction(L, call_sink);
    lua_pushvalue(L, SINK);
    lua_pushlightuserdata(L, &piece);
    lua_pushinteger(L, status);
    return lua_pcall(L, 3, 0, 0) == LUA_OK ? TS_OK : TS_FAILED;
}

static int option_integer(lua_State *L, const char *name, int otherwise) {
    lua_getfield(L, OPTIONS, name);
    return lua_isnil(L, -1) ? otherwise : (int)luaL_checknumber(L, -1);
}

static void push_headers(lua_State *L, char *lines) {
    lua_newtable(L);
    for (char *line = strchr(lines, '\n'); line; line = strchr(line, '\n')) {
        line++;
        size_t length = strcspn(line, ":\r\n");
        if (line[length] != ':')
            continue;
        for (size_t i = 0; i < length; i++)
            line[i] = (char)tolower((unsigned char)line[i]);
        const char *value = line + length + 1 + strspn(line + length + 1, " \t");
        lua_pushlstring(L, line, length);
        lua_pushlstring(L, value, strcspn(value, "\r\n"));
        lua_rawset(L, -3);
    }
}

// http_request(url, {method, headers, retries, timeout, sink}): the status, the headers by their
// lower-case names, and the body. It follows no redirect, and raises only if no answer came.
// sink(piece, status) takes the body of a 2xx answer.
static int http_request(lua_State *L) {
    const char *lines[MOST_HEADERS + 1] = {0};
    ts_http_request request = {.url = tsl_name(L, URL, "the URL"), lines, .is_urgent = true};
    luaL_checktype(L, OPTIONS, LUA_TTABLE);
    lua_settop(L, OPTIONS);
    luaL_checkstack(L, MOST_HEADERS + LUA_MINSTACK, NULL);
    if (lua_getfield(L, OPTIONS, "sink") != LUA_TNIL) {
        request.sink = sink_through_lua;
        request.context = L;
    }
    lua_getfield(L, OPTIONS, "method");
    request.method = luaL_optstring(L, -1, "GET");
    request.retries = option_integer(L, "retries", TS_HTTP_RETRIES);
    request.silent_seconds = option_integer(L, "timeout", TS_HTTP_SILENT_SECONDS);
    int count = lua_getfield(L, OPTIONS, "headers") == LUA_TNIL ? 0 : (int)luaL_len(L, -1);
    luaL_argcheck(L, count <= MOST_HEADERS, OPTIONS, "too many headers");
    for (int i = 0, list = lua_gettop(L); i < count; i++) {
        lua_geti(L, list, i + 1);
        lines[i] = tsl_name(L, lua_gettop(L), "a header");
    }
    ts_bytes *kept = tsl_push_bytes(L, 2);
    int top = lua_gettop(L);
    ts_http_answer answer;
    ts_status status = ts_http_send(&request, &answer);
    if (lua_gettop(L) > top)
        return lua_error(L);
    tsl_require(L, status == TS_OK);
    kept[0] = answer.headers;
    kept[1] = answer.body;
    lua_pushinteger(L, answer.status);
    push_headers(L, kept[0].data);
    tsl_push_and_free(L, &kept[1]);
    return 3;
}

static const char *bucket_url(lua_State *L, int index) {
    const char *url = tsl_name(L, index, "the URL");
    luaL_argcheck(L, ts_is_bucket_url(url), index, "not in a bucket");
    return url;
}

// bucket_address(url): where a request for that object would go
static int bucket_address(lua_State *L) {
    const char *url = bucket_url(L, 1);
    ts_bytes *address = tsl_push_bytes(L, 1);
    address->data = ts_bucket_address(url);
    tsl_require(L, address->data);
    lua_pushstring(L, address->data);
    return 1;
}

static void free_texts(void *texts) {
    ts_texts_free(texts);
    free(texts);
}

// bucket_list(prefix, is deep): names, as ts_objects_list gives them
static int bucket_list(lua_State *L) {
    static const tsl_handle_kind kind = {"names", free_texts};
    const char *prefix = bucket_url(L, 1);
    bool is_deep = lua_toboolean(L, 2);
    void **slot = tsl_push_handle(L, &kind);
    ts_texts *names = *slot = ts_heap_zeros(1, sizeof *names);
    tsl_require(L, names && ts_objects_list(prefix, is_deep, names) == TS_OK);
    lua_createtable(L, names->count, 0);
    for (int i = 0; i < names->count; i++) {
        lua_pushstring(L, names->items[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

// bucket_settle(the URL of a store): returns once no commit is half done there
static int bucket_settle(lua_State *L) {
    tsl_require(L, ts_redo_settle(bucket_url(L, 1), true, &(bool){false}) == TS_OK);
    return 0;
}

// name_matches(pattern, name): as in a glob
static int name_matches(lua_State *L) {
    const char *pattern = tsl_name(L, 1, "the pattern");
    lua_pushboolean(L, fnmatch(pattern, tsl_name(L, 2, "a name"), FNM_PERIOD) == 0);
    return 1;
}

typedef struct {
    ts_task task;
    ts_store *store;
    int count;
    struct wanted {
        char *key;
        int64_t offset, size;
        ts_bytes bytes;
    } items[];
} getting;

static ts_status get_one(void *context, int64_t number) {
    getting *g = context;
    struct wanted *w = &g->items[number];
    return g->store->get(g->store, w->key, w->offset, w->size, &w->bytes);
}

static ts_status get_all(ts_task *task) {
    getting *g = (getting *)task;
    if (g->store->is_remote)
        return ts_in_flight(g->count, 0, get_one, g);
    for (int i = 0; i < g->count; i++)
        TS_TRY(get_one(g, i));
    return TS_OK;
}

static void destroy_getting(ts_task *task) {
    getting *g = (getting *)task;
    for (int i = 0; i < g->count; i++) {
        free(g->items[i].key);
        free(g->items[i].bytes.data);
    }
    ts_store_release(g->store);
}

// store_get_many(store, a list of {key, offset, size}): a task for store_gotten
static int store_get_many(lua_State *L) {
    ts_store *store = tsl_store(L, 1);
    int count = (int)luaL_len(L, 2);
    ts_task **task = tsl_push_task(L);
    getting *g = ts_heap_zeros(1, sizeof *g + (size_t)count * sizeof *g->items);
    tsl_require(L, g);
    *g = (getting){{get_all, destroy_getting}, ts_store_retain(store), count};
    *task = &g->task;
    for (int i = 0, top = lua_gettop(L); i < count; i++, lua_settop(L, top)) {
        lua_geti(L, 2, i + 1);
        for (int field = 1; field <= 3; field++)
            lua_geti(L, top + 1, field);
        g->items[i].offset = luaL_optinteger(L, top + 3, 0);
        g->items[i].size = luaL_optinteger(L, top + 4, -1);
        g->items[i].key = ts_heap_format("%s", tsl_name(L, top + 2, "a name"));
        tsl_require(L, g->items[i].key);
    }
    return 1;
}

// store_gotten(task): a string for each, or false where there is no such object
static int store_gotten(lua_State *L) {
    getting *g = (getting *)tsl_task(L, 1);
    luaL_argcheck(L, g->task.run == get_all, 1, "another kind of task");
    tsl_require(L, ts_task_finish(&g->task) == TS_OK);
    lua_createtable(L, g->count, 0);
    for (int i = 0; i < g->count; i++) {
        if (g->items[i].bytes.data)
            tsl_push_and_free(L, &g->items[i].bytes);
        else
            lua_pushboolean(L, false);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

typedef struct {
    const char *url;
    ts_blob **slot;
} opening;

static ts_status open_one(void *all, int64_t number) {
    const opening *own = (const opening *)all + number;
    *own->slot = ts_blob_open(own->url);
    return *own->slot ? TS_OK : TS_FAILED;
}

// blobs_open(URLs): a blob for each; or nil if any fails, which opening it alone then explains
static int blobs_open(lua_State *L) {
    int count = (int)luaL_len(L, 1);
    opening *all = lua_newuserdatauv(L, (size_t)count * sizeof *all, 0);
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        luaL_argexpected(L, lua_rawgeti(L, 1, i + 1) == LUA_TSTRING, 1, "a list of strings");
        all[i].url = tsl_name(L, lua_gettop(L), "the URL");
        lua_pop(L, 1);
        all[i].slot = tsl_push_blob(L);
        lua_rawseti(L, -2, i + 1);
    }
    return ts_in_flight(count, 0, open_one, all) == TS_OK;
}

void tsl_open_remote(lua_State *L) {
    static const luaL_Reg functions[] = {{"http_request", http_request},
                                         {"bucket_address", bucket_address},
                                         {"bucket_list", bucket_list},
                                         {"bucket_settle", bucket_settle},
                                         {"name_matches", name_matches},
                                         {"store_get_many", store_get_many},
                                         {"store_gotten", store_gotten},
                                         {"blobs_open", blobs_open},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
