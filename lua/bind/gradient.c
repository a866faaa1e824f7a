// What derivatives need of the engine beyond the public operations: see lua/tshell/grad/.
#include <string.h>

#include "lua/bind/bind.h"
#include "tensor/core/layout.h"
#include "tensor/cpu/adam.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/resize.h"

static void add_text(luaL_Buffer *packed, const char *text) {
    luaL_addlstring(packed, text, strlen(text) + 1);
}

static void add_integers(luaL_Buffer *packed, const int64_t *numbers, int count) {
    luaL_addlstring(packed, (const char *)numbers, (size_t)count * sizeof *numbers);
}

// form(x): the dtype, the device and the shape, for string.unpack
static int form(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    luaL_Buffer packed;
    luaL_buffinit(L, &packed);
    add_text(&packed, ts_dtype_name(x->dtype));
    add_text(&packed, ts_tensor_device(x)->name);
    add_integers(&packed, x->shape.dims, x->shape.rank);
    luaL_pushresult(&packed);
    return 1;
}

// storage_place(x): the same of the length of the storage, the offset and the strides, in elements
static int storage_place(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    luaL_Buffer packed;
    int64_t width = ts_dtype_size(x->dtype);
    int64_t room = (int64_t)x->storage->bytes / width;
    int64_t offset = x->data ? (x->data - x->storage->base) / width : 0;
    luaL_buffinit(L, &packed);
    add_integers(&packed, (int64_t[]){room, offset}, 2);
    add_integers(&packed, x->strides, x->shape.rank);
    luaL_pushresult(&packed);
    return 1;
}

// is_own_block(x): whether it is row-major, and all of its storage
static int is_own_block(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    lua_pushboolean(L, ts_layout_is_ordered(x, NULL) && ts_tensor_bytes(x) == x->storage->bytes);
    return 1;
}

// is_by_columns(x): whether its last two axes lie in memory as those of a transposed matrix do
static int is_by_columns(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    int rank = x->shape.rank;
    lua_pushboolean(L, rank >= 2 && x->strides[rank - 1] > x->strides[rank - 2]);
    return 1;
}

// adam(weights, gradient, mean, squares, the numbers of ts_adam_step...): false if it does not
// serve
static int adam(lua_State *L) {
    ts_adam_step step = {tsl_input(L, 1),         tsl_input(L, 2),        tsl_input(L, 3),
                         tsl_input(L, 4),         luaL_checknumber(L, 5), luaL_checknumber(L, 6),
                         luaL_checknumber(L, 7),  luaL_checknumber(L, 8), luaL_checknumber(L, 9),
                         luaL_checknumber(L, 10), luaL_checknumber(L, 11)};
    bool serves = ts_adam_serves(&step);
    if (serves)
        tsl_check(L, ts_adam_run(&step));
    lua_pushboolean(L, serves);
    return 1;
}

// conv_transpose(x, weights, stride, pads, dilation, groups), where a pad may be negative
static int conv_transpose(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1), *weights = tsl_input(L, 2);
    ts_window_lists lists = {.stride = tsl_integers(L, 3, "stride"),
                             .dilation = tsl_integers(L, 5, "dilation")};
    ts_shape pads = tsl_integers(L, 4, "padding");
    ts_conv_parameters p = {.groups = luaL_checkinteger(L, 6)};
    tsl_check(L, ts_conv_init(&p, x, weights, lists));
    luaL_argcheck(L, pads.rank == 2 * p.window.rank, 4, "needs both ends of each axis");
    for (int i = 0; i < p.window.rank; i++) {
        p.window.axes[i].before = pads.dims[i];
        p.window.axes[i].after = pads.dims[p.window.rank + i];
    }
    return TSL_PUSH(L, ts_conv_transpose(x, weights, NULL, p));
}

static double setting(lua_State *L, int settings, const char *name) {
    bool is_flag = lua_getfield(L, settings, name) == LUA_TBOOLEAN;
    double value = is_flag ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
    lua_pop(L, 1);
    return value;
}

// resize_rows(matrix, rows, scale, settings), with the settings that a tracer heard of a resize
static int resize_rows(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    luaL_argcheck(L, x->shape.rank == 2, 1, "must be a matrix");
    ts_shape shape = *TS_SHAPE(luaL_checkinteger(L, 2), x->shape.dims[1]);
    double scales[] = {luaL_checknumber(L, 3), 1};
    ts_resize_options options = {.mode = (ts_resize_mode)setting(L, 4, "mode"),
                                 .grid = (ts_resize_grid)setting(L, 4, "grid"),
                                 .rounding = (ts_resize_rounding)setting(L, 4, "rounding"),
                                 .cubic_coefficient = setting(L, 4, "cubic_coefficient"),
                                 .antialias = setting(L, 4, "antialias") != 0,
                                 .exclude_outside = setting(L, 4, "exclude_outside") != 0};
    return TSL_PUSH(L, ts_resize(x, &shape, scales, &options));
}

void tsl_open_gradient(lua_State *L) {
    static const luaL_Reg functions[] = {{"form", form},
                                         {"storage_place", storage_place},
                                         {"is_own_block", is_own_block},
                                         {"is_by_columns", is_by_columns},
                                         {"adam", adam},
                                         {"conv_transpose", conv_transpose},
                                         {"resize_rows", resize_rows},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
