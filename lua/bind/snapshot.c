// Snapshots of tensors: see tensor/ops/snapshot.h.
#include "tensor/ops/snapshot.h"
#include "lua/bind/io.h"

static void free_snapshot(void *snapshot) {
    ts_snapshot_free(snapshot);
}

static const tsl_handle_kind snapshot_kind = {"snapshot", free_snapshot};

// snapshot(x): call it under on_host
static int snapshot(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    void **slot = tsl_push_handle(L, &snapshot_kind);
    *slot = ts_snapshot_new(x);
    tsl_require(L, *slot != NULL);
    return 1;
}

// snapshot_view(snapshot): a tensor to read at once, and not to keep
static int snapshot_view(lua_State *L) {
    const ts_snapshot *taken = *tsl_handle(L, 1, &snapshot_kind);
    return TSL_PUSH(L, ts_snapshot_view(taken));
}

void tsl_open_snapshot(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"snapshot", snapshot}, {"snapshot_view", snapshot_view}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
