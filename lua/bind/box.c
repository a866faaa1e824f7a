// The tensor userdata: its life, its fields, and its elements as Lua values.
#include <ctype.h>
#include <string.h>

#include "gpu/lease/residence.h"
#include "io/formats/onnx/collection.h"
#include "io/store/mapping.h"
#include "lua/bind/bind.h"
#include "tensor/core/datetime.h"
#include "tensor/core/text.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

// Its address is the metatable's key in the registry. It also stands in each box, which is a much
// quicker way to know one than a look at its metatable.
static char tag;

typedef struct {
    const char *tag;
    ts_tensor *tensor;
} box;

static box *test_box(lua_State *L, int index) {
    box *b = lua_touserdata(L, index);
    return b && lua_rawlen(L, index) == sizeof *b && b->tag == &tag ? b : NULL;
}

static box *live_box(lua_State *L, int index) {
    box *b = test_box(L, index);
    if (b && !b->tensor)
        tsl_error(L, "this tensor has been freed");
    return b;
}

ts_tensor *tsl_test_header(lua_State *L, int index) {
    const box *b = live_box(L, index);
    return b ? b->tensor : NULL;
}

// Placing one operand may displace those before it, so then all on the stack are placed again.
static void place(lua_State *L, box *b) {
    enum { MOST_ROUNDS = 3 };
    uint32_t before = ts_residence_stale_count();
    tsl_check(L, ts_collection_in(b->tensor) ? TS_OK : ts_residence_place(&b->tensor));
    for (int round = 0; round < MOST_ROUNDS && before != ts_residence_stale_count(); round++) {
        before = ts_residence_stale_count();
        for (int i = lua_gettop(L); i > 0; i--) {
            box *other = test_box(L, i);
            if (other && other->tensor && other->tensor->storage->link &&
                ts_tensor_device(other->tensor) != &ts_cpu)
                tsl_check(L, ts_residence_place(&other->tensor));
        }
    }
}

// Kept out of line, so that its callers stay short for the tensors that need none of it.
__attribute__((noinline)) static void make_ready(lua_State *L, box *b) {
    if (ts_context.card || b->tensor->storage->link)
        place(L, b);
    if (b->tensor->storage->read_only)
        tsl_check(L, ts_file_require_lately_unchanged(b->tensor->storage));
}

static inline ts_tensor *ready_tensor(lua_State *L, int index) {
    box *b = live_box(L, index);
    if (!b)
        return NULL;
    if (ts_context.card || b->tensor->storage->link || b->tensor->storage->read_only)
        make_ready(L, b);
    return b->tensor;
}

ts_tensor *tsl_test_lazy(lua_State *L, int index) {
    return ready_tensor(L, index);
}

ts_tensor *tsl_test_input(lua_State *L, int index) {
    ts_tensor *x = ready_tensor(L, index);
    if (x && x->deferred)
        tsl_check(L, ts_deferred_run(x));
    return x;
}

static void note_read(lua_State *L, const ts_tensor *x) {
    if (ts_is_tracing())
        tsl_check(L, ts_trace_read(x, tsl_called_name(L)));
}

ts_tensor *tsl_test_tensor(lua_State *L, int index) {
    ts_tensor *x = tsl_test_input(L, index);
    if (x)
        note_read(L, x);
    return x;
}

ts_tensor **tsl_push_slot(lua_State *L) {
    box *b = lua_newuserdatauv(L, sizeof *b, 0);
    *b = (box){&tag, NULL};
    lua_rawgetp(L, LUA_REGISTRYINDEX, &tag);
    lua_setmetatable(L, -2);
    return &b->tensor;
}

int tsl_fill(lua_State *L, ts_tensor *x) {
    return tsl_fill_slot(L, &((box *)lua_touserdata(L, -1))->tensor, x);
}

int tsl_fill_slot(lua_State *L, ts_tensor **slot, ts_tensor *x) {
    if (!x)
        tsl_raise(L);
    *slot = x;
    if (x->shape.rank > 0)
        x->weak = false;
    if (ts_context.card)
        tsl_check(L, ts_residence_adopt(x));
    return 1;
}

// The dtype in which elements are read for Lua.
static ts_dtype readable(ts_dtype dtype) {
    if (dtype != TS_UINT64 &&
        (ts_dtype_is_integer(dtype) || (dtype >= TS_INT4 && dtype <= TS_UINT2)))
        return TS_INT64;
    return ts_dtype_kind(dtype) == TS_KIND_FLOAT || ts_dtype_kind(dtype) == TS_KIND_NARROW
               ? TS_FLOAT64
               : dtype;
}

// Returns false for an element that no Lua value can hold.
static bool push_plain(lua_State *L, const ts_tensor *x, const void *element) {
    if (x->dtype == TS_BOOL)
        lua_pushboolean(L, *(const uint8_t *)element);
    else if (x->dtype == TS_FLOAT32 || x->dtype == TS_FLOAT64)
        lua_pushnumber(L,
                       x->dtype == TS_FLOAT32 ? *(const float *)element : *(const double *)element);
    else if (x->dtype == TS_INT64 || (x->dtype == TS_UINT64 && *(const int64_t *)element >= 0))
        lua_pushinteger(L, *(const int64_t *)element);
    else if (x->dtype == TS_DATETIME)
        lua_pushstring(L, ts_datetime_format(x->calendar, *(const int64_t *)element).text);
    else if (x->dtype == TS_STRING)
        lua_pushlstring(L, ts_text_bytes(*(ts_text *const *)element),
                        ts_text_length(*(ts_text *const *)element));
    else
        return false;
    return true;
}

static void push_nested(lua_State *L, const ts_tensor *x, int axis, int64_t offset) {
    if (axis == x->shape.rank) {
        const char *element = x->data + offset * ts_dtype_size(x->dtype);
        if (!push_plain(L, x, element))
            TSL_PUSH(L, ts_tensor_from(x->dtype, TS_SCALAR_SHAPE, element));
        return;
    }
    if (x->shape.dims[axis] > INT32_MAX)
        tsl_error(L, "shape %s is too large for a Lua table", ts_shape_format(&x->shape).text);
    lua_createtable(L, (int)x->shape.dims[axis], 0);
    for (int64_t i = 0; i < x->shape.dims[axis]; i++) {
        push_nested(L, x, axis + 1, offset + i * x->strides[axis]);
        lua_rawseti(L, -2, i + 1);
    }
}

void tsl_push_values(lua_State *L, const ts_tensor *x) {
    note_read(L, x);
    if (x->shape.rank == 0 && ts_tensor_device(x) == &ts_cpu && push_plain(L, x, x->data))
        return;
    luaL_checkstack(L, TS_MAX_RANK + 8, NULL);
    ts_tensor **host = tsl_push_slot(L);
    tsl_fill(L, ts_to_device(x, &ts_cpu));
    tsl_check(L, ts_tensor_replace(host, ts_cast(*host, readable(x->dtype))));
    push_nested(L, *host, 0, 0);
    ts_tensor_replace(host, NULL);
    lua_remove(L, -2);
}

void tsl_unwrap(lua_State *L, int index) {
    index = lua_absindex(L, index);
    const ts_tensor *x = tsl_test_header(L, index);
    if (x->shape.rank == 0 && ts_tensor_device(x) != &ts_meta && !tsl_is_followed(L, index)) {
        x = x->storage->link || x->deferred ? tsl_input(L, index) : x;
        tsl_push_values(L, x);
        // An element that no Lua value can hold stays where it is.
        if (test_box(L, -1) && ts_tensor_device(x) != &ts_cpu)
            lua_pop(L, 1);
        else
            lua_replace(L, index);
    }
}

static int release(lua_State *L) {
    box *b = test_box(L, 1);
    if (b)
        ts_tensor_replace(&b->tensor, NULL);
    return 0;
}

// The collector calls this only with a box, so the test of its size can be saved.
static int collect(lua_State *L) {
    box *b = lua_touserdata(L, 1);
    if (b && b->tag == &tag)
        ts_tensor_replace(&b->tensor, NULL);
    return 0;
}

static int to_table(lua_State *L) {
    tsl_push_values(L, tsl_tensor(L, 1));
    return 1;
}

static int is_tensor(lua_State *L) {
    lua_pushboolean(L, test_box(L, 1) != NULL);
    return 1;
}

static int is_freed(lua_State *L) {
    const box *b = test_box(L, 1);
    lua_pushboolean(L, b && !b->tensor);
    return 1;
}

static bool push_field(lua_State *L, const char *name) {
    const ts_tensor *x = tsl_test_header(L, 1);
    if (ts_is_tracing() &&
        (!strcmp(name, "shape") || !strcmp(name, "size") || !strcmp(name, "nbytes")))
        tsl_trace_size(L, 1);
    if (strcmp(name, "shape") == 0)
        tsl_push_shape(L, &x->shape);
    else if (strcmp(name, "dtype") == 0)
        lua_pushstring(L, ts_dtype_name(x->dtype));
    else if (strcmp(name, "ndim") == 0)
        lua_pushinteger(L, x->shape.rank);
    else if (strcmp(name, "size") == 0)
        lua_pushinteger(L, x->size);
    else if (strcmp(name, "device") == 0)
        lua_pushstring(L, ts_tensor_device(tsl_test_lazy(L, 1))->name);
    else if (strcmp(name, "nbytes") == 0)
        lua_pushinteger(L, (lua_Integer)ts_tensor_bytes(x));
    else if (strcmp(name, "calendar") == 0)
        lua_pushstring(L, x->dtype == TS_DATETIME ? ts_calendar_name(x->calendar) : NULL);
    else if (strcmp(name, "T") == 0)
        TSL_PUSH(L, ts_transpose(tsl_input(L, 1), NULL));
    else if (strcmp(name, "mT") == 0)
        TSL_PUSH(L, ts_move_axis(tsl_input(L, 1), -1, -2));
    else
        return false;
    return true;
}

static bool is_name(const char *key) {
    return (isalpha((unsigned char)*key) || *key == '_') && !strpbrk(key, ",: ") &&
           strcmp(key, "None") != 0 && strcmp(key, "newaxis") != 0;
}

// The upvalue is the table of methods, whose own __index finds or refuses a new name.
static int get(lua_State *L) {
    if (lua_type(L, 2) != LUA_TSTRING)
        return tsl_tensor_get(L);
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL) {
        tsl_note_receiver(lua_touserdata(L, 1));
        return 1;
    }
    lua_pop(L, 1);
    const char *key = lua_tostring(L, 2);
    if (!is_name(key))
        return tsl_tensor_get(L);
    if (strcmp(key, "free") == 0 || !push_field(L, key)) {
        lua_getfield(L, lua_upvalueindex(1), key);
        tsl_note_receiver(lua_touserdata(L, 1));
    }
    return 1;
}

static int length(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    if (x->shape.rank == 0)
        tsl_error(L, "a tensor of rank 0 has no length");
    tsl_trace_size(L, 1);
    lua_pushinteger(L, x->shape.dims[0]);
    return 1;
}

static int refuse_order(lua_State *L) {
    tsl_error(L, "Lua's < and > give one boolean, so they cannot compare tensors: use :less, "
                 ":less_equal, :greater or :greater_equal");
}

static void add_operators(lua_State *L) {
    static const char *const operators[][2] = {
        {"__add", "add"},        {"__sub", "subtract"},      {"__mul", "multiply"},
        {"__div", "divide"},     {"__idiv", "floor_divide"}, {"__mod", "remainder"},
        {"__pow", "power"},      {"__unm", "negative"},      {"__band", "bitwise_and"},
        {"__bor", "bitwise_or"}, {"__bxor", "bitwise_xor"},  {"__bnot", "invert"},
        {"__shl", "left_shift"}, {"__shr", "right_shift"}};
    for (int i = 0; i < TS_COUNT(operators); i++) {
        tsl_push_operator(L, operators[i][1]);
        lua_setfield(L, -2, operators[i][0]);
    }
}

void tsl_open_box(lua_State *L) {
    static const luaL_Reg functions[] = {{"free", release},
                                         {"totable", to_table},
                                         {"is_tensor", is_tensor},
                                         {"is_freed", is_freed},
                                         {NULL, NULL}};
    static const luaL_Reg events[] = {{"__gc", collect},
                                      {"__close", release},
                                      {"__len", length},
                                      {"__newindex", tsl_tensor_set},
                                      {"__lt", refuse_order},
                                      {"__le", refuse_order},
                                      {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    lua_createtable(L, 0, 32);
    luaL_setfuncs(L, events, 0);
    add_operators(L);
    lua_pushliteral(L, "tensor");
    lua_setfield(L, -2, "__name");
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, -4, "tensor_methods");
    lua_pushcclosure(L, get, 1);
    lua_setfield(L, -2, "__index");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &tag);
    lua_setfield(L, -2, "tensor_metatable");
}
