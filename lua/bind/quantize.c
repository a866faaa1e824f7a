// The loops of the quantiser: see tensor/cpu/quantize.h.
#include "tensor/cpu/quantize.h"

#include "lua/bind/bind.h"
#include "tensor/core/layout.h"

static const ts_tensor *host_tensor(lua_State *L, int index) {
    const ts_tensor *x = tsl_tensor(L, index);
    luaL_argcheck(L, ts_tensor_device(x) == &ts_cpu, index, "not on the host");
    return x;
}

static const ts_tensor *counts_at(lua_State *L, int index) {
    const ts_tensor *x = host_tensor(L, index);
    luaL_argcheck(L, x->dtype == TS_INT64 && x->size > 0 && ts_layout_is_contiguous(x), index,
                  "not counts");
    return x;
}

// count_magnitudes(x, top, counts)
static int count_magnitudes(lua_State *L) {
    double top = luaL_checknumber(L, 2);
    luaL_argcheck(L, top > 0, 2, "not positive");
    tsl_check(L, ts_count_magnitudes(host_tensor(L, 1), top, counts_at(L, 3)));
    return 0;
}

// least_divergent_bins(counts, levels)
static int least_divergent_bins(lua_State *L) {
    lua_Integer levels = luaL_checkinteger(L, 2);
    luaL_argcheck(L, levels > 0, 2, "not positive");
    lua_pushinteger(L, ts_least_divergent_bins(counts_at(L, 1), levels));
    return 1;
}

// code_rows(matrix, bits, block, importance or nil): the codes, the scales and the zero points
static int code_rows(lua_State *L) {
    const ts_tensor *matrix = host_tensor(L, 1);
    const ts_tensor *importance = lua_isnoneornil(L, 4) ? NULL : host_tensor(L, 4);
    ts_coded_rows coded = {(int)luaL_checkinteger(L, 2), luaL_checkinteger(L, 3)};
    ts_tensor **codes = tsl_push_slot(L);
    ts_tensor **scales = tsl_push_slot(L);
    ts_tensor **zeros = tsl_push_slot(L);
    ts_status status = ts_code_rows(matrix, importance, &coded);
    *codes = coded.codes;
    *scales = coded.scales;
    *zeros = coded.zeros;
    tsl_check(L, status);
    return 3;
}

void tsl_open_quantize(lua_State *L) {
    static const luaL_Reg functions[] = {{"count_magnitudes", count_magnitudes},
                                         {"least_divergent_bins", least_divergent_bins},
                                         {"code_rows", code_rows},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
