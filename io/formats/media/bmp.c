// BMP, as Windows and OS/2 write it: with a palette, perhaps in runs, or with masks for the
// colours.
#include <inttypes.h>
#include <string.h>

#include "io/formats/media/media.h"
#include "tensor/core/device.h"

enum { FILE_HEADER = 14, OS2_HEADER = 12, WINDOWS_HEADER = 40, HEADER_WITH_ALPHA = 56 };
enum { PLAIN, RUNS_OF_BYTES, RUNS_OF_NIBBLES, MASKS, MASKS_WITH_ALPHA = 6 };

// A few bytes of runs can declare any size.
#define MOST_PIXELS_IN_RUNS (INT64_C(1) << 26)

typedef struct {
    const uint8_t *bytes;
    int64_t size;
    int64_t width, height, pixels_at;
    bool top_first;
    uint32_t depth, compression;
    uint32_t masks[4]; // red, green, blue and alpha
    uint32_t colours;
    uint8_t palette[256][3];
} bitmap;

// Zeros lie past the end of the file.
static uint32_t field(const bitmap *b, int64_t at, int64_t size) {
    uint32_t value = 0;
    for (int64_t i = 0; i < size && at + i < b->size; i++)
        value |= (uint32_t)b->bytes[at + i] << 8 * i;
    return value;
}

static void read_masks(bitmap *b, uint32_t header) {
    static const uint32_t of_16_bits[4] = {0x7c00, 0x3e0, 0x1f},
                          of_more[4] = {0xff0000, 0xff00, 0xff};
    memcpy(b->masks, b->depth == 16 ? of_16_bits : of_more, sizeof b->masks);
    if (b->compression == PLAIN)
        return;
    int count = header >= HEADER_WITH_ALPHA || b->compression == MASKS_WITH_ALPHA ? 4 : 3;
    for (int64_t i = 0; i < count; i++)
        b->masks[i] = field(b, FILE_HEADER + WINDOWS_HEADER + 4 * i, 4);
}

// Gives where it ends.
static int64_t read_palette(bitmap *b, uint32_t header) {
    int64_t at = FILE_HEADER + (int64_t)header, entry = header == OS2_HEADER ? 3 : 4;
    if (b->colours == 0 || b->colours > UINT32_C(1) << b->depth)
        b->colours = UINT32_C(1) << b->depth;
    for (uint32_t i = 0; i < b->colours; i++, at += entry)
        for (int channel = 0; channel < 3; channel++)
            b->palette[i][channel] = (uint8_t)field(b, at + 2 - channel, 1);
    return at;
}

static bool is_known_kind(const bitmap *b) {
    uint32_t depth = b->depth;
    switch (b->compression) {
    case PLAIN:
        return depth == 1 || depth == 2 || depth == 4 || depth == 8 || depth == 16 || depth == 24 ||
               depth == 32;
    case RUNS_OF_BYTES:
        return depth == 8;
    case RUNS_OF_NIBBLES:
        return depth == 4;
    case MASKS:
    case MASKS_WITH_ALPHA:
        return depth == 16 || depth == 24 || depth == 32;
    default:
        return false;
    }
}

static bool has_runs(const bitmap *b) {
    return b->compression == RUNS_OF_BYTES || b->compression == RUNS_OF_NIBBLES;
}

static int64_t row_size(const bitmap *b) {
    return (b->width * b->depth + 31) / 32 * 4;
}

static ts_status require_pixels(const bitmap *b) {
    if (has_runs(b) && b->width * b->height > MOST_PIXELS_IN_RUNS)
        return ts_fail("a compressed BMP may have %" PRId64 " pixels", MOST_PIXELS_IN_RUNS);
    // The last row may lack its padding.
    int64_t before_last = b->size - b->pixels_at - (b->width * b->depth + 7) / 8;
    if (!has_runs(b) && (before_last < 0 || before_last / row_size(b) < b->height - 1))
        return ts_fail(TS_CUT_OFF);
    return TS_OK;
}

static ts_status read_header(bitmap *b) {
    uint32_t header = field(b, FILE_HEADER, 4);
    if (b->size < FILE_HEADER + (int64_t)TS_MAX(header, OS2_HEADER))
        return ts_fail(TS_CUT_OFF);
    b->pixels_at = field(b, 10, 4);
    if (header == OS2_HEADER) {
        b->width = field(b, 18, 2);
        b->height = field(b, 20, 2);
        b->depth = field(b, 24, 2);
    } else if (header >= WINDOWS_HEADER) {
        b->width = (int32_t)field(b, 18, 4);
        b->height = (int32_t)field(b, 22, 4);
        b->depth = field(b, 28, 2);
        b->compression = field(b, 30, 4);
        b->colours = field(b, 46, 4);
    }
    b->top_first = b->height < 0;
    if (b->top_first)
        b->height = -b->height;
    if (b->width <= 0 || b->height == 0)
        return ts_fail("the BMP's header is damaged");
    if (!is_known_kind(b))
        return ts_fail("a BMP of %u bits with compression %u cannot be read: convert it to PNG",
                       b->depth, b->compression);
    int64_t header_end = FILE_HEADER + (int64_t)header, palette_end = header_end;
    if (b->depth <= 8)
        palette_end = read_palette(b, header);
    else
        read_masks(b, header);
    if (b->pixels_at <= header_end) // some writers leave the palette out of the offset
        b->pixels_at = palette_end;
    return require_pixels(b);
}

// Rows are counted as they are stored.
static uint8_t *row_of(const bitmap *b, const ts_tensor *x, int64_t row) {
    return TS_ELEMENTS(uint8_t, x) + (b->top_first ? row : b->height - 1 - row) * x->strides[0];
}

static uint8_t packed_index(const uint8_t *bytes, int64_t i, uint32_t depth) {
    int64_t bit = i * depth;
    return (uint8_t)(bytes[bit / 8] >> (8 - depth - bit % 8) & ((1 << depth) - 1));
}

// Each command is a count and the byte to repeat; or a zero, and then one of these or the count of
// indices that follow.
static ts_status read_runs(const bitmap *b, const ts_tensor *indices) {
    enum { END_OF_ROW, END_OF_PICTURE, MOVE };
    memset(indices->data, 0, ts_tensor_bytes(indices));
    int64_t at = b->pixels_at, column = 0, row = 0;
    while (row < b->height) {
        if (at + 2 > b->size)
            return ts_fail(TS_CUT_OFF);
        int64_t count = b->bytes[at], code = b->bytes[at + 1];
        const uint8_t *source = b->bytes + at + 1;
        bool repeats = count > 0;
        at += 2;
        if (!repeats && code == END_OF_PICTURE)
            break;
        if (!repeats && code == END_OF_ROW) {
            column = 0;
            row++;
        } else if (!repeats && code == MOVE) {
            column += field(b, at, 1);
            row += field(b, at + 1, 1);
            at += 2;
        } else if (!repeats) {
            count = code;
            source++;
            at += (count * b->depth + 15) / 16 * 2;
        }
        if (at > b->size)
            return ts_fail(TS_CUT_OFF);
        for (int64_t i = 0; i < count && column < b->width; i++)
            row_of(b, indices, row)[column++] =
                packed_index(source, repeats ? i % (8 / b->depth) : i, b->depth);
    }
    return TS_OK;
}

static ts_tensor *read_indices(const bitmap *b) {
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(b->height, b->width, 1));
    if (x && has_runs(b))
        return ts_tensor_checked(x, read_runs(b, x));
    for (int64_t row = 0; x && row < b->height; row++) {
        const uint8_t *stored = b->bytes + b->pixels_at + row * row_size(b);
        uint8_t *out = row_of(b, x, row);
        for (int64_t i = 0; i < b->width; i++)
            out[i] = packed_index(stored, i, b->depth);
    }
    return x;
}

// BMP has no other way to store a grey picture than a palette of each level in turn.
static bool is_grey(const bitmap *b) {
    for (uint32_t i = 0; i < b->colours; i++)
        for (int channel = 0; channel < 3; channel++)
            if (b->palette[i][channel] != (b->colours == 2 ? 255 * i : i))
                return false;
    return true;
}

static ts_tensor *look_up(const bitmap *b, const ts_tensor *indices) {
    int64_t channels = is_grey(b) ? 1 : 3;
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(b->height, b->width, channels));
    for (int64_t i = 0; x && i < indices->size; i++)
        memcpy(x->data + i * channels, b->palette[TS_ELEMENTS(uint8_t, indices)[i]],
               (size_t)channels);
    return x;
}

static ts_tensor *read_colours(const bitmap *b, bool as_stored) {
    int64_t channels = b->masks[3] ? 4 : 3, size = b->depth / 8;
    if (!b->masks[0] || !b->masks[1] || !b->masks[2])
        return ts_fail_null("the BMP's masks are damaged");
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(b->height, b->width, channels));
    for (int64_t row = 0; x && row < b->height; row++) {
        int64_t at = b->pixels_at + row * row_size(b);
        for (int64_t channel = 0; channel < channels; channel++) {
            uint8_t *out = row_of(b, x, row) + channel;
            int shift = __builtin_ctz(b->masks[channel]);
            uint64_t most = b->masks[channel] >> shift;
            bool scales = most > 255 || (most < 255 && !as_stored);
            for (int64_t i = 0; i < b->width; i++) {
                uint64_t sample = field(b, at + i * size, size) >> shift & most;
                out[i * channels] = (uint8_t)(scales ? sample * 255 / most : sample);
            }
        }
    }
    return x;
}

ts_tensor *ts_bmp_decode(ts_bytes file, bool as_stored) {
    bitmap b = {(const uint8_t *)file.data, (int64_t)file.size};
    if (read_header(&b))
        return NULL;
    if (b.depth > 8)
        return read_colours(&b, as_stored);
    ts_tensor *indices = read_indices(&b);
    if (!indices || as_stored)
        return indices;
    ts_tensor *picture = look_up(&b, indices);
    ts_tensor_release(indices);
    return picture;
}
