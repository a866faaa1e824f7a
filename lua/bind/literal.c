// Lua values as tensors: numbers, booleans, strings, and nested tables of those or of tensors.
#include <stdio.h>
#include <string.h>

#include "lua/bind/bind.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"

typedef struct {
    lua_State *L;
    ts_shape shape;
    ts_shape place; // of the value being looked at
    bool seen[LUA_NUMTYPES], floats;
    ts_dtype among_tensors; // the promoted dtype of the tensors inside
    ts_dtype dtype;
    ts_tensor *staged; // takes the elements on the second pass; NULL on the first
    int64_t next;
} literal;

// "[1][0]", counted from 0 as the tensor will be.
static const char *place_text(const literal *l) {
    luaL_Buffer text;
    luaL_buffinit(l->L, &text);
    luaL_addstring(&text, l->place.rank ? "" : "the table");
    for (int i = 0; i < l->place.rank; i++) {
        lua_pushfstring(l->L, "[%I]", (lua_Integer)l->place.dims[i]);
        luaL_addvalue(&text);
    }
    luaL_pushresult(&text);
    return lua_tostring(l->L, -1);
}

// Whether the value on top is a list. A tuple there is replaced by its list.
static bool open_list(lua_State *L) {
    if (!lua_istable(L, -1))
        return false;
    if (tsl_push_tuple_items(L, -1))
        lua_remove(L, -2);
    if (lua_rawlen(L, -1) > 0)
        return true;
    lua_pushnil(L);
    bool has_keys = lua_next(L, -2);
    lua_pop(L, 2 * has_keys);
    return !has_keys;
}

// The shape is that of the first element at each depth.
static void measure(literal *l, int index) {
    lua_State *L = l->L;
    lua_pushvalue(L, index);
    for (bool more = true; more && open_list(L); lua_remove(L, -2)) {
        tsl_check(L, ts_shape_append(&l->shape, (int64_t)lua_rawlen(L, -1)));
        more = lua_rawgeti(L, -1, 1) != LUA_TNIL;
    }
    const ts_tensor *x = tsl_test_header(L, -1);
    if (x)
        tsl_check(L, ts_shape_extend(&l->shape, &x->shape, 0, x->shape.rank));
    lua_pop(L, 1);
}

static void visit_tensor(literal *l, const ts_tensor *x) {
    ts_shape rest = {0};
    ts_shape_extend(&rest, &l->shape, l->place.rank, l->shape.rank);
    if (!ts_shape_equal(&rest, &x->shape))
        tsl_error(l->L, "the table is ragged: row %s has shape %s, and the first has %s",
                  place_text(l), ts_shape_format(&x->shape).text, ts_shape_format(&rest).text);
    ts_dtype met = l->seen[LUA_TUSERDATA] ? ts_dtype_promote(l->among_tensors, x->dtype) : x->dtype;
    if (met == TS_NO_DTYPE)
        tsl_error(l->L, "the table mixes %s and %s", ts_dtype_name(l->among_tensors),
                  ts_dtype_name(x->dtype));
    l->among_tensors = met;
    l->seen[LUA_TUSERDATA] = true;
}

// The slow and general way, for tables that hold tensors.
static void assign_part(literal *l) {
    const ts_tensor *x = tsl_input(l->L, -1);
    const ts_tensor *staged = l->staged;
    ts_tensor *part = ts_tensor_view(staged, l->next, &x->shape, staged->strides + l->place.rank);
    ts_tensor *on_host = ts_is_on_host(x) ? ts_tensor_retain(x) : ts_to_device(x, &ts_cpu);
    ts_status status = x->weak ? ts_assign(part, x) : ts_copy_into(part, on_host);
    ts_tensor_release(on_host);
    ts_tensor_release(part);
    tsl_check(l->L, status);
    l->next += x->size;
}

static int64_t integer_element(const literal *l) {
    lua_State *L = l->L;
    int is_integer;
    int64_t integer = lua_tointegerx(L, -1, &is_integer);
    double number = lua_tonumber(L, -1);
    if (lua_isboolean(L, -1))
        return lua_toboolean(L, -1);
    if (!is_integer && l->dtype == TS_UINT64 && number >= 0x1p63 && number < 0x1p64)
        return (int64_t)(uint64_t)number;
    if (!is_integer && number > -0x1p63 && number < 0x1p63) {
        integer = (int64_t)number;
        is_integer = true;
    }
    if (!is_integer || !ts_dtype_holds(l->dtype, integer))
        tsl_error(L, "%s is out of range for %s", luaL_tolstring(L, -1, NULL),
                  ts_dtype_name(l->dtype));
    return integer;
}

static void store_element(literal *l) {
    lua_State *L = l->L;
    void *data = l->staged->data;
    size_t length;
    if (l->staged->dtype == TS_STRING) {
        const char *text = lua_tolstring(L, -1, &length);
        tsl_check(L, ts_text_set(l->staged, l->next, text, length));
    } else if (l->staged->dtype == TS_FLOAT64) {
        ((double *)data)[l->next] =
            lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
    } else {
        ((int64_t *)data)[l->next] = integer_element(l);
    }
    l->next++;
}

static void visit_element(literal *l) {
    int type = lua_type(l->L, -1);
    bool plain = type == LUA_TNUMBER || type == LUA_TBOOLEAN || type == LUA_TSTRING;
    if (!plain || l->place.rank < l->shape.rank) {
        const char *found = tsl_type_phrase(l->L, -1);
        if (plain || (type == LUA_TTABLE && l->place.rank))
            tsl_error(l->L, "the table is ragged: row %s is %s, unlike the first", place_text(l),
                      found);
        if (l->place.rank)
            tsl_error(l->L, "element %s is %s, not a number, boolean or string", place_text(l),
                      found);
        tsl_error(l->L, "expected a tensor, a number or a list, not %s", found);
    }
    l->seen[type] = true;
    l->floats |= type == LUA_TNUMBER && !lua_isinteger(l->L, -1);
}

// Looks at the value on top of the stack, and pops it.
static void visit(literal *l) {
    lua_State *L = l->L;
    int depth = l->place.rank;
    if (depth < l->shape.rank && open_list(L)) {
        int64_t length = (int64_t)lua_rawlen(L, -1);
        if (length != l->shape.dims[depth])
            tsl_error(
                L, "the table is ragged: row %s has length %" PRId64 ", and the first has %" PRId64,
                place_text(l), length, l->shape.dims[depth]);
        l->place.rank++;
        for (int64_t i = 0; i < length; i++) {
            l->place.dims[depth] = i;
            lua_rawgeti(L, -1, i + 1);
            visit(l);
        }
        l->place.rank--;
    } else if (l->staged) {
        (l->seen[LUA_TUSERDATA] ? assign_part : store_element)(l);
    } else if (tsl_test_header(L, -1)) {
        visit_tensor(l, tsl_test_header(L, -1));
    } else {
        visit_element(l);
    }
    lua_pop(L, 1);
}

static ts_dtype inferred_dtype(const literal *l, ts_dtype floats) {
    bool numbers = l->seen[LUA_TNUMBER];
    if (l->seen[LUA_TUSERDATA] && (!l->floats || ts_dtype_is_inexact(l->among_tensors)))
        return numbers && l->among_tensors == TS_BOOL ? TS_INT64 : l->among_tensors;
    if (l->seen[LUA_TUSERDATA])
        return TS_FLOAT64;
    if (l->seen[LUA_TSTRING])
        return TS_STRING;
    if (numbers && !l->floats)
        return TS_INT64;
    return l->seen[LUA_TBOOLEAN] && !numbers ? TS_BOOL : floats;
}

static ts_dtype staging_dtype(const literal *l) {
    if (l->seen[LUA_TUSERDATA] || l->seen[LUA_TSTRING])
        return l->seen[LUA_TUSERDATA] ? l->dtype : TS_STRING;
    if (l->dtype == TS_UINT64)
        return TS_UINT64;
    return ts_dtype_is_integer(l->dtype) || !l->floats ? TS_INT64 : TS_FLOAT64;
}

static ts_tensor *push_converted(lua_State *L, const ts_tensor *x, ts_dtype dtype, int calendar) {
    ts_tensor **result = tsl_push_slot(L);
    tsl_fill_slot(L, result, ts_convert(x, dtype, calendar));
    return *result;
}

static ts_tensor *push_table(lua_State *L, int index, ts_dtype dtype, ts_dtype floats,
                             int calendar) {
    luaL_checkstack(L, TS_MAX_RANK + LUA_MINSTACK, NULL);
    if (lua_istable(L, index))
        tsl_refuse_names(L, index);
    literal l = {L};
    measure(&l, index);
    lua_pushvalue(L, index);
    visit(&l);
    if (l.seen[LUA_TSTRING] && (l.seen[LUA_TNUMBER] || l.seen[LUA_TBOOLEAN]))
        tsl_error(L, "the table mixes strings with numbers or booleans");
    l.dtype = dtype == TS_NO_DTYPE ? inferred_dtype(&l, floats) : dtype;
    ts_tensor **staged = tsl_push_slot(L);
    tsl_fill(L, ts_tensor_new(&ts_cpu, staging_dtype(&l), &l.shape));
    l.staged = *staged;
    l.staged->calendar = (uint8_t)calendar;
    lua_pushvalue(L, index);
    visit(&l);
    if (l.staged->dtype == l.dtype)
        return l.staged;
    ts_tensor *result = push_converted(L, l.staged, l.dtype, calendar);
    ts_tensor_replace(staged, NULL);
    lua_remove(L, -2);
    return result;
}

// An object such as a variable of a dataset reads itself through __tensor.
static void realize(lua_State *L, int index) {
    if (lua_istable(L, index) && luaL_callmeta(L, index, "__tensor"))
        lua_replace(L, index);
}

ts_tensor *tsl_push_literal(lua_State *L, int index, ts_dtype dtype, int calendar) {
    index = lua_absindex(L, index);
    realize(L, index);
    const ts_tensor *x = tsl_test_input(L, index);
    if (x)
        return push_converted(L, x, dtype == TS_NO_DTYPE ? x->dtype : dtype, calendar);
    return push_table(L, index, dtype, TS_FLOAT32, calendar);
}

ts_tensor *tsl_operand(lua_State *L, int index, ts_dtype floats) {
    ts_tensor *x = tsl_test_input(L, index);
    if (x)
        return x;
    index = lua_absindex(L, index);
    realize(L, index);
    if (lua_type(L, index) == LUA_TNUMBER)
        TSL_PUSH(L, lua_isinteger(L, index) ? ts_weak_integer(lua_tointeger(L, index))
                                            : ts_weak_float(lua_tonumber(L, index)));
    else if (tsl_test_header(L, index))
        lua_pushvalue(L, index);
    else if (lua_isnone(L, index))
        tsl_error(L, "expected a tensor, a number or a list, not nil");
    else
        push_table(L, index, TS_NO_DTYPE, floats, 0)->weak = lua_isboolean(L, index);
    lua_replace(L, index);
    return tsl_test_input(L, index);
}

ts_dtype tsl_float_dtype(lua_State *L, int first, int last) {
    for (int index = first; index <= last; index++) {
        const ts_tensor *x = tsl_test_header(L, index);
        if (x && !x->weak && ts_dtype_promote(x->dtype, TS_FLOAT32) != TS_NO_DTYPE &&
            ts_dtype_real(ts_dtype_promote(x->dtype, TS_FLOAT32)) == TS_FLOAT64)
            return TS_FLOAT64;
    }
    return TS_FLOAT32;
}

ts_tensor *tsl_move(lua_State *L, int index, ts_device *device) {
    index = lua_absindex(L, index);
    const ts_tensor *x = tsl_test_input(L, index);
    if (!x->weak && ts_tensor_device(x) != device) {
        TSL_PUSH(L, ts_to_device(x, device));
        lua_replace(L, index);
    }
    return tsl_test_input(L, index);
}

// A host tensor that was made inside a GPU function goes to the card when it meets one from there.
static void meet_on_card(lua_State *L, int first, int last) {
    bool on_card = false;
    for (int i = first; i <= last; i++)
        on_card |= tsl_test_lazy(L, i) && ts_tensor_device(tsl_test_lazy(L, i)) == ts_context.card;
    for (int i = first; on_card && i <= last; i++)
        if (tsl_test_header(L, i) && ts_tensor_device(tsl_test_header(L, i)) == &ts_cpu)
            tsl_test_header(L, i)->storage->epoch = 0;
}

void tsl_meet(lua_State *L, int first, int last, uint32_t made) {
    ts_device *device = tsl_usual_device();
    if (ts_context.card)
        meet_on_card(L, first, last);
    for (int i = last; made && i >= first; i--) {
        const ts_tensor *x = made >> (i - first) & 1 ? NULL : tsl_test_lazy(L, i);
        device = x && !x->weak ? ts_tensor_device(x) : device;
    }
    for (int i = first; device != &ts_cpu && i <= last; i++)
        if (made >> (i - first) & 1)
            tsl_move(L, i, device);
}
