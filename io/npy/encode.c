// A tensor as the bytes of an npy file.
#include <stdio.h>
#include <string.h>

#include "io/npy/npy.h"
#include "io/utf8.h"
#include "tensor/copy.h"
#include "tensor/create.h"
#include "tensor/datetime.h"
#include "tensor/text.h"

enum { ALIGNMENT = 64, PREAMBLE = 10, TYPE_SIZE = 32 };
#define NATIVE (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')

// Gives the number of code points, or -1 for bytes that are not UTF-8. `points` may be NULL.
static int64_t widen(const ts_text *text, uint32_t *points) {
    int64_t count = 0;
    for (size_t at = 0; at < ts_text_length(text); count++) {
        uint32_t point;
        size_t taken = ts_utf8_decode(text->bytes + at, text->length - at, &point);
        if (!taken)
            return -1;
        if (points)
            points[count] = point;
        at += taken;
    }
    return count;
}

// As Unicode when all are UTF-8, and otherwise as bytes.
static ts_tensor *encode_strings(const ts_tensor *x, char *type) {
    int64_t points = 1, bytes = 1;
    bool unicode = true;
    for (int64_t i = 0; i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        if (ts_text_length(text) && !text->bytes[text->length - 1])
            return ts_fail_null("NumPy's format cannot hold a string that ends in a zero byte");
        int64_t count = widen(text, NULL);
        unicode &= count >= 0;
        points = TS_MAX(points, count), bytes = TS_MAX(bytes, (int64_t)ts_text_length(text));
    }
    int64_t width = unicode ? points : bytes;
    snprintf(type, TYPE_SIZE, "%c%c%" PRId64, unicode ? NATIVE : '|', unicode ? 'U' : 'S', width);
    ts_tensor *body = ts_zeros(&ts_cpu, unicode ? TS_UINT32 : TS_UINT8, TS_SHAPE(x->size, width));
    for (int64_t i = 0; body && i < x->size; i++) {
        if (unicode)
            widen(ts_text_at(x, i), (uint32_t *)(void *)body->data + i * width);
        else
            memcpy(body->data + i * width, ts_text_bytes(ts_text_at(x, i)),
                   ts_text_length(ts_text_at(x, i)));
    }
    return body;
}

static ts_status name_type(const ts_tensor *x, char *type) {
    int size = ts_dtype_size(x->dtype);
    if (x->dtype == TS_DATETIME) {
        snprintf(type, TYPE_SIZE, "%cM8[us]", NATIVE);
        return ts_calendar_require_comparable(x->calendar, TS_PROLEPTIC_GREGORIAN)
                   ? ts_fail("NumPy has no %s calendar: save as HDF5",
                             ts_calendar_name(x->calendar))
                   : TS_OK;
    }
    if (x->dtype == TS_BFLOAT16 || !ts_dtype_is_number(x->dtype))
        return ts_fail("NumPy's format has no %s: convert it with :astype first",
                       ts_dtype_name(x->dtype));
    snprintf(type, TYPE_SIZE, "%c%c%d", size == 1 ? '|' : NATIVE, "buifc"[ts_dtype_kind(x->dtype)],
             size);
    return TS_OK;
}

static ts_tensor *header_new(const ts_shape *shape, const char *type) {
    char text[1024] = TS_NPY_MAGIC "\1";
    int length = PREAMBLE + sprintf(text + PREAMBLE,
                                    "{'descr': '%s', 'fortran_order': False, 'shape': (", type);
    for (int i = 0; i < shape->rank; i++)
        length += sprintf(text + length, "%" PRId64 "%s", shape->dims[i],
                          shape->rank == 1      ? ","
                          : i + 1 < shape->rank ? ", "
                                                : "");
    length += sprintf(text + length, "), }");
    while ((length + 1) % ALIGNMENT)
        text[length++] = ' ';
    text[length++] = '\n';
    text[8] = (char)(length - PREAMBLE), text[9] = (char)((length - PREAMBLE) >> 8);
    return ts_tensor_from(TS_UINT8, TS_SHAPE(length), text);
}

ts_status ts_npy_encode(const ts_tensor *x, ts_tensor **header, ts_tensor **body) {
    char type[TYPE_SIZE];
    TS_TRY(ts_tensor_replace(body, ts_to_device(x, &ts_cpu)));
    TS_TRY(ts_tensor_replace(body, ts_contiguous(*body)));
    TS_TRY(x->dtype == TS_STRING ? ts_tensor_replace(body, encode_strings(*body, type))
                                 : name_type(x, type));
    return ts_tensor_replace(header, header_new(&x->shape, type));
}
