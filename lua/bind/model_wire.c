// A model's file as Protocol Buffers fields, for the writer. Long payloads are views of the file.
#include "base/heap.h"
#include "lua/bind/model.h"
#include "tensor/core/layout.h"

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
        field.type == TS_WIRE_BYTES ? push_bytes(L, storage, field.bytes)
                                    : lua_pushinteger(L, (lua_Integer)field.value);
        for (int i = 3; i > 0; i--)
            lua_rawseti(L, -1 - i, i);
        lua_rawseti(L, -2, count);
    }
    if (message.missing)
        tsl_error(L, "the model's file is damaged");
    return 1;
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
                                         {"model_bytes", model_bytes},
                                         {"model_external", model_external},
                                         {"onnx_dtype", onnx_dtype},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
