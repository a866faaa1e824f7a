// The cairo module.
#include <cairo-pdf.h>
#include <cairo-svg.h>
#include <cairo.h>
#include <fontconfig/fontconfig.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/bundled.h"
#include "base/heap.h"
#include "base/module.h"
#include "io/canvas/canvas.h"
#include "tensor/core/device.h"

// Cairo takes quadratic time over a long path that crosses itself.
enum { POINTS_AT_ONCE = 512 };

// The wheel brings a font and settings for its own fontconfig, since a system may have neither.
__attribute__((constructor)) static void use_bundled_fonts(void) {
    char path[PATH_MAX];
    if (!ts_bundled_path(path, "share/fonts/fonts.conf") || access(path, R_OK) != 0)
        return;
    FcConfig *config = FcConfigCreate();
    if (config && FcConfigParseAndLoad(config, (const FcChar8 *)path, FcTrue))
        FcConfigSetCurrent(config);
    if (config)
        FcConfigDestroy(config);
}

struct ts_canvas {
    ts_canvas_format format;
    cairo_surface_t *surface;
    cairo_t *pen;
    FILE *stream;
    char *bytes;
    size_t size;
};

static cairo_status_t put(void *stream, const unsigned char *bytes, unsigned size) {
    return fwrite(bytes, 1, size, stream) == size ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_NO_MEMORY;
}

static void close_canvas(ts_canvas *c) {
    cairo_destroy(c->pen);
    cairo_surface_destroy(c->surface);
    fclose(c->stream);
    free(c->bytes);
    free(c);
}

static ts_canvas *open_canvas(ts_canvas_format format, int width, int height, double scale) {
    ts_canvas *c = ts_heap_zeros(1, sizeof *c);
    if (!c || !(c->stream = open_memstream(&c->bytes, &c->size))) {
        free(c);
        return ts_heap_exhausted(1, sizeof *c);
    }
    c->format = format;
    if (format == TS_CANVAS_SVG) {
        c->surface = cairo_svg_surface_create_for_stream(put, c->stream, width, height);
        cairo_svg_surface_set_document_unit(c->surface, CAIRO_SVG_UNIT_PX);
    } else if (format == TS_CANVAS_PDF) {
        c->surface = cairo_pdf_surface_create_for_stream(put, c->stream, width, height);
    } else {
        c->surface = cairo_image_surface_create(CAIRO_FORMAT_RGB24, (int)(width * scale),
                                                (int)(height * scale));
    }
    c->pen = cairo_create(c->surface);
    if (format == TS_CANVAS_PNG || format == TS_CANVAS_PIXELS)
        cairo_scale(c->pen, scale, scale);
    cairo_set_source_rgb(c->pen, 1, 1, 1);
    cairo_paint(c->pen);
    cairo_set_line_join(c->pen, CAIRO_LINE_JOIN_ROUND);
    cairo_set_line_cap(c->pen, CAIRO_LINE_CAP_ROUND);
    cairo_font_options_t *grey = cairo_font_options_create();
    cairo_font_options_set_antialias(grey, CAIRO_ANTIALIAS_GRAY);
    cairo_set_font_options(c->pen, grey);
    cairo_font_options_destroy(grey);
    cairo_select_font_face(c->pen, "sans-serif", CAIRO_FONT_SLANT_NORMAL, CAIRO_FONT_WEIGHT_NORMAL);
    return c;
}

static void take_pen(cairo_t *cr, ts_pen pen) {
    cairo_set_source_rgba(cr, (pen.colour >> 16 & 255) / 255.0, (pen.colour >> 8 & 255) / 255.0,
                          (pen.colour & 255) / 255.0, pen.opacity);
    cairo_set_line_width(cr, pen.size);
    cairo_set_dash(cr, &pen.dash, pen.dash > 0, 0);
}

static void add_point(cairo_t *cr, ts_mark mark, const double *at, double radius, bool pauses) {
    if (isnan(at[0]) || isnan(at[1])) {
        cairo_new_sub_path(cr);
    } else if (mark == TS_MARK_DOTS) {
        cairo_arc(cr, at[0], at[1], radius, 0, 2 * M_PI);
        cairo_fill(cr);
    } else {
        if (!cairo_has_current_point(cr))
            cairo_move_to(cr, at[0], at[1]); // so that a point between gaps is seen
        cairo_line_to(cr, at[0], at[1]);
        if (mark == TS_MARK_LINE && pauses) {
            cairo_stroke(cr);
            cairo_move_to(cr, at[0], at[1]);
        }
    }
}

static void mark(ts_canvas *c, ts_mark kind, const ts_tensor *points, ts_pen pen) {
    take_pen(c->pen, pen);
    for (int64_t i = 0; i < points->size / 2; i++)
        add_point(c->pen, kind, TS_ELEMENTS(double, points) + 2 * i, pen.size,
                  (i + 1) % POINTS_AT_ONCE == 0);
    if (kind == TS_MARK_CLIP)
        (points->size ? cairo_clip : cairo_reset_clip)(c->pen);
    else
        (kind == TS_MARK_LINE ? cairo_stroke : cairo_fill)(c->pen);
}

static double text(ts_canvas *c, const char *words, const ts_text_place *place, ts_pen pen) {
    cairo_text_extents_t extents = {0};
    cairo_save(c->pen);
    cairo_set_font_size(c->pen, pen.size);
    cairo_text_extents(c->pen, words, &extents);
    if (place) {
        take_pen(c->pen, pen);
        cairo_translate(c->pen, place->x, place->y);
        cairo_rotate(c->pen, place->upright ? -M_PI / 2 : 0);
        cairo_move_to(c->pen, -place->across * extents.x_advance, 0.36 * pen.size);
        cairo_show_text(c->pen, words);
        cairo_new_path(c->pen);
    }
    cairo_restore(c->pen);
    return extents.x_advance;
}

static void picture(ts_canvas *c, const ts_tensor *pixels, const double *box) {
    int height = (int)pixels->shape.dims[0], width = (int)pixels->shape.dims[1];
    // A surface of its own, since an SVG or a PDF reads it only when it is finished.
    cairo_surface_t *image = cairo_image_surface_create(CAIRO_FORMAT_ARGB32, width, height);
    if (cairo_image_surface_get_data(image))
        memcpy(cairo_image_surface_get_data(image), pixels->data, ts_tensor_bytes(pixels));
    cairo_surface_mark_dirty(image);
    cairo_save(c->pen);
    cairo_translate(c->pen, box[0], box[1]);
    cairo_scale(c->pen, box[2] / width, box[3] / height);
    cairo_set_source_surface(c->pen, image, 0, 0);
    cairo_pattern_set_filter(cairo_get_source(c->pen), CAIRO_FILTER_NEAREST);
    cairo_paint(c->pen);
    cairo_restore(c->pen);
    cairo_surface_destroy(image);
}

static ts_tensor *finish(ts_canvas *c) {
    cairo_status_t status = cairo_status(c->pen);
    cairo_surface_flush(c->surface);
    if (!status && c->format == TS_CANVAS_PIXELS)
        return ts_tensor_from(TS_UINT32,
                              TS_SHAPE(cairo_image_surface_get_height(c->surface),
                                       cairo_image_surface_get_width(c->surface)),
                              cairo_image_surface_get_data(c->surface));
    if (!status && c->format == TS_CANVAS_PNG)
        status = cairo_surface_write_to_png_stream(c->surface, put, c->stream);
    cairo_surface_finish(c->surface);
    status = status ? status : cairo_surface_status(c->surface);
    if (status || fflush(c->stream))
        return ts_fail_null("cannot draw: %s", cairo_status_to_string(status));
    return ts_tensor_from(TS_UINT8, TS_SHAPE((int64_t)c->size), c->bytes);
}

TS_MODULE_EXPORT(ts_canvases) = {open_canvas, close_canvas, mark, text, picture, finish};
