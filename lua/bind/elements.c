// Stored elements, and the arithmetic of the CF conventions.
#include "io/array/elements.h"

#include "io/cf/cf.h"
#include "lua/bind/io.h"
#include "tensor/core/layout.h"

static const ts_tensor *dense_of(lua_State *L, int index, ts_dtype dtype) {
    const ts_tensor *x = tsl_dense(L, index);
    luaL_argexpected(L, x->dtype == dtype, index, ts_dtype_name(dtype));
    return x;
}

// from_string(string): its bytes as uint8
static int from_string(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    return TSL_GIVE(L, ts_tensor_from(TS_UINT8, TS_SHAPE((int64_t)size), bytes));
}

// to_string(tensor): its bytes
static int to_string(lua_State *L) {
    const ts_tensor *x = tsl_dense(L, 1);
    luaL_argcheck(L, x->dtype != TS_STRING, 1, "strings have no plain bytes");
    lua_pushlstring(L, x->data, ts_tensor_bytes(x));
    return 1;
}

// is_dense(x): whether it is row-major and on the host
static int is_dense(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    lua_pushboolean(L, ts_tensor_device(x) == &ts_cpu && ts_layout_is_contiguous(x));
    return 1;
}

// is_alone(x): whether it is row-major, and nothing else can see its memory
static int is_alone(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    lua_pushboolean(L, x->references == 1 && x->storage->references == 1 &&
                           !x->storage->read_only && ts_layout_is_contiguous(x));
    return 1;
}

// uninitialized(shape, dtype): a host tensor, all of which the caller will set
static int uninitialized(lua_State *L) {
    ts_shape shape = tsl_integers(L, 1, "the shape");
    ts_dtype dtype = tsl_dtype(L, 2, TS_FLOAT32);
    return TSL_PUSH(L, ts_tensor_new(&ts_cpu, dtype, &shape));
}

// swap_words(uint8, word): in place, if it is contiguous
static int swap_words(lua_State *L) {
    const ts_tensor *x = dense_of(L, 1, TS_UINT8);
    luaL_argcheck(L, luaL_checkinteger(L, 2) > 0 && !x->storage->read_only, 1, "cannot be swapped");
    ts_swap_words(x->data, (size_t)x->size, (size_t)lua_tointeger(L, 2));
    lua_settop(L, 1);
    return 1;
}

// strings_from_padded(uint8, wide)
static int strings_from_padded(lua_State *L) {
    const ts_tensor *x = dense_of(L, 1, TS_UINT8);
    bool wide = lua_toboolean(L, 2);
    luaL_argcheck(L, x->shape.rank > 0, 1, "needs an axis of bytes");
    return TSL_GIVE(L, ts_strings_from_padded(x, wide));
}

// strings_padded(strings, wide, width or nil)
static int strings_padded(lua_State *L) {
    const ts_tensor *x = dense_of(L, 1, TS_STRING);
    bool wide = lua_toboolean(L, 2);
    int64_t width = luaL_optinteger(L, 3, 0);
    return TSL_GIVE(L, ts_strings_padded(x, wide, width));
}

static int strings_from_counted(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    return TSL_GIVE(L, ts_strings_from_counted(bytes, size));
}

static int strings_counted(lua_State *L) {
    const ts_tensor *x = dense_of(L, 1, TS_STRING);
    return TSL_GIVE(L, ts_strings_counted(x));
}

static const ts_tensor *to_write(lua_State *L, int index) {
    const ts_tensor *x = tsl_tensor(L, index);
    luaL_argcheck(L, tsl_dense(L, index) == x && !x->storage->read_only, index,
                  "must be contiguous and on the host");
    return x;
}

// fills, limits or nil, scale or nil, offset
static ts_packing read_packing(lua_State *L, int first) {
    return (ts_packing){.fills = tsl_dense(L, first),
                        .limits = lua_isnoneornil(L, first + 1) ? NULL : tsl_dense(L, first + 1),
                        .scales = !lua_isnoneornil(L, first + 2),
                        .scale = lua_tonumber(L, first + 2),
                        .offset = lua_tonumber(L, first + 3)};
}

// unpack(stored, out, packing...): whether a cell was invalid
static int unpack(lua_State *L) {
    bool found_invalid = false;
    ts_packing packing = read_packing(L, 3);
    tsl_check(L, ts_unpack(tsl_dense(L, 1), packing, to_write(L, 2), &found_invalid));
    lua_pushboolean(L, found_invalid);
    return 1;
}

// mark_missing(stored, mark, packing...): the same
static int mark_missing(lua_State *L) {
    bool found_invalid = false;
    ts_packing packing = read_packing(L, 3);
    tsl_check(L, ts_mark_missing(to_write(L, 1), packing, tsl_dense(L, 2), &found_invalid));
    lua_pushboolean(L, found_invalid);
    return 1;
}

// time_unit(text, calendar): {calendar, origin, length, parts}, or nil and the reason
static int time_unit(lua_State *L) {
    ts_time_unit unit = {0};
    if (ts_calendar_parse(luaL_checkstring(L, 2), &unit.calendar) ||
        ts_time_unit_parse(luaL_checkstring(L, 1), &unit)) {
        lua_pushnil(L);
        lua_pushstring(L, ts_error_message());
        return 2;
    }
    lua_createtable(L, 0, 4);
    tsl_set_text(L, "calendar", ts_calendar_name(unit.calendar));
    tsl_set_integer(L, "origin", unit.origin);
    tsl_set_integer(L, "length", unit.length);
    tsl_set_integer(L, "parts", unit.parts);
    return 1;
}

static ts_time_unit read_unit(lua_State *L, int index) {
    ts_time_unit unit = {
        0, tsl_field_integer(L, index, "origin"), tsl_field_integer(L, index, "length"),
        tsl_field_integer(L, index, "parts"), tsl_field_integer(L, index, "months")};
    lua_getfield(L, index, "calendar");
    tsl_check(L, ts_calendar_parse(luaL_checkstring(L, -1), &unit.calendar));
    luaL_argcheck(L, unit.length > 0 && unit.parts > 0 && unit.months >= 0, index, "not a unit");
    return unit;
}

// times_from_counts(int64 or float64, unit)
static int times_from_counts(lua_State *L) {
    const ts_tensor *counts =
        dense_of(L, 1, tsl_tensor(L, 1)->dtype == TS_INT64 ? TS_INT64 : TS_FLOAT64);
    ts_time_unit unit = read_unit(L, 2);
    return TSL_GIVE(L, ts_times_from_counts(counts, unit));
}

// counts_from_times(times, unit, whole)
static int counts_from_times(lua_State *L) {
    const ts_tensor *times = dense_of(L, 1, TS_DATETIME);
    ts_dtype dtype = lua_toboolean(L, 3) ? TS_INT64 : TS_FLOAT64;
    ts_time_unit unit = read_unit(L, 2);
    return TSL_GIVE(L, ts_counts_from_times(times, unit, dtype));
}

void tsl_open_elements(lua_State *L) {
    static const luaL_Reg functions[] = {{"from_string", from_string},
                                         {"to_string", to_string},
                                         {"is_dense", is_dense},
                                         {"is_alone", is_alone},
                                         {"uninitialized", uninitialized},
                                         {"swap_words", swap_words},
                                         {"strings_from_padded", strings_from_padded},
                                         {"strings_padded", strings_padded},
                                         {"strings_from_counted", strings_from_counted},
                                         {"strings_counted", strings_counted},
                                         {"unpack", unpack},
                                         {"mark_missing", mark_missing},
                                         {"time_unit", time_unit},
                                         {"times_from_counts", times_from_counts},
                                         {"counts_from_times", counts_from_times},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
