// Making, copying and converting tensors.
#include "tensor/ops/create.h"

#include <stdlib.h>

#include "lua/bind/bind.h"
#include "tensor/core/datetime.h"
#include "tensor/core/narrow.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/random.h"

// tensor(values, dtype, device, calendar)
static int tensor(lua_State *L) {
    lua_settop(L, 4);
    ts_dtype dtype = tsl_dtype(L, 2, TS_NO_DTYPE);
    ts_device *device = lua_isnoneornil(L, 3) && tsl_test_header(L, 1) ? NULL : tsl_device(L, 3);
    ts_calendar calendar = TS_PROLEPTIC_GREGORIAN;
    if (!lua_isnoneornil(L, 4)) {
        tsl_check(L, ts_calendar_parse(tsl_name(L, 4, "a calendar"), &calendar));
        dtype = dtype == TS_NO_DTYPE ? TS_DATETIME : dtype;
    }
    const ts_tensor *x = tsl_push_literal(L, 1, dtype, calendar);
    if (!lua_isnoneornil(L, 4) && (x->dtype != TS_DATETIME || x->calendar != calendar))
        tsl_error(L, "cannot give the %s calendar to %s", ts_calendar_name(calendar),
                  x->dtype == TS_DATETIME ? "times that have another" : ts_dtype_name(x->dtype));
    return device ? TSL_PUSH(L, ts_to_device(x, device)) : 1;
}

// zeros(shape, dtype, device)
static int zeros(lua_State *L) {
    ts_shape shape = tsl_integers(L, 1, "shape");
    ts_dtype dtype = tsl_dtype(L, 2, TS_FLOAT32);
    ts_device *device = tsl_device(L, 3);
    return TSL_PUSH(L, ts_zeros(device, dtype, &shape));
}

// full(shape, value, dtype, device)
static int full(lua_State *L) {
    ts_shape shape = tsl_integers(L, 1, "shape");
    ts_dtype dtype = tsl_dtype(L, 3, TS_NO_DTYPE);
    ts_device *device = tsl_device(L, 4);
    const ts_tensor *value = tsl_push_literal(L, 2, dtype, 0);
    return TSL_PUSH(L, ts_full(device, value->dtype, &shape, value));
}

// ramp(count, start, step, dtype, device)
static int ramp(lua_State *L) {
    int64_t count = luaL_checkinteger(L, 1);
    ts_ramp_parameters p = {false, .start.number = luaL_checknumber(L, 2),
                            .step.number = luaL_checknumber(L, 3)};
    if (lua_isinteger(L, 2) && lua_isinteger(L, 3))
        p = (ts_ramp_parameters){true, .start.integer = lua_tointeger(L, 2),
                                 .step.integer = lua_tointeger(L, 3)};
    ts_dtype dtype = tsl_dtype(L, 4, p.is_integer ? TS_INT64 : TS_FLOAT32);
    ts_device *device = tsl_device(L, 5);
    return TSL_PUSH(L, ts_ramp(device, dtype, count, p));
}

static int seed(lua_State *L) {
    ts_random_seed((uint64_t)luaL_checkinteger(L, 1));
    return 0;
}

// generator_state(new state): that of the shared generator, as "SEED COUNTER" in hexadecimal
static int generator_state(lua_State *L) {
    ts_generator *generator = ts_random_default();
    if (!lua_isnoneornil(L, 1)) {
        char *rest;
        generator->seed = strtoull(luaL_checkstring(L, 1), &rest, 16);
        generator->counter = strtoull(rest, NULL, 16);
    }
    char state[64];
    snprintf(state, sizeof state, "%" PRIx64 " %" PRIx64, generator->seed, generator->counter);
    lua_pushstring(L, state);
    return 1;
}

// (shape, dtype, device)
static int random_floats(lua_State *L, ts_distribution distribution) {
    ts_shape shape = tsl_integers(L, 1, "shape");
    ts_dtype dtype = tsl_dtype(L, 2, TS_FLOAT32);
    ts_device *device = tsl_device(L, 3);
    return TSL_PUSH(L, ts_random_floats(ts_random_default(), distribution, device, dtype, &shape));
}

static int uniform(lua_State *L) {
    return random_floats(L, TS_UNIFORM);
}

static int normal(lua_State *L) {
    return random_floats(L, TS_NORMAL);
}

// randint(low, high, shape, dtype, device)
static int integers(lua_State *L) {
    int64_t low = luaL_checkinteger(L, 1), high = luaL_checkinteger(L, 2);
    ts_shape shape = tsl_integers(L, 3, "shape");
    ts_dtype dtype = tsl_dtype(L, 4, TS_INT64);
    ts_device *device = tsl_device(L, 5);
    return TSL_PUSH(L, ts_random_integers(ts_random_default(), low, high, device, dtype, &shape));
}

static int copy(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    return TSL_PUSH(L, ts_copy(x));
}

// cast(x, dtype), which shares the elements when the dtype is already that
static int cast(lua_State *L) {
    ts_tensor *x = ts_context.defers ? tsl_lazy_input(L, 1) : tsl_input(L, 1);
    ts_dtype dtype = tsl_dtype(L, 2, x->dtype);
    return TSL_PUSH(L,
                    x->weak ? ts_full(&ts_cpu, dtype, &x->shape, x) : ts_cast_deferred(x, dtype));
}

// to(x, device)
static int to_device(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_device *device = tsl_device(L, 2);
    lua_settop(L, 1);
    return ts_tensor_device(x) == device ? 1 : TSL_PUSH(L, ts_to_device(x, device));
}

// result_type(list of tensors)
static int result_type(lua_State *L) {
    int count;
    const ts_tensor *const *operands = tsl_tensor_list(L, 1, &count);
    ts_dtype dtype = TS_NO_DTYPE;
    tsl_check(L, count ? ts_result_dtype(operands, count, &dtype)
                       : ts_fail("needs at least one dtype or tensor"));
    lua_pushstring(L, ts_dtype_name(dtype));
    return 1;
}

// dtype_info(name): its kind, its size in bytes, and for a storage format its largest value
static int dtype_info(lua_State *L) {
    static const char *const kinds[] = {"bool",    "unsigned", "signed", "float",
                                        "complex", "narrow",   "string", "datetime"};
    ts_dtype dtype;
    tsl_check(L, ts_dtype_parse(tsl_name(L, 1, "a dtype"), &dtype));
    lua_pushstring(L, kinds[ts_dtype_kind(dtype)]);
    lua_pushinteger(L, ts_dtype_size(dtype));
    if (ts_dtype_kind(dtype) != TS_KIND_NARROW)
        return 2;
    lua_pushnumber(L, ts_narrow_largest(dtype));
    return 3;
}

void tsl_open_create(lua_State *L) {
    static const luaL_Reg functions[] = {{"tensor", tensor},
                                         {"zeros", zeros},
                                         {"full", full},
                                         {"ramp", ramp},
                                         {"seed", seed},
                                         {"generator_state", generator_state},
                                         {"rand", uniform},
                                         {"randn", normal},
                                         {"randint", integers},
                                         {"copy", copy},
                                         {"cast", cast},
                                         {"to", to_device},
                                         {"result_type", result_type},
                                         {"dtype_info", dtype_info},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
