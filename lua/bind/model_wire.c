// A model's file as Protocol Buffers fields, for the writer. Long payloads are views of the file.
#include <string.h>

#include "base/heap.h"
#include "lua/bind/model.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/foreign.h"
#include "tensor/ops/transfer.h"

enum { LONGEST_STRING = 256 };

// `storage` holds the bytes, unless it is NULL.
static void push_bytes(lua_State *L, ts_storage *storage, ts_wire bytes) {
    if (!storage || ts_wire_size(bytes) <= LONGEST_STRING)
        lua_pushlstring(L, (const char *)bytes.at, ts_wire_size(bytes));
    else
        TSL_PUSH(L, ts_tensor_over(storage, (size_t)((const char *)bytes.at - storage->base),
                                   TS_UINT8, TS_SHAPE((int64_t)ts_wire_size(bytes))));
}

static ts_wire bytes_at(lua_State *L, int index, ts_storage **storage) {
    const ts_tensor *x = tsl_test_tensor(L, index);
    luaL_argcheck(L, !x || (ts_tensor_device(x) == &ts_cpu && ts_layout_is_contiguous(x)), index,
                  "not dense bytes");
    size_t size = x ? ts_tensor_bytes(x) : 0;
    const uint8_t *start = (const uint8_t *)(x ? x->data : luaL_checklstring(L, index, &size));
    *storage = x ? x->storage : NULL;
    return (ts_wire){start, start + size};
}

// wire_fields(bytes): a list of {number, wire type, integer or bytes}
static int wire_fields(lua_State *L) {
    ts_storage *storage;
    ts_wire message = bytes_at(L, 1, &storage);
    lua_newtable(L);
    ts_field field;
    for (lua_Integer count = 1; ts_wire_next(&message, &field); count++) {
        lua_createtable(L, 3, 0);
        lua_pushinteger(L, field.number);
        lua_pushinteger(L, field.type);
        if (field.type == TS_WIRE_BYTES)
            push_bytes(L, storage, field.bytes);
        else
            lua_pushinteger(L, (lua_Integer)field.value);
        for (int i = 3; i > 0; i--)
            lua_rawseti(L, -1 - i, i);
        lua_rawseti(L, -2, count);
    }
    if (message.missing)
        tsl_error(L, "the model's file is damaged");
    return 1;
}

// Writing goes backwards, from the last field to the first, so that the length of a payload is
// known when its header is due. A first pass only counts.
typedef struct {
    lua_State *L;
    char *next;        // what has been written starts here; NULL on the first pass
    char *end;         // of the text since the last tensor
    size_t text_bytes; // all but those of tensors
    int parts;         // the index of their list
    lua_Integer part;  // the number of parts, and on the second pass of those still to come
} writer;

static size_t put_bytes(writer *w, const void *bytes, size_t size) {
    w->text_bytes += size;
    if (w->next) {
        w->next -= size;
        memcpy(w->next, bytes, size);
    }
    return size;
}

static size_t put_varint(writer *w, uint64_t value) {
    uint8_t bytes[10];
    size_t size = 0;
    for (; value >> 7; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    return put_bytes(w, bytes, size);
}

static void end_text(writer *w) {
    lua_pushlstring(w->L, w->next, (size_t)(w->end - w->next));
    lua_rawseti(w->L, w->parts, w->part--);
    w->end = w->next;
}

static size_t put_message(writer *w);

// That which is on top of the stack. A large tensor is a part of its own.
static size_t put_payload(writer *w) {
    lua_State *L = w->L;
    if (lua_istable(L, -1))
        return put_message(w);
    ts_storage *storage;
    ts_wire bytes = bytes_at(L, lua_gettop(L), &storage);
    if (!storage || ts_wire_size(bytes) <= LONGEST_STRING)
        return put_bytes(w, bytes.at, ts_wire_size(bytes));
    if (w->next) {
        end_text(w);
        lua_pushvalue(L, -1);
        lua_rawseti(L, w->parts, w->part--);
    } else {
        w->part += 2;
    }
    return ts_wire_size(bytes);
}

static size_t put_message(writer *w) {
    lua_State *L = w->L;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    size_t total = 0;
    for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--) {
        lua_rawgeti(L, -1, i);
        for (int k = 1; k <= 3; k++)
            lua_rawgeti(L, -k, k);
        uint64_t number = (uint64_t)lua_tointeger(L, -3), type = (uint64_t)lua_tointeger(L, -2);
        uint64_t value = type == TS_WIRE_BYTES ? put_payload(w) : (uint64_t)lua_tointeger(L, -1);
        if (type == TS_WIRE_BYTES)
            total += value;
        if (type == TS_WIRE_FIXED32 || type == TS_WIRE_FIXED64)
            total += put_bytes(w, &value, type == TS_WIRE_FIXED32 ? 4 : 8);
        else
            total += put_varint(w, value);
        total += put_varint(w, number << 3 | type);
        lua_pop(L, 4);
    }
    return total;
}

// wire_parts(fields): the reverse of wire_fields, as a list of strings and tensors; and its size.
// A payload may be a list of fields too.
static int wire_parts(lua_State *L) {
    enum { FIELDS = 1, PARTS };
    luaL_checktype(L, FIELDS, LUA_TTABLE);
    lua_settop(L, FIELDS);
    writer w = {L, .parts = PARTS, .part = 1};
    size_t size = put_message(&w);
    lua_createtable(L, (int)w.part, 0);
    w.next = (char *)lua_newuserdatauv(L, w.text_bytes, 0) + w.text_bytes;
    w.end = w.next;
    lua_pushvalue(L, FIELDS);
    put_message(&w);
    end_text(&w);
    lua_settop(L, PARTS);
    lua_pushinteger(L, (lua_Integer)size);
    return 2;
}

// is_frozen(x): whether its elements can never change
static int is_frozen(lua_State *L) {
    const ts_tensor *x = tsl_test_header(L, 1);
    lua_pushboolean(L, x && x->storage->read_only && !ts_storage_is_foreign(x->storage) &&
                           ts_tensor_device(x) == &ts_cpu);
    return 1;
}

// freeze(x): it, or a copy if it must be, as a contiguous host tensor that can never change
static int freeze(lua_State *L) {
    const ts_tensor *x = tsl_input(L, 1);
    ts_tensor **slot = tsl_push_slot(L);
    tsl_fill(L, ts_to_device(x, &ts_cpu));
    bool is_foreign = ts_storage_is_foreign((*slot)->storage);
    tsl_check(L, ts_tensor_replace(slot, is_foreign ? ts_copy(*slot) : ts_contiguous(*slot)));
    (*slot)->storage->read_only = true;
    return 1;
}

// offset_in_storage(bytes)
static int offset_in_storage(lua_State *L) {
    const ts_tensor *x = tsl_tensor(L, 1);
    lua_pushinteger(L, x->data - x->storage->base);
    return 1;
}

// model_attach(model, location, a tensor): gives the model that tensor's storage
static int model_attach(lua_State *L) {
    ts_onnx_model *file = tsl_model(L)->file;
    const char *location = tsl_name(L, 2, "a location");
    tsl_check(L, ts_onnx_attach(file, location, tsl_tensor(L, 3)->storage));
    return 0;
}

// dtype_of_onnx(number): its name, or nothing
static int dtype_of_onnx(lua_State *L) {
    for (int dtype = 0; dtype < TS_DTYPE_COUNT; dtype++) {
        int number = ts_onnx_dtype_number((ts_dtype)dtype);
        if (number != 0 && number == luaL_checkinteger(L, 1)) {
            lua_pushstring(L, ts_dtype_name((ts_dtype)dtype));
            return 1;
        }
    }
    return 0;
}

// model_bytes(model): its file
static int model_bytes(lua_State *L) {
    const ts_onnx_model *file = tsl_model(L)->file;
    push_bytes(L, file->file, ts_onnx_contents(file));
    return 1;
}

static void free_arena(void *arena) {
    ts_arena_free(arena);
    free(arena);
}

// model_external(model, a TensorProto): its bytes, from the file that it names
static int model_external(lua_State *L) {
    static const tsl_handle_kind arena_kind = {"arena", free_arena};
    ts_onnx_model *model = tsl_model(L)->file;
    ts_storage *file;
    ts_wire message = bytes_at(L, 2, &file), bytes;
    ts_onnx_tensor tensor = {0};
    void **arena = tsl_push_handle(L, &arena_kind);
    if (!(*arena = ts_heap_zeros(1, sizeof(ts_arena))) ||
        ts_onnx_parse_tensor(*arena, message, &tensor))
        tsl_raise(L);
    if (!(file = ts_onnx_external_data(model, &tensor, ts_onnx_stored_bytes(&tensor), &bytes)))
        tsl_error(L, "weight '%s': %s", tensor.name, ts_error_message());
    push_bytes(L, file, bytes);
    return 1;
}

// onnx_dtype(name): its number or 0, and the bits that an element is stored in
static int onnx_dtype(lua_State *L) {
    ts_dtype dtype = tsl_dtype(L, 1, TS_FLOAT32);
    lua_pushinteger(L, ts_onnx_dtype_number(dtype));
    lua_pushinteger(
        L, (lua_Integer)ts_onnx_stored_bytes(&(ts_onnx_tensor){.dtype = dtype, .shape = {1, {8}}}));
    return 2;
}

void tsl_open_model_wire(lua_State *L) {
    static const luaL_Reg functions[] = {{"wire_fields", wire_fields},
                                         {"wire_parts", wire_parts},
                                         {"is_frozen", is_frozen},
                                         {"freeze", freeze},
                                         {"offset_in_storage", offset_in_storage},
                                         {"model_attach", model_attach},
                                         {"dtype_of_onnx", dtype_of_onnx},
                                         {"model_bytes", model_bytes},
                                         {"model_external", model_external},
                                         {"onnx_dtype", onnx_dtype},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
