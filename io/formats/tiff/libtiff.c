// The tiff module: libtiff's codecs and predictors, on one tile or strip at a time. Each call has a
// handle of its own, so tiles are decoded on all threads.
#include <stdio.h>
#include <string.h>
#include <tiffio.h>

#include "base/heap.h"
#include "base/module.h"
#include "io/formats/tiff/tiff.h"

typedef struct {
    ts_bytes file;
    size_t at;
    char complaint[200];
} reading;

static tmsize_t read_bytes(thandle_t handle, void *bytes, tmsize_t size) {
    reading *r = handle;
    size_t taken = TS_MIN((size_t)size, r->file.size - r->at);
    memcpy(bytes, r->file.data + r->at, taken);
    r->at += taken;
    return (tmsize_t)taken;
}

static tmsize_t write_nothing(thandle_t handle, void *bytes, tmsize_t size) {
    (void)handle, (void)bytes, (void)size;
    return -1;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    reading *r = handle;
    if (whence != SEEK_SET)
        offset += whence == SEEK_CUR ? r->at : r->file.size;
    r->at = TS_MIN(offset, r->file.size);
    return r->at;
}

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

static toff_t size_of(thandle_t handle) {
    return ((reading *)handle)->file.size;
}

static int note_error(TIFF *tiff, void *context, const char *part, const char *format,
                      va_list arguments) {
    (void)tiff, (void)part;
    reading *r = context;
    if (!*r->complaint)
        vsnprintf(r->complaint, sizeof r->complaint, format, arguments);
    return 1;
}

// libjpeg and the fax codecs only warn of data that they have had to make up.
static int note_warning(TIFF *tiff, void *context, const char *part, const char *format,
                        va_list arguments) {
    bool is_damage = part && (strcmp(part, "JPEGLib") == 0 || strncmp(part, "Fax", 3) == 0);
    return is_damage ? note_error(tiff, context, part, format, arguments) : 1;
}

static TIFF *open_settings(reading *r) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return NULL;
    TIFFOpenOptionsSetErrorHandlerExtR(options, note_error, r);
    TIFFOpenOptionsSetWarningHandlerExtR(options, note_warning, r);
    // Not mapped, and with its strip left whole.
    TIFF *tiff = TIFFClientOpenExt("tile", "rmc", r, read_bytes, write_nothing, seek, close_nothing,
                                   size_of, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    return tiff;
}

// Samples of an odd number of bits are packed from the high bit on, and each row starts a byte.
static void unpack_row(const uint8_t *from, int bits, size_t count, char *to) {
    uint32_t held = 0;
    int held_bits = 0;
    for (size_t i = 0; i < count; i++) {
        for (; held_bits < bits; held_bits += 8)
            held = held << 8 | *from++;
        held_bits -= bits;
        uint16_t sample = (uint16_t)(held >> held_bits & ((1U << bits) - 1));
        if (bits < 8)
            to[i] = (char)sample;
        else
            memcpy(to + 2 * i, &sample, sizeof sample);
    }
}

static ts_status decode_with(TIFF *tiff, size_t rows, ts_bytes coded, ts_bytes out) {
    uint16_t bits = 1, compression = 0, photometric = 0;
    uint32_t all_rows = 1;
    TIFFGetField(tiff, TIFFTAG_BITSPERSAMPLE, &bits);
    TIFFGetField(tiff, TIFFTAG_COMPRESSION, &compression);
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &all_rows);
    if (compression == COMPRESSION_JPEG && photometric == PHOTOMETRIC_YCBCR)
        TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    size_t stored_row = (size_t)TIFFScanlineSize64(tiff), row = out.size / all_rows;
    size_t samples = bits < 8 ? row : row / 2;
    bool is_packed = bits % 8 != 0;
    if (rows > all_rows || stored_row != (is_packed ? (samples * bits + 7) / 8 : row))
        return TS_FAILED;
    char *stored = is_packed ? calloc(rows, stored_row) : out.data;
    bool is_done = stored && TIFFReadFromUserBuffer(tiff, 0, coded.data, (tmsize_t)coded.size,
                                                    stored, (tmsize_t)(rows * stored_row));
    if (is_packed) {
        for (size_t i = 0; is_done && i < rows; i++)
            unpack_row((uint8_t *)stored + i * stored_row, bits, samples, out.data + i * row);
        free(stored);
    }
    return is_done ? TS_OK : TS_FAILED;
}

static ts_status decode(ts_bytes settings, int64_t rows, ts_bytes *bytes, size_t size) {
    ts_bytes out = {ts_heap_zeros(size, 1), size};
    if (!out.data)
        return TS_FAILED;
    reading r = {settings};
    TIFF *tiff = open_settings(&r);
    ts_status status = tiff ? decode_with(tiff, (size_t)rows, *bytes, out) : TS_FAILED;
    if (tiff)
        TIFFClose(tiff);
    free(bytes->data);
    *bytes = out;
    if (status == TS_OK && !*r.complaint)
        return TS_OK;
    return ts_fail("libtiff cannot decode it, so the file may be damaged: %s",
                   *r.complaint ? r.complaint : "it does not fit its tags");
}

TS_MODULE_EXPORT(ts_tiff) = {decode};
