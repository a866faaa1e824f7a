// The functions of neural networks. Each takes the parameters of its namesake in tensor/layers.lua.
#include <math.h>
#include <string.h>

#include "lua/bind/bind.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/pool.h"
#include "tensor/ops/resize.h"

#define DEFAULT_EPSILON 1e-5

// Reads stride, padding and dilation from `first` on.
static ts_window_lists window_lists(lua_State *L, int first, ts_window *window) {
    ts_window_lists lists = {.stride = tsl_integers(L, first, "stride"),
                             .dilation = tsl_integers(L, first + 2, "dilation")};
    const char *padding = lua_type(L, first + 1) == LUA_TSTRING ? lua_tostring(L, first + 1) : NULL;
    if (!padding)
        lists.pads = tsl_integers(L, first + 1, "padding");
    else if (strcmp(padding, "same") == 0)
        window->padding = TS_PADDING_SAME_UPPER;
    else if (strcmp(padding, "valid") != 0)
        tsl_error(L, "padding is integers, \"same\" or \"valid\", not \"%s\"", padding);
    return lists;
}

static int conv(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1), *weights = tsl_input(L, 2),
                    *bias = tsl_optional_input(L, 3);
    ts_conv_parameters p = {.groups = luaL_optinteger(L, 7, 1)};
    tsl_check(L, ts_conv_init(&p, x, weights, window_lists(L, 4, &p.window)));
    return TSL_PUSH(L, ts_conv(x, weights, bias, p));
}

static int pool(lua_State *L, ts_pool_parameters p) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_window_lists lists = window_lists(L, 3, &p.window);
    lists.size = tsl_integers(L, 2, "kernel_size");
    if (lists.stride.rank == 0)
        lists.stride = lists.size;
    p.window.ceil_mode = lua_toboolean(L, 6);
    tsl_check(L, ts_window_init(&p.window, &x->shape, &lists));
    return TSL_PUSH(L, ts_pool_window(x, p));
}

static int max_pool(lua_State *L) {
    return pool(L, (ts_pool_parameters){0});
}

static int avg_pool(lua_State *L) {
    return pool(
        L, (ts_pool_parameters){.average = true,
                                .count_padding = lua_isnoneornil(L, 7) || lua_toboolean(L, 7)});
}

static int resize(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_shape size = tsl_integers(L, 2, "size"), shape = x->shape;
    if (size.rank > shape.rank)
        tsl_error(L, "size %s has more axes than shape %s", ts_shape_format(&size).text,
                  ts_shape_format(&shape).text);
    memcpy(shape.dims + shape.rank - size.rank, size.dims, (size_t)size.rank * sizeof *size.dims);
    // PyTorch's choices, which for antialiasing are Pillow's.
    bool antialias = lua_toboolean(L, 5);
    ts_resize_options options = {.cubic_coefficient = antialias ? -0.5 : -0.75,
                                 .antialias = antialias,
                                 .exclude_outside = antialias};
    tsl_check(L, ts_resize_parse(&options, luaL_optstring(L, 3, "linear"),
                                 lua_toboolean(L, 4) ? "align_corners" : "half_pixel", "floor"));
    if (options.mode == TS_RESIZE_NEAREST && (antialias || lua_toboolean(L, 4)))
        tsl_error(L, "align_corners and antialias have no effect in the mode 'nearest'");
    if (options.mode == TS_RESIZE_NEAREST)
        options = (ts_resize_options){TS_RESIZE_NEAREST, TS_GRID_ASYMMETRIC, TS_ROUND_DOWN};
    return TSL_PUSH(L, ts_resize(x, &shape, NULL, &options));
}

static int softmax_along(lua_State *L, bool logarithm) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t axis = luaL_optinteger(L, 2, -1);
    return TSL_PUSH(L, ts_softmax(x, axis, logarithm));
}

static int softmax(lua_State *L) {
    return softmax_along(L, false);
}

static int log_softmax(lua_State *L) {
    return softmax_along(L, true);
}

static ts_affine affine_from(lua_State *L, int first) {
    return (ts_affine){tsl_optional_input(L, first), tsl_optional_input(L, first + 1)};
}

static int normalize_last(lua_State *L, ts_normalization kind) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_affine affine = affine_from(L, 2);
    int64_t axis =
        luaL_optinteger(L, 4, affine.weight ? -TS_MAX(affine.weight->shape.rank, 1) : -1);
    ts_normalize_parameters p = {kind, luaL_optnumber(L, 5, DEFAULT_EPSILON)};
    return TSL_PUSH(L, ts_layer_norm(x, axis, affine, p));
}

static int layer_norm(lua_State *L) {
    return normalize_last(L, TS_LAYER_NORM);
}

static int rms_norm(lua_State *L) {
    return normalize_last(L, TS_RMS_NORM);
}

static int group_norm(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    int64_t groups = luaL_checkinteger(L, 2);
    ts_affine affine = affine_from(L, 3);
    double epsilon = luaL_optnumber(L, 5, DEFAULT_EPSILON);
    return TSL_PUSH(L, ts_group_norm(x, groups, affine, epsilon));
}

static int batch_norm(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1), *mean = tsl_input(L, 2), *variance = tsl_input(L, 3);
    ts_affine affine = affine_from(L, 4);
    double epsilon = luaL_optnumber(L, 6, DEFAULT_EPSILON);
    return TSL_PUSH(L, ts_batch_norm(x, mean, variance, affine, epsilon));
}

static int attention(lua_State *L) {
    const ts_tensor *query = tsl_input(L, 1), *key = tsl_input(L, 2), *value = tsl_input(L, 3);
    ts_attention_options options = {tsl_optional_input(L, 4), lua_toboolean(L, 5),
                                    luaL_optnumber(L, 6, NAN)};
    return TSL_PUSH(L, ts_attention(query, key, value, options));
}

void tsl_open_layers(lua_State *L) {
    static const luaL_Reg functions[] = {{"conv", conv},
                                         {"max_pool", max_pool},
                                         {"avg_pool", avg_pool},
                                         {"resize", resize},
                                         {"softmax", softmax},
                                         {"log_softmax", log_softmax},
                                         {"layer_norm", layer_norm},
                                         {"rms_norm", rms_norm},
                                         {"group_norm", group_norm},
                                         {"batch_norm", batch_norm},
                                         {"attention", attention},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
