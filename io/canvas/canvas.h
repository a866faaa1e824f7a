// Drawing, from the cairo module. Places are in points, from the top left.
#ifndef TS_CANVAS_H
#define TS_CANVAS_H

#include "tensor/core/tensor.h"

typedef struct ts_canvas ts_canvas;

typedef enum { TS_CANVAS_PNG, TS_CANVAS_SVG, TS_CANVAS_PDF, TS_CANVAS_PIXELS } ts_canvas_format;
typedef enum { TS_MARK_LINE, TS_MARK_AREA, TS_MARK_DOTS, TS_MARK_CLIP } ts_mark;

typedef struct {
    uint32_t colour; // 0xRRGGBB
    double opacity;
    double size; // of a line's width, a dot's radius or a text's height
    double dash; // the length of a line's dashes, or 0
} ts_pen;

typedef struct {
    double x, y;
    double across; // the share of the text's length that comes before the place
    bool upright;
} ts_text_place;

typedef struct {
    // White, with `scale` pixels to a point.
    ts_canvas *(*open)(ts_canvas_format format, int width, int height, double scale);
    void (*close)(ts_canvas *canvas);
    // `points` is dense float64 (n, 2), where NaN lifts the pen. A clip of none ends clipping.
    void (*mark)(ts_canvas *canvas, ts_mark mark, const ts_tensor *points, ts_pen pen);
    // Gives the length of the text, which is UTF-8. Without a place, it is only measured.
    double (*text)(ts_canvas *canvas, const char *text, const ts_text_place *place, ts_pen pen);
    // `pixels` is dense uint32 (height, width) of 0xAARRGGBB. `box` is x, y, width and height.
    void (*picture)(ts_canvas *canvas, const ts_tensor *pixels, const double *box);
    // The bytes of the file, or such pixels.
    ts_tensor *(*finish)(ts_canvas *canvas);
} ts_canvases;

#endif
