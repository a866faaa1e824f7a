#include "lua/bind/io.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/transfer.h"

void tsl_raise_reason(lua_State *L) {
    if (ts_interrupt_pending())
        tsl_raise(L);
    lua_pushstring(L, ts_error_message());
    lua_error(L);
    abort(); // lua_error does not return, but is not declared so
}

int tsl_fill_or_reason(lua_State *L, ts_tensor *x) {
    tsl_require(L, x);
    return tsl_fill(L, x);
}

const ts_tensor *tsl_dense(lua_State *L, int index) {
    const ts_tensor *x = tsl_tensor(L, index);
    ts_tensor **dense = tsl_push_slot(L);
    *dense = ts_to_device(x, &ts_cpu);
    tsl_require(L, ts_tensor_replace(dense, ts_contiguous(*dense)) == TS_OK);
    x = *dense;
    lua_replace(L, index);
    return x;
}

ts_bytes tsl_bytes_of(lua_State *L, int index) {
    ts_bytes bytes;
    if (lua_type(L, index) == LUA_TSTRING) {
        bytes.data = (char *)lua_tolstring(L, index, &bytes.size);
        return bytes;
    }
    const ts_tensor *x = tsl_dense(L, index);
    luaL_argcheck(L, x->dtype != TS_STRING, index, "strings have no plain bytes");
    return (ts_bytes){x->data, ts_tensor_bytes(x)};
}

typedef struct {
    int count;
    ts_bytes items[];
} owned_bytes;

static void free_bytes(void *object) {
    owned_bytes *owned = object;
    for (int i = 0; i < owned->count; i++)
        free(owned->items[i].data);
    free(owned);
}

ts_bytes *tsl_push_bytes(lua_State *L, int count) {
    static const tsl_handle_kind kind = {"bytes", free_bytes};
    void **slot = tsl_push_handle(L, &kind);
    owned_bytes *owned = *slot = ts_heap_zeros(1, sizeof *owned + (size_t)count * sizeof(ts_bytes));
    tsl_require(L, owned);
    owned->count = count;
    return owned->items;
}

void tsl_push_and_free(lua_State *L, ts_bytes *bytes) {
    lua_pushlstring(L, bytes->data, bytes->size);
    free(bytes->data);
    bytes->data = NULL;
}

ts_shape tsl_field_integers(lua_State *L, int index, const char *name) {
    lua_getfield(L, index, name);
    ts_shape list = tsl_integers(L, lua_gettop(L), name);
    lua_pop(L, 1);
    return list;
}

int64_t tsl_field_integer(lua_State *L, int index, const char *name) {
    return tsl_field_integers(L, index, name).dims[0];
}

ts_slab tsl_slab(lua_State *L, int index) {
    ts_shape start = tsl_field_integers(L, index, "start"),
             step = tsl_field_integers(L, index, "step");
    ts_slab slab = {tsl_field_integers(L, index, "count")};
    for (int i = 0; i < slab.count.rank; i++) {
        slab.start[i] = start.dims[i];
        slab.step[i] = step.dims[i];
        luaL_argcheck(L, slab.start[i] >= 0 && slab.step[i] > 0 && slab.count.dims[i] > 0, index,
                      "not a slab");
    }
    return slab;
}
