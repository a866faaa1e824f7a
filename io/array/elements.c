#include "io/array/elements.h"

#include <string.h>

#include "base/heap.h"
#include "io/text/utf8.h"
#include "tensor/core/text.h"
#include "tensor/ops/create.h"

#define SWAP_ALL(bits)                                                             \
    for (uint##bits##_t value; at < bytes + size; at += sizeof value) {            \
        memcpy(&value, at, sizeof value);                                          \
        memcpy(at, &(uint##bits##_t){__builtin_bswap##bits(value)}, sizeof value); \
    }

void ts_swap_words(char *bytes, size_t size, size_t word) {
    char *at = bytes;
    size -= size % word;
    if (word == 2)
        SWAP_ALL(16)
    if (word == 4)
        SWAP_ALL(32)
    if (word == 8)
        SWAP_ALL(64)
}

// Gives the length in `to`, which has as much room, or -1.
static int64_t narrow(const char *from, int64_t length, char *to) {
    size_t written = 0;
    for (int64_t at = 0; at + 4 <= length; at += 4) {
        uint32_t point;
        memcpy(&point, from + at, 4);
        size_t count = ts_utf8_encode(point, to + written);
        if (!count)
            return ts_fail("a string holds %#x, which is no character", point);
        written += count;
    }
    return (int64_t)written;
}

ts_tensor *ts_strings_from_padded(const ts_tensor *stored, bool wide) {
    ts_shape shape = stored->shape;
    int64_t width = shape.dims[--shape.rank];
    char *narrowed = ts_heap_alloc(wide && stored->size ? (size_t)width + 1 : 1, 1);
    ts_tensor *x = narrowed ? ts_tensor_new(&ts_cpu, TS_STRING, &shape) : NULL;
    for (int64_t i = 0; x && width && i < x->size; i++) {
        const char *bytes = wide ? narrowed : stored->data + i * width;
        int64_t length = wide ? narrow(stored->data + i * width, width, narrowed) : width;
        while (length > 0 && !bytes[length - 1])
            length--;
        x = ts_tensor_checked(x, length < 0 ? TS_FAILED : ts_text_set(x, i, bytes, (size_t)length));
    }
    free(narrowed);
    return x;
}

// Gives the bytes that the text takes when stored, or -1. `to` may be NULL.
static int64_t store(const ts_text *text, bool wide, char *to) {
    size_t length = ts_text_length(text), taken, count = 0;
    if (length && !text->bytes[length - 1])
        return ts_fail("a string of fixed width cannot end in a zero byte");
    if (!wide)
        return (int64_t)(to ? memcpy(to, ts_text_bytes(text), length), length : length);
    for (size_t at = 0; at < length; at += taken, count += 4) {
        uint32_t point;
        if (!(taken = ts_utf8_decode(text->bytes + at, length - at, &point)))
            return ts_fail("a string is not UTF-8");
        if (to)
            memcpy(to + count, &point, 4);
    }
    return (int64_t)count;
}

ts_tensor *ts_strings_padded(const ts_tensor *strings, bool wide, int64_t width) {
    int64_t longest = wide ? 4 : 1;
    for (int64_t i = 0; i < strings->size; i++) {
        int64_t length = store(ts_text_at(strings, i), wide, NULL);
        if (length < 0)
            return NULL;
        longest = TS_MAX(longest, length);
    }
    if (width && longest > width)
        return ts_fail_null("a string takes %" PRId64 " bytes, and there is room for %" PRId64,
                            longest, width);
    ts_shape shape = strings->shape;
    width = width ? width : longest;
    ts_tensor *stored = ts_shape_append(&shape, width) ? NULL : ts_zeros(&ts_cpu, TS_UINT8, &shape);
    for (int64_t i = 0; stored && i < strings->size; i++)
        store(ts_text_at(strings, i), wide, stored->data + i * width);
    return stored;
}

// Takes a count that the remaining bytes can hold, at `each` apiece.
static ts_status take_count(const char **at, const char *end, size_t each, uint32_t *count) {
    if (end - *at >= 4)
        memcpy(count, *at, 4);
    if (end - *at < 4 || *count * each > (size_t)(end - *at - 4))
        return ts_fail("its strings are damaged");
    *at += 4;
    return TS_OK;
}

ts_tensor *ts_strings_from_counted(const char *bytes, size_t size) {
    const char *end = bytes + size;
    uint32_t count = 0, length = 0;
    ts_tensor *x = take_count(&bytes, end, 4, &count)
                       ? NULL
                       : ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(count));
    for (uint32_t i = 0; x && i < count; i++, bytes += length)
        x = ts_tensor_checked(
            x, take_count(&bytes, end, 1, &length) ? TS_FAILED : ts_text_set(x, i, bytes, length));
    return x;
}

ts_tensor *ts_strings_counted(const ts_tensor *strings) {
    int64_t size = 4;
    for (int64_t i = 0; i < strings->size; i++)
        size += 4 + (int64_t)ts_text_length(ts_text_at(strings, i));
    ts_tensor *stored = size > UINT32_MAX ? ts_fail_null("a chunk of strings is over 4 GB")
                                          : ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(size));
    if (!stored)
        return NULL;
    char *at = mempcpy(stored->data, &(uint32_t){(uint32_t)strings->size}, 4);
    for (int64_t i = 0; i < strings->size; i++) {
        const ts_text *text = ts_text_at(strings, i);
        at = mempcpy(mempcpy(at, &(uint32_t){(uint32_t)ts_text_length(text)}, 4),
                     ts_text_bytes(text), ts_text_length(text));
    }
    return stored;
}
