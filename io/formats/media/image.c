// The image module: libpng and libjpeg. Both report a failure by a longjmp, so all that a reading
// owns lies in a struct outside the function that they jump to.
#include <png.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "io/formats/media/media.h"
#include "tensor/core/device.h"

typedef struct {
    const char *at, *end;
    png_structp png;
    png_infop info;
    ts_tensor *picture;
} png_reading;

static void fail_png(png_structp png, const char *reason) {
    ts_error_set("PNG: %s", reason);
    png_longjmp(png, 1);
}

static void ignore_png(png_structp png, const char *warning) {
    (void)png, (void)warning;
}

static void take_bytes(png_structp png, png_bytep bytes, size_t size) {
    png_reading *r = png_get_io_ptr(png);
    if (size > (size_t)(r->end - r->at))
        png_error(png, TS_CUT_OFF);
    memcpy(bytes, r->at, size);
    r->at += size;
}

static ts_status read_png(png_reading *r, bool as_stored) {
    if (setjmp(png_jmpbuf(r->png)))
        return TS_FAILED;
    png_set_read_fn(r->png, r, take_bytes);
    png_read_info(r->png, r->info);
    if (as_stored)
        png_set_packing(r->png);
    else if (png_get_color_type(r->png, r->info) == PNG_COLOR_TYPE_PALETTE)
        png_set_palette_to_rgb(r->png);
    else if (png_get_bit_depth(r->png, r->info) < 8)
        png_set_expand_gray_1_2_4_to_8(r->png);
    png_set_swap(r->png);
    int passes = png_set_interlace_handling(r->png);
    png_read_update_info(r->png, r->info);
    int64_t height = png_get_image_height(r->png, r->info);
    r->picture = ts_tensor_new(
        &ts_cpu, png_get_bit_depth(r->png, r->info) == 16 ? TS_UINT16 : TS_UINT8,
        TS_SHAPE(height, png_get_image_width(r->png, r->info), png_get_channels(r->png, r->info)));
    if (!r->picture)
        return TS_FAILED;
    for (int64_t row = 0; row < passes * height; row++)
        png_read_row(r->png,
                     (png_bytep)r->picture->data +
                         (size_t)(row % height) * png_get_rowbytes(r->png, r->info),
                     NULL);
    png_read_end(r->png, NULL);
    return TS_OK;
}

static ts_tensor *decode_png(ts_bytes file, bool as_stored) {
    png_reading r = {file.data, file.data + file.size,
                     png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail_png, ignore_png)};
    r.info = r.png ? png_create_info_struct(r.png) : NULL;
    ts_status status = r.info ? read_png(&r, as_stored) : ts_fail("out of memory");
    png_destroy_read_struct(&r.png, &r.info, NULL);
    return ts_tensor_checked(r.picture, status);
}

static void put_bytes(png_structp png, png_bytep bytes, size_t size) {
    ts_blob *out = png_get_io_ptr(png);
    if (ts_blob_write(out, out->size, bytes, size))
        png_longjmp(png, 1);
}

static void flush_nothing(png_structp png) {
    (void)png;
}

static ts_status put_rows(png_structp png, png_infop info, ts_blob *out, const ts_tensor *x) {
    static const int kinds[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGBA};
    if (setjmp(png_jmpbuf(png)))
        return TS_FAILED;
    png_set_write_fn(png, out, put_bytes, flush_nothing);
    png_set_IHDR(png, info, (png_uint_32)x->shape.dims[1], (png_uint_32)x->shape.dims[0],
                 8 * ts_dtype_size(x->dtype), kinds[x->shape.dims[2] - 1], PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    png_set_swap(png);
    for (int64_t row = 0; row < x->shape.dims[0]; row++)
        png_write_row(png, (png_bytep)x->data + (size_t)row * png_get_rowbytes(png, info));
    png_write_end(png, NULL);
    return TS_OK;
}

static ts_status write_png(ts_blob *out, const ts_tensor *x) {
    if (x->shape.rank != 3 || x->size == 0 || x->size > INT32_MAX || x->shape.dims[2] > 4 ||
        (x->dtype != TS_UINT8 && x->dtype != TS_UINT16))
        return ts_fail(
            "a picture is uint8 or uint16, of (height, width) or with 1 to 4 channels last, not %s",
            ts_tensor_describe(x).text);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, fail_png, ignore_png);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    ts_status status = info ? put_rows(png, info, out, x) : ts_fail("out of memory");
    png_destroy_write_struct(&png, &info);
    return status;
}

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
} jpeg_errors;

typedef struct {
    struct jpeg_decompress_struct jpeg;
    jpeg_errors errors;
    ts_tensor *picture;
} jpeg_reading;

static void fail_jpeg(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    ts_error_set("the JPEG %s: %s",
                 jpeg->is_decompressor ? "is cut off or damaged" : "cannot be written", reason);
    longjmp(((jpeg_errors *)jpeg->err)->escape, 1);
}

// Where data is missing, libjpeg only warns, and paints the rest grey.
static void check_warning(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
        fail_jpeg(jpeg);
}

static struct jpeg_error_mgr *catch_errors(jpeg_errors *errors) {
    jpeg_std_error(&errors->manager);
    errors->manager.error_exit = fail_jpeg;
    errors->manager.emit_message = check_warning;
    return &errors->manager;
}

static ts_status read_jpeg(jpeg_reading *r, ts_bytes file) {
    if (setjmp(r->errors.escape))
        return TS_FAILED;
    jpeg_create_decompress(&r->jpeg);
    jpeg_mem_src(&r->jpeg, (const unsigned char *)file.data, file.size);
    jpeg_read_header(&r->jpeg, TRUE);
    jpeg_start_decompress(&r->jpeg);
    if (!(r->picture = ts_tensor_new(
              &ts_cpu, TS_UINT8,
              TS_SHAPE(r->jpeg.output_height, r->jpeg.output_width, r->jpeg.output_components))))
        return TS_FAILED;
    while (r->jpeg.output_scanline < r->jpeg.output_height)
        jpeg_read_scanlines(&r->jpeg,
                            &(JSAMPROW){(JSAMPROW)r->picture->data +
                                        r->jpeg.output_scanline * r->picture->strides[0]},
                            1);
    return TS_OK;
}

// Adobe's custom, which all follow, is to store how much of the paper each ink leaves white.
static void to_amounts_of_ink(const ts_tensor *x) {
    for (int64_t i = 0; i < x->size; i++)
        TS_ELEMENTS(uint8_t, x)[i] ^= 0xff;
}

static ts_tensor *to_rgb(const ts_tensor *x) {
    ts_tensor *rgb =
        ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(x->shape.dims[0], x->shape.dims[1], 3));
    for (int64_t i = 0; rgb && i < x->size / 4; i++) {
        const uint8_t *white = TS_ELEMENTS(uint8_t, x) + 4 * i;
        for (int channel = 0; channel < 3; channel++)
            TS_ELEMENTS(uint8_t, rgb)
        [3 * i + channel] = (uint8_t)((white[channel] * white[3] + 127) / 255);
    }
    return rgb;
}

static ts_tensor *decode_jpeg(ts_bytes file, bool as_stored) {
    jpeg_reading r = {0};
    r.jpeg.err = catch_errors(&r.errors);
    ts_status status = read_jpeg(&r, file);
    bool is_cmyk = status == TS_OK && r.jpeg.out_color_space == JCS_CMYK;
    jpeg_destroy_decompress(&r.jpeg);
    if (is_cmyk && as_stored)
        to_amounts_of_ink(r.picture);
    else if (is_cmyk)
        status = ts_tensor_replace(&r.picture, to_rgb(r.picture));
    return ts_tensor_checked(r.picture, status);
}

typedef struct {
    struct jpeg_compress_struct jpeg;
    jpeg_errors errors;
    struct jpeg_destination_mgr destination;
    ts_blob *out;
    JOCTET buffer[1 << 14];
} jpeg_writing;

static void start_buffer(j_compress_ptr jpeg) {
    jpeg_writing *w = (jpeg_writing *)jpeg;
    w->destination.next_output_byte = w->buffer;
    w->destination.free_in_buffer = sizeof w->buffer;
}

static void put_buffer(j_compress_ptr jpeg) {
    jpeg_writing *w = (jpeg_writing *)jpeg;
    if (ts_blob_write(w->out, w->out->size, w->buffer,
                      sizeof w->buffer - w->destination.free_in_buffer))
        longjmp(w->errors.escape, 1);
    start_buffer(jpeg);
}

// libjpeg need not have kept the count up to date.
static boolean put_full_buffer(j_compress_ptr jpeg) {
    jpeg->dest->free_in_buffer = 0;
    put_buffer(jpeg);
    return TRUE;
}

static ts_status put_scanlines(jpeg_writing *w, const ts_tensor *x, int quality) {
    if (setjmp(w->errors.escape))
        return TS_FAILED;
    jpeg_create_compress(&w->jpeg);
    w->jpeg.dest = &w->destination;
    w->jpeg.image_height = (JDIMENSION)x->shape.dims[0];
    w->jpeg.image_width = (JDIMENSION)x->shape.dims[1];
    w->jpeg.input_components = (int)x->shape.dims[2];
    w->jpeg.in_color_space = x->shape.dims[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&w->jpeg);
    jpeg_set_quality(&w->jpeg, quality, TRUE);
    jpeg_start_compress(&w->jpeg, TRUE);
    int64_t row_size = x->shape.dims[1] * x->shape.dims[2];
    for (int64_t row = 0; row < x->shape.dims[0]; row++)
        jpeg_write_scanlines(&w->jpeg, &(JSAMPROW){(JSAMPROW)x->data + row * row_size}, 1);
    jpeg_finish_compress(&w->jpeg);
    return TS_OK;
}

static ts_status write_jpeg(ts_blob *out, const ts_tensor *x, int quality) {
    if (x->shape.rank != 3 || x->size == 0 || x->size > INT32_MAX || x->dtype != TS_UINT8 ||
        (x->shape.dims[2] != 1 && x->shape.dims[2] != 3))
        return ts_fail("a JPEG is uint8, of (height, width) or with 3 channels last, not %s: PNG "
                       "holds alpha and uint16",
                       ts_tensor_describe(x).text);
    jpeg_writing w = {.out = out,
                      .destination = {.init_destination = start_buffer,
                                      .empty_output_buffer = put_full_buffer,
                                      .term_destination = put_buffer}};
    w.jpeg.err = catch_errors(&w.errors);
    ts_status status = put_scanlines(&w, x, quality);
    jpeg_destroy_compress(&w.jpeg);
    return status;
}

TS_MODULE_EXPORT(ts_images) = {decode_png, decode_jpeg, write_png, write_jpeg};
