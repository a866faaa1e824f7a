// What labelled computing needs from the engine.
#include <math.h>

#include "base/hash.h"
#include "lua/bind/io.h"
#include "lua/bind/series.h"
#include "tensor/core/datetime.h"
#include "tensor/ops/tally.h"

bool tsl_forward(lua_State *L, int index) {
    if (!lua_istable(L, index) || luaL_getmetafield(L, index, "__labelled") == LUA_TNIL)
        return false;
    lua_pushvalue(L, lua_upvalueindex(TSL_NAME_UPVALUES));
    lua_call(L, 1, 1);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        return false;
    }
    return true;
}

static const ts_tensor *on_host(lua_State *L, int index) {
    const ts_tensor *x = tsl_optional_tensor(L, index);
    luaL_argcheck(L, !x || ts_tensor_device(x) == &ts_cpu, index, "must be on the host");
    return x;
}

// tally(tally, x, kind, skips NaN, weights, groups, their axis, fill, scale, offset)
static int tally(lua_State *L) {
    static const char *const kinds[] = {"sum", "moments", "min", "max", NULL};
    ts_tallying t = {tsl_dense(L, 2),
                     on_host(L, 5),
                     on_host(L, 1),
                     lua_isnoneornil(L, 6) ? NULL : tsl_dense(L, 6),
                     (int)lua_tointeger(L, 7),
                     {(ts_tally_kind)luaL_checkoption(L, 3, NULL, kinds), lua_toboolean(L, 4),
                      luaL_optnumber(L, 8, NAN), luaL_optnumber(L, 9, 1),
                      luaL_optnumber(L, 10, 0)}};
    luaL_argcheck(L, t.tally && !t.tally->storage->read_only, 1, "must be a tensor to write to");
    tsl_check(L, ts_tally(&t));
    return 0;
}

// date_parts(times): int64 (4, times), of years, months, days, and days of the year. NaT has 0 in
// each.
static int date_parts(lua_State *L) {
    const ts_tensor *times = tsl_dense(L, 1);
    luaL_argcheck(L, times->dtype == TS_DATETIME, 1, "not times");
    TSL_PUSH(L, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(4, times->size)));
    int64_t *parts = TS_ELEMENTS(int64_t, tsl_test_tensor(L, -1)), n = times->size;
    for (int64_t i = 0; i < n; i++) {
        int64_t time = TS_ELEMENTS(int64_t, times)[i];
        ts_date date = time == TS_NOT_A_TIME ? (ts_date){0} : ts_date_of(times->calendar, time);
        parts[i] = date.year;
        parts[n + i] = date.month;
        parts[2 * n + i] = date.day;
        parts[3 * n + i] = date.day_of_year;
    }
    return 1;
}

// hash(x): of its bytes, as text
static int hash(lua_State *L) {
    const ts_tensor *x = tsl_dense(L, 1);
    luaL_argcheck(L, x->dtype != TS_STRING, 1, "strings have no plain bytes");
    lua_pushfstring(L, "%I", (lua_Integer)(ts_hash(x->data, ts_tensor_bytes(x)) >> 1));
    return 1;
}

static int limit_garbage(lua_State *L) {
    ts_storage_limit_garbage((size_t)luaL_checkinteger(L, 1));
    return 0;
}

void tsl_open_labelled(lua_State *L) {
    static const luaL_Reg functions[] = {{"tally", tally},
                                         {"date_parts", date_parts},
                                         {"hash", hash},
                                         {"limit_garbage", limit_garbage},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    tsl_open_series(L);
}
