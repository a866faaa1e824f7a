#include "base/heap.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/fault.h"

atomic_long ts_fault_countdown;

void *ts_heap_exhausted(size_t count, size_t size) {
    ts_mishap_add();
    return ts_fail_null("out of memory: cannot allocate %s",
                        ts_bytes_format((double)count * (double)size).text);
}

void *ts_heap_alloc(size_t count, size_t size) {
    size_t bytes;
    void *block;
    if (ts_fault() || __builtin_mul_overflow(count, size, &bytes) ||
        posix_memalign(&block, 64, TS_MAX(bytes, 1)))
        return ts_heap_exhausted(count, size);
    return block;
}

void *ts_heap_zeros(size_t count, size_t size) {
    void *block = ts_fault() ? NULL : calloc(TS_MAX(count, 1), size);
    return block ? block : ts_heap_exhausted(count, size);
}

char *ts_heap_text(const char *bytes, size_t length) {
    char *text = ts_heap_zeros(length + 1, 1);
    if (text && length)
        memcpy(text, bytes, length);
    return text;
}

char *ts_heap_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = ts_fault() ? -1 : vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? ts_heap_exhausted(strlen(format), 1) : text;
}

void *ts_heap_append(void *array, int *count, size_t size) {
    char *items;
    memcpy(&items, array, sizeof items);
    if ((*count & (*count - 1)) == 0) {
        size_t capacity = TS_MAX(2 * (size_t)*count, 1);
        items = capacity < INT_MAX && !ts_fault() ? realloc(items, capacity * size) : NULL;
        if (!items)
            return ts_heap_exhausted(capacity, size);
        memcpy(array, &items, sizeof items);
    }
    return memset(items + size * (size_t)(*count)++, 0, size);
}

ts_bytes_text ts_bytes_format(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    int unit = 0;
    for (; bytes >= 999.5 && unit + 1 < TS_COUNT(units); unit++)
        bytes /= 1000;
    ts_bytes_text result;
    snprintf(result.text, sizeof result.text, "%.3g %s", bytes, units[unit]);
    return result;
}
