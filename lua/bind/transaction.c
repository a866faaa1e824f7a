// Transactions, and turns. Closing a transaction gives up whatever was not committed.
#include "io/store/transaction.h"

#include "base/heap.h"
#include "io/store/turn.h"
#include "lua/bind/io.h"

static void end_transaction(void *t) {
    ts_transaction_end(t);
}

static const tsl_handle_kind transaction_kind = {"transaction", end_transaction};

static ts_transaction *transaction_of(lua_State *L) {
    return *tsl_handle(L, 1, &transaction_kind);
}

// transaction_begin(path, inside that folder): the transaction, and its target's own name
static int begin(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    bool is_inside = lua_toboolean(L, 2);
    void **slot = tsl_push_handle(L, &transaction_kind);
    *slot = is_inside ? ts_transaction_begin_inside(path) : ts_transaction_begin(path);
    tsl_require(L, *slot);
    lua_pushstring(L, ts_transaction_name(*slot));
    return 2;
}

static int push_blob_from(lua_State *L, ts_blob *(*make)(ts_transaction *t)) {
    ts_transaction *t = transaction_of(L);
    ts_blob **slot = tsl_push_blob(L);
    *slot = make(t);
    tsl_require(L, *slot);
    return 1;
}

static int replace_file(lua_State *L) {
    return push_blob_from(L, ts_transaction_replace_file);
}

static int change_file(lua_State *L) {
    return push_blob_from(L, ts_transaction_change_file);
}

static int scratch(lua_State *L) {
    return push_blob_from(L, ts_transaction_scratch);
}

// transaction_add_file(transaction, key): a blob
static int add_file(lua_State *L) {
    const char *key = tsl_name(L, 2, "a name");
    ts_blob **slot = tsl_push_blob(L);
    *slot = ts_transaction_add_file(transaction_of(L), key);
    tsl_require(L, *slot);
    return 1;
}

// transaction_add_folder(transaction, key)
static int add_folder(lua_State *L) {
    tsl_require(L, ts_transaction_add_folder(transaction_of(L), tsl_name(L, 2, "a name")) == TS_OK);
    return 0;
}

// transaction_put(transaction, key, string or tensor)
static int put(lua_State *L) {
    ts_bytes bytes = tsl_bytes_of(L, 3);
    const char *key = tsl_name(L, 2, "a name");
    tsl_require(L, ts_transaction_put(transaction_of(L), key, bytes.data, bytes.size) == TS_OK);
    return 0;
}

static int depend_on_target(lua_State *L) {
    tsl_require(L, ts_transaction_depend_on_target(transaction_of(L)) == TS_OK);
    return 0;
}

static int commit(lua_State *L) {
    tsl_require(L, ts_transaction_commit(transaction_of(L)) == TS_OK);
    return 0;
}

static void end_turn(void *turn) {
    ts_turn_end(turn);
    free(turn);
}

// take_turn(path): for work of many transactions. It lasts until it is closed or the process ends.
static int take_turn(lua_State *L) {
    static const tsl_handle_kind turn_kind = {"turn", end_turn};
    ts_place place;
    tsl_require(L, ts_place_find(&place, tsl_name(L, 1, "the path")) == TS_OK);
    void **slot = tsl_push_handle(L, &turn_kind);
    *slot = ts_heap_zeros(1, sizeof(ts_turn));
    tsl_require(L, *slot && ts_turn_take(*slot, &place) == TS_OK);
    return 1;
}

void tsl_open_transaction(lua_State *L) {
    static const luaL_Reg functions[] = {{"transaction_begin", begin},
                                         {"transaction_replace_file", replace_file},
                                         {"transaction_change_file", change_file},
                                         {"transaction_scratch", scratch},
                                         {"transaction_add_file", add_file},
                                         {"transaction_add_folder", add_folder},
                                         {"transaction_put", put},
                                         {"transaction_depend_on_target", depend_on_target},
                                         {"transaction_commit", commit},
                                         {"take_turn", take_turn},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
