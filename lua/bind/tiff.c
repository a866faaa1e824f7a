// Coordinate reference systems, for GeoTIFF.
#include "io/formats/tiff/tiff.h"

#include "base/module.h"
#include "lua/bind/io.h"

static const ts_geotiff *geotiff(lua_State *L) {
    static ts_module module = {.name = "geotiff", .package = "libgeotiff-dev"};
    const ts_geotiff *table = ts_module_load(&module);
    tsl_require(L, table);
    return table;
}

// `kept` owns its text from here on.
static int push_crs(lua_State *L, ts_status status, const ts_crs *crs, ts_bytes *kept) {
    tsl_require(L, status == TS_OK);
    kept->data = crs->wkt;
    lua_createtable(L, 0, 3);
    tsl_set_text(L, "wkt", crs->wkt);
    if (crs->code)
        tsl_set_integer(L, "code", crs->code);
    lua_pushboolean(L, crs->is_geographic);
    lua_setfield(L, -2, "is_geographic");
    return 1;
}

// crs_from_text(text, as ESRI's WKT): {wkt, code, is_geographic}
static int crs_from_text(lua_State *L) {
    const char *text = tsl_name(L, 1, "the coordinate reference system");
    bool as_esri = lua_toboolean(L, 2);
    ts_bytes *kept = tsl_push_bytes(L, 1);
    ts_crs crs;
    return push_crs(L, geotiff(L)->from_text(text, as_esri, &crs), &crs, kept);
}

// crs_from_keys(directory, doubles, text): the same
static int crs_from_keys(lua_State *L) {
    ts_bytes directory = tsl_bytes_of(L, 1), doubles = tsl_bytes_of(L, 2);
    const char *text = luaL_checkstring(L, 3);
    ts_bytes *kept = tsl_push_bytes(L, 1);
    ts_crs crs;
    return push_crs(L, geotiff(L)->from_keys(directory, doubles, text, &crs), &crs, kept);
}

void tsl_open_tiff(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"crs_from_text", crs_from_text}, {"crs_from_keys", crs_from_keys}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
