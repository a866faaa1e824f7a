// Formats that are read whole: pictures, sound, and TensorProto.
#include "io/codec/checksums.h"
#include "io/formats/media/media.h"
#include "io/formats/onnx/proto.h"
#include "lua/bind/io.h"
#include "tensor/core/layout.h"
#include "tensor/ops/gguf.h"

// image_decode(bytes, as stored)
static int image_decode(lua_State *L) {
    ts_bytes file = tsl_bytes_of(L, 1);
    bool as_stored = lua_toboolean(L, 2);
    return TSL_GIVE(L, ts_picture_decode(file, as_stored));
}

// image_resize(picture, the new length of its first axis, the filter's reach)
static int image_resize(lua_State *L) {
    const ts_tensor *picture = tsl_dense(L, 1);
    int64_t length = luaL_checkinteger(L, 2);
    int reach = (int)luaL_checkinteger(L, 3);
    return TSL_GIVE(L, ts_picture_resize_first_axis(picture, length, reach));
}

// jpeg_write(blob, picture, quality)
static int jpeg_write(lua_State *L) {
    const ts_images *images = ts_images_load();
    tsl_require(L, images && images->write_jpeg(tsl_blob(L, 1), tsl_dense(L, 2),
                                                (int)luaL_checkinteger(L, 3)) == TS_OK);
    return 0;
}

// png_write(blob, picture)
static int png_write(lua_State *L) {
    tsl_require(L, ts_images_load() &&
                       ts_images_load()->write_png(tsl_blob(L, 1), tsl_dense(L, 2)) == TS_OK);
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

// sound_write(blob, samples, rate, as FLAC)
static int sound_write(lua_State *L) {
    tsl_require(L, sounds(L)->write(tsl_blob(L, 1), tsl_dense(L, 2), (int)luaL_checkinteger(L, 3),
                                    lua_toboolean(L, 4)) == TS_OK);
    return 0;
}

// sound_resample(samples, their rate, the new rate)
static int sound_resample(lua_State *L) {
    static ts_module module = {.name = "soxr", .package = "libsoxr-dev"};
    const ts_soxr *soxr = ts_module_load(&module);
    tsl_require(L, soxr);
    const ts_tensor *sound = tsl_dense(L, 1);
    double from = luaL_checknumber(L, 2);
    double to = luaL_checknumber(L, 3);
    return TSL_GIVE(L, soxr->resample(sound, from, to));
}

// crc16(bytes), as FLAC has it
static int crc16(lua_State *L) {
    ts_bytes bytes = tsl_bytes_of(L, 1);
    lua_pushinteger(L, ts_crc16((const uint8_t *)bytes.data, bytes.size));
    return 1;
}

// onnx_probe(the start of a file): "model", "tensor" or nil
static int onnx_probe(lua_State *L) {
    size_t size;
    const uint8_t *head = (const uint8_t *)luaL_checklstring(L, 1, &size);
    if (ts_onnx_probe(head, size))
        lua_pushliteral(L, "model");
    else
        lua_pushstring(L, ts_onnx_probe_tensor(head, size) ? "tensor" : NULL);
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

// gguf_decode(the name of a type, contiguous uint8, shape): float32. With only the name: whether it
// can be decoded.
static int gguf_decode(lua_State *L) {
    const ts_gguf_type *type = ts_gguf_type_named(luaL_checkstring(L, 1));
    if (lua_gettop(L) == 1) {
        lua_pushboolean(L, type != NULL);
        return 1;
    }
    const ts_tensor *blocks = tsl_tensor(L, 2);
    ts_shape shape = tsl_integers(L, 3, "the shape");
    luaL_argcheck(L, type, 1, "no such type");
    luaL_argcheck(L, blocks->dtype == TS_UINT8 && ts_layout_is_contiguous(blocks), 2, "not bytes");
    return TSL_PUSH(L, ts_gguf_decode(type, blocks, &shape));
}

void tsl_open_formats(lua_State *L) {
    static const luaL_Reg functions[] = {{"image_decode", image_decode},
                                         {"image_resize", image_resize},
                                         {"png_write", png_write},
                                         {"jpeg_write", jpeg_write},
                                         {"crc16", crc16},
                                         {"sound_read", sound_read},
                                         {"sound_write", sound_write},
                                         {"sound_resample", sound_resample},
                                         {"onnx_probe", onnx_probe},
                                         {"onnx_tensor", onnx_tensor},
                                         {"gguf_decode", gguf_decode},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    tsl_open_helper(L);
    tsl_open_tiff(L);
}
