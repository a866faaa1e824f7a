// Views, joins and gathers. A function that has a public namesake takes that one's parameters.
#include "lua/bind/bind.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

static int with_list(lua_State *L, const char *what, bool optional,
                     ts_tensor *(*function)(const ts_tensor *, const ts_shape *)) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_shape list;
    const ts_shape *given = tsl_optional_integers(L, 2, what, &list);
    return TSL_PUSH(L, function(x, optional ? given : &list));
}

static int reshape(lua_State *L) {
    return with_list(L, "shape", false, ts_reshape);
}

static int transpose(lua_State *L) {
    return with_list(L, "axes", true, ts_transpose);
}

static int broadcast_to(lua_State *L) {
    return with_list(L, "shape", false, ts_broadcast_to);
}

static int squeeze(lua_State *L) {
    return with_list(L, "axis", true, ts_squeeze);
}

static int expand_dims(lua_State *L) {
    return with_list(L, "axis", false, ts_expand_dims);
}

static int tile(lua_State *L) {
    return with_list(L, "reps", false, ts_tile);
}

static int flatten(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    return TSL_PUSH(L, ts_flatten(x));
}

// slice(x, axis, start, stop, step)
static int slice(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t axis = luaL_checkinteger(L, 2);
    ts_slice s = {luaL_optinteger(L, 3, TS_SLICE_OPEN), luaL_optinteger(L, 4, TS_SLICE_OPEN),
                  luaL_optinteger(L, 5, 1)};
    return TSL_PUSH(L, ts_slice_axis(x, axis, s));
}

static int diagonal(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t offset = luaL_optinteger(L, 2, 0), first = luaL_optinteger(L, 3, 0),
            second = luaL_optinteger(L, 4, 1);
    return TSL_PUSH(L, ts_diagonal(x, offset, first, second));
}

static int view(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_dtype dtype = tsl_dtype(L, 2, x->dtype);
    return TSL_PUSH(L, ts_reinterpret(x, dtype));
}

// complex_part(x, imaginary)
static int complex_part(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    bool imaginary = lua_toboolean(L, 2);
    return TSL_PUSH(L, ts_complex_part(x, imaginary));
}

// axis(x, axis): its position, from 0
static int axis_position(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    if (!x)
        x = tsl_input(L, 1);
    int position;
    tsl_check(L, ts_shape_axis(&x->shape, luaL_checkinteger(L, 2), &position));
    lua_pushinteger(L, position);
    return 1;
}

// broadcast_shapes(a, b)
static int broadcast_shapes(lua_State *L) {
    ts_shape shape = tsl_integers(L, 1, "shape"), other = tsl_integers(L, 2, "shape");
    tsl_check(L, ts_shape_broadcast(&shape, &other));
    tsl_push_shape(L, &shape);
    return 1;
}

static int concat(lua_State *L) {
    int64_t axis = luaL_optinteger(L, 2, 0);
    int count;
    const ts_tensor *const *parts = tsl_tensor_list(L, 1, &count);
    return TSL_PUSH(L, ts_concat(parts, count, axis));
}

// pad(x, before, after, mode, value)
static int pad(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1), *value = tsl_optional_input(L, 5);
    ts_shape before = tsl_integers(L, 2, "pad_width"), after = tsl_integers(L, 3, "pad_width");
    ts_pad_mode mode;
    tsl_check(L, ts_pad_mode_parse(luaL_checkstring(L, 4), &mode));
    return TSL_PUSH(L, ts_pad(x, before.dims, after.dims, mode, value));
}

static int with_indices(lua_State *L,
                        ts_tensor *(*function)(const ts_tensor *, const ts_tensor *, int64_t)) {
    const ts_tensor *x = tsl_input(L, 1), *indices = tsl_input(L, 2);
    int64_t axis = luaL_optinteger(L, 3, -1);
    return TSL_PUSH(L, function(x, indices, axis));
}

static int take(lua_State *L) {
    return with_indices(L, ts_take);
}

static int take_along_axis(lua_State *L) {
    return with_indices(L, ts_take_along_axis);
}

// put_along_axis(x, indices, values, axis, reduce), which gives x
static int put_along_axis(lua_State *L) {
    static const char *const names[] = {"none", "add", "multiply", "max", "min", NULL};
    static const ts_op merges[] = {TS_OVERWRITE, TS_OP_add, TS_OP_multiply, TS_OP_maximum,
                                   TS_OP_minimum};
    const ts_tensor *x = tsl_input(L, 1), *indices = tsl_input(L, 2), *values = tsl_input(L, 3);
    ts_op merge = merges[luaL_checkoption(L, 5, "none", names)];
    tsl_check(L, ts_put_along_axis(x, indices, values, luaL_optinteger(L, 4, -1), merge));
    lua_settop(L, 1);
    return 1;
}

static int flatnonzero(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    return TSL_PUSH(L, ts_flat_nonzero(x));
}

void tsl_open_shape(lua_State *L) {
    static const luaL_Reg functions[] = {{"reshape", reshape},
                                         {"transpose", transpose},
                                         {"broadcast_to", broadcast_to},
                                         {"squeeze", squeeze},
                                         {"expand_dims", expand_dims},
                                         {"tile", tile},
                                         {"flatten", flatten},
                                         {"slice", slice},
                                         {"diagonal", diagonal},
                                         {"view", view},
                                         {"complex_part", complex_part},
                                         {"axis", axis_position},
                                         {"broadcast_shapes", broadcast_shapes},
                                         {"concat", concat},
                                         {"pad", pad},
                                         {"take", take},
                                         {"take_along_axis", take_along_axis},
                                         {"put_along_axis", put_along_axis},
                                         {"flatnonzero", flatnonzero},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
