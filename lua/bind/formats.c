// Formats that are read whole: delimited text, pictures, sound, and TensorProto.
#include <errno.h>
#include <iconv.h>
#include <string.h>

#include "io/csv.h"
#include "io/file.h"
#include "io/media.h"
#include "io/onnx/proto.h"
#include "lua/bind/io.h"
#include "tensor/fault.h"
#include "tensor/heap.h"

// csv_read(text, delimiter, rows to pass over, most rows): the cells, and the lines and widths of
// their rows
static int csv_read(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    ts_csv csv = {text, text + size, *luaL_checkstring(L, 2), 1};
    int64_t passed = luaL_checkinteger(L, 3), most = luaL_optinteger(L, 4, INT64_MAX);
    ts_tensor **slots[] = {tsl_push_slot(L), tsl_push_slot(L), tsl_push_slot(L)};
    ts_csv_rows rows = {0};
    bool failed = ts_csv_read(&csv, passed, &rows) || ts_csv_read(&csv, most, &rows);
    *slots[0] = rows.cells, *slots[1] = rows.lines, *slots[2] = rows.widths;
    tsl_require(L, !failed);
    return 3;
}

// csv_numbers(strings, decimal mark): the values, and a table of what ts_csv_numbers counts
static int csv_numbers(lua_State *L) {
    const ts_tensor *column = tsl_dense(L, 1);
    char mark = *luaL_checkstring(L, 2);
    luaL_argexpected(L, column->dtype == TS_STRING, 1, "strings");
    ts_csv_numbers parsed = {0};
    TSL_GIVE(L, ts_csv_parse_numbers(column, mark, &parsed) ? NULL : parsed.values);
    lua_createtable(L, 0, 6);
    tsl_set_integer(L, "numbers", parsed.numbers);
    tsl_set_integer(L, "others", parsed.others);
    tsl_set_integer(L, "first_other", parsed.first_other);
    tsl_set_integer(L, "marked", parsed.marked);
    tsl_set_integer(L, "thousands", parsed.thousands);
    tsl_set_integer(L, "grouped", parsed.grouped);
    return 2;
}

// recode(text, its encoding): as UTF-8
static int recode(lua_State *L) {
    size_t left;
    char *from = (char *)luaL_checklstring(L, 1, &left);
    const char *encoding = tsl_name(L, 2, "the encoding");
    ts_bytes *made = tsl_push_bytes(L, 1);
    size_t room = 4 * left + 4;
    char *to = made->data = ts_heap_alloc(room, 1);
    tsl_require(L, to);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        ts_error_set("the encoding '%s' is unknown", encoding), tsl_raise_reason(L);
    bool failed = iconv(converter, &from, &left, &to, &room) == (size_t)-1;
    iconv_close(converter);
    if (failed)
        ts_error_set("the text is not %s", encoding), tsl_raise_reason(L);
    made->size = (size_t)(to - made->data);
    tsl_push_and_free(L, made);
    return 1;
}

static FILE *open_stream(lua_State *L, int index) {
    const luaL_Stream *stream = luaL_checkudata(L, index, LUA_FILEHANDLE);
    luaL_argcheck(L, stream->closef, index, "the file is closed");
    return stream->f;
}

// write_tensor(file, x): its bytes
static int write_tensor(lua_State *L) {
    const ts_tensor *x = tsl_dense(L, 2);
    luaL_argcheck(L, x->dtype != TS_STRING, 2, "strings have no plain bytes");
    if (ts_fault() ? (errno = ENOSPC)
                   : x->size && fwrite(x->data, ts_tensor_bytes(x), 1, open_stream(L, 1)) != 1)
        ts_file_fail_system(), tsl_raise_reason(L);
    return 0;
}

static int image_decode(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    return TSL_GIVE(L, ts_images_load() ? ts_images_load()->decode(bytes, size) : NULL);
}

// png_write(file, picture)
static int png_write(lua_State *L) {
    tsl_require(L, ts_images_load() &&
                       ts_images_load()->write_png(open_stream(L, 1), tsl_dense(L, 2)) == TS_OK);
    return 0;
}

static const ts_sounds *sounds(lua_State *L) {
    static ts_module module = {.name = "sound", .package = "libsndfile1-dev"};
    tsl_require(L, ts_module_load(&module));
    return ts_module_load(&module);
}

// sound_read(blob): the samples and their rate
static int sound_read(lua_State *L) {
    ts_blob *blob = tsl_blob(L, 1);
    const ts_sounds *module = sounds(L);
    int rate = 0;
    TSL_GIVE(L, module->read(blob, &rate));
    lua_pushinteger(L, rate);
    return 2;
}

// sound_write(path, samples, rate, as FLAC)
static int sound_write(lua_State *L) {
    tsl_require(L, sounds(L)->write(tsl_name(L, 1, "the path"), tsl_dense(L, 2),
                                    (int)luaL_checkinteger(L, 3), lua_toboolean(L, 4)) == TS_OK);
    return 0;
}

// onnx_probe(the start of a file): "model", "tensor" or nil
static int onnx_probe(lua_State *L) {
    size_t size;
    const uint8_t *head = (const uint8_t *)luaL_checklstring(L, 1, &size);
    lua_pushstring(L, ts_onnx_probe(head, size)          ? "model"
                      : ts_onnx_probe_tensor(head, size) ? "tensor"
                                                         : NULL);
    return 1;
}

// onnx_tensor(path, its bytes or nil)
static int onnx_tensor(lua_State *L) {
    const char *path = tsl_name(L, 1, "the path");
    const ts_tensor *bytes = tsl_test_tensor(L, 2);
    ts_tensor **x = tsl_push_slot(L);
    ts_onnx_model *file = ts_onnx_map(path, bytes ? bytes->storage : NULL);
    *x = file ? ts_onnx_read_value(file, NULL) : NULL;
    ts_onnx_close(file);
    tsl_require(L, *x);
    return 1;
}

void tsl_open_formats(lua_State *L) {
    static const luaL_Reg functions[] = {{"csv_read", csv_read},
                                         {"csv_numbers", csv_numbers},
                                         {"recode", recode},
                                         {"write_tensor", write_tensor},
                                         {"image_decode", image_decode},
                                         {"png_write", png_write},
                                         {"sound_read", sound_read},
                                         {"sound_write", sound_write},
                                         {"onnx_probe", onnx_probe},
                                         {"onnx_tensor", onnx_tensor},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
