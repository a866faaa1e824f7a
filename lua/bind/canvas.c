// Drawing: see io/canvas/canvas.h.
#include "io/canvas/canvas.h"

#include "base/module.h"
#include "io/canvas/shapes.h"
#include "lua/bind/io.h"

static const ts_canvases *canvases;

static void close_canvas(void *canvas) {
    canvases->close(canvas);
}

static const tsl_handle_kind canvas_kind = {"canvas", close_canvas};

// canvas_open("png", "svg", "pdf" or "pixels", width, height, scale)
static int canvas_open(lua_State *L) {
    static ts_module module = {.name = "cairo", .package = "libcairo2-dev"};
    int format =
        luaL_checkoption(L, 1, NULL, (const char *[]){"png", "svg", "pdf", "pixels", NULL});
    int width = (int)luaL_checkinteger(L, 2), height = (int)luaL_checkinteger(L, 3);
    double scale = luaL_checknumber(L, 4);
    void **slot = tsl_push_handle(L, &canvas_kind);
    if (!(canvases = ts_module_load(&module)) ||
        !(*slot = canvases->open((ts_canvas_format)format, width, height, scale)))
        tsl_raise(L);
    return 1;
}

// colour, size, opacity, dash
static ts_pen pen_at(lua_State *L, int index) {
    return (ts_pen){(uint32_t)luaL_optinteger(L, index, 0), luaL_optnumber(L, index + 2, 1),
                    luaL_optnumber(L, index + 1, 1), luaL_optnumber(L, index + 3, 0)};
}

// canvas_mark(canvas, "line", "area", "dots" or "clip", points, pen...)
static int canvas_mark(lua_State *L) {
    int mark = luaL_checkoption(L, 2, NULL, (const char *[]){"line", "area", "dots", "clip", NULL});
    const ts_tensor *points = tsl_dense(L, 3);
    luaL_argcheck(L, points->dtype == TS_FLOAT64, 3, "must be float64");
    canvases->mark(*tsl_handle(L, 1, &canvas_kind), (ts_mark)mark, points, pen_at(L, 4));
    return 0;
}

// canvas_text(canvas, text, x or nil, y, across, upright, pen...): its length
static int canvas_text(lua_State *L) {
    ts_text_place place = {lua_tonumber(L, 3), lua_tonumber(L, 4), lua_tonumber(L, 5),
                           lua_toboolean(L, 6)};
    lua_pushnumber(L, canvases->text(*tsl_handle(L, 1, &canvas_kind), luaL_checkstring(L, 2),
                                     lua_isnil(L, 3) ? NULL : &place, pen_at(L, 7)));
    return 1;
}

// canvas_picture(canvas, pixels, x, y, width, height)
static int canvas_picture(lua_State *L) {
    const ts_tensor *pixels = tsl_dense(L, 2);
    luaL_argcheck(L, pixels->dtype == TS_UINT32 && pixels->shape.rank == 2 && pixels->size > 0, 2,
                  "must be a matrix of uint32");
    double box[4];
    for (int i = 0; i < TS_COUNT(box); i++)
        box[i] = luaL_checknumber(L, 3 + i);
    canvases->picture(*tsl_handle(L, 1, &canvas_kind), pixels, box);
    return 0;
}

static int canvas_finish(lua_State *L) {
    ts_canvas *canvas = *tsl_handle(L, 1, &canvas_kind);
    return TSL_PUSH(L, canvases->finish(canvas));
}

// contour(field, places, level, closes)
static int contour(lua_State *L) {
    const ts_tensor *field = tsl_dense(L, 1), *places = tsl_dense(L, 2);
    double level = luaL_checknumber(L, 3);
    bool closes = lua_toboolean(L, 4);
    return TSL_PUSH(L, ts_contour(field, places, level, closes));
}

// polygons_at_pixels(polygons, height, width)
static int polygons_at_pixels(lua_State *L) {
    const ts_tensor *polygons = tsl_dense(L, 1);
    int64_t height = luaL_checkinteger(L, 2), width = luaL_checkinteger(L, 3);
    return TSL_PUSH(L, ts_polygons_at_pixels(polygons, height, width));
}

void tsl_open_canvas(lua_State *L) {
    static const luaL_Reg functions[] = {{"canvas_open", canvas_open},
                                         {"canvas_mark", canvas_mark},
                                         {"canvas_text", canvas_text},
                                         {"canvas_picture", canvas_picture},
                                         {"canvas_finish", canvas_finish},
                                         {"contour", contour},
                                         {"polygons_at_pixels", polygons_at_pixels},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
