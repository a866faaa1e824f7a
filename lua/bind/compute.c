// Statistics, ordering, products, factorisations and transforms.
#include "lua/bind/bind.h"
#include "tensor/cpu/summary.h"
#include "tensor/ops/fft.h"
#include "tensor/ops/linalg.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/sort.h"

// mean(x, axis, keepdims, dtype)
static int mean(lua_State *L) {
    const ts_tensor *x = tsl_lazy_input(L, 1);
    ts_shape axes;
    ts_over over = {tsl_optional_integers(L, 2, "axis", &axes), lua_toboolean(L, 3)};
    ts_dtype dtype = tsl_dtype(L, 4, TS_NO_DTYPE);
    return TSL_PUSH(L, ts_mean(x, over, dtype));
}

// variance(x, axis, keepdims, correction)
static int variance(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_shape axes;
    ts_over over = {tsl_optional_integers(L, 2, "axis", &axes), lua_toboolean(L, 3)};
    double correction = luaL_optnumber(L, 4, 0);
    return TSL_PUSH(L, ts_variance(x, over, correction));
}

// extreme(x, axis, largest, keepdims)
static int extreme(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t axis = luaL_checkinteger(L, 2);
    bool largest = lua_toboolean(L, 3), keepdims = lua_toboolean(L, 4);
    return TSL_PUSH(L, ts_extreme_position(x, axis, largest, keepdims));
}

// sort(x, axis, descending, positions)
static int sort(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t axis = luaL_checkinteger(L, 2);
    ts_sort_parameters how = {lua_toboolean(L, 3), lua_toboolean(L, 4)};
    return TSL_PUSH(L, ts_sort(x, axis, how));
}

// top_positions(x, k, axis, largest)
static int top_positions(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t k = luaL_checkinteger(L, 2), axis = luaL_checkinteger(L, 3);
    bool largest = lua_toboolean(L, 4);
    return TSL_PUSH(L, ts_top_positions(x, k, axis, largest));
}

// search(sorted, values, right)
static int search(lua_State *L) {
    const ts_tensor *sorted = tsl_input(L, 1), *values = tsl_input(L, 2);
    bool right = lua_toboolean(L, 3);
    return TSL_PUSH(L, ts_search_sorted(sorted, values, right));
}

static int with_two(lua_State *L, ts_tensor *(*function)(const ts_tensor *, const ts_tensor *)) {
    const ts_tensor *a = tsl_input(L, 1), *b = tsl_input(L, 2);
    return TSL_PUSH(L, function(a, b));
}

static int matmul(lua_State *L) {
    return with_two(L, ts_matmul);
}

static int solve(lua_State *L) {
    return with_two(L, ts_solve);
}

// einsum(equation, list of operands)
static int einsum(lua_State *L) {
    const char *equation = tsl_name(L, 1, "the equation");
    int count;
    const ts_tensor *const *operands = tsl_tensor_list(L, 2, &count);
    return TSL_PUSH(L, ts_einsum(equation, operands, count));
}

// factorize(job, a, vectors): the job's outputs
static int factorize(lua_State *L) {
    static const char *const jobs[] = {"slogdet", "cholesky", "qr", "svd", "eigh", "eig", NULL};
    static const char *const amounts[] = {"none", "reduced", "full", NULL};
    ts_linalg_job job = (ts_linalg_job)(TS_LOG_DETERMINANT + luaL_checkoption(L, 1, NULL, jobs));
    const ts_tensor *a = tsl_input(L, 2);
    ts_vectors vectors = (ts_vectors)luaL_checkoption(L, 3, "none", amounts);
    ts_tensor **slots[TS_CALL_OUTPUTS], *results[TS_CALL_OUTPUTS];
    for (int i = 0; i < TS_CALL_OUTPUTS; i++)
        slots[i] = tsl_push_slot(L);
    tsl_check(L, ts_factorize(job, a, vectors, results));
    int count = 0;
    for (; count < TS_CALL_OUTPUTS && results[count]; count++)
        *slots[count] = results[count];
    lua_pop(L, TS_CALL_OUTPUTS - count);
    return count;
}

// fft(x, axis, length, inverse, real, scale)
static int fft(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t axis = luaL_checkinteger(L, 2);
    ts_fft_parameters p = {luaL_checkinteger(L, 3), lua_toboolean(L, 4), lua_toboolean(L, 5)};
    double scale = luaL_checknumber(L, 6);
    return TSL_PUSH(L, ts_fft(x, axis, p, scale));
}

// summary(x): the counts of finite, NaN and infinite elements, least, most, mean, deviation, bins
static int summary(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    ts_summary s;
    tsl_check(L, ts_summarize(x, &s));
    lua_pushinteger(L, s.finite);
    lua_pushinteger(L, s.nan);
    lua_pushinteger(L, s.infinite);
    lua_pushnumber(L, s.least);
    lua_pushnumber(L, s.most);
    lua_pushnumber(L, s.mean);
    lua_pushnumber(L, s.deviation);
    tsl_push_integers(L, s.bins, TS_SUMMARY_BINS);
    return 8;
}

void tsl_open_compute(lua_State *L) {
    static const luaL_Reg functions[] = {{"mean", mean},
                                         {"variance", variance},
                                         {"extreme", extreme},
                                         {"sort", sort},
                                         {"top_positions", top_positions},
                                         {"search", search},
                                         {"matmul", matmul},
                                         {"solve", solve},
                                         {"einsum", einsum},
                                         {"factorize", factorize},
                                         {"fft", fft},
                                         {"summary", summary},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
