// malloc and its kin for everything but tensor data. Each sets the error message when it fails,
// and what it returns goes to free().
#ifndef TS_HEAP_H
#define TS_HEAP_H

#include <stdint.h>
#include <stdlib.h>

#include "base/error.h"

// Fails for want of `count` items.
void *ts_heap_exhausted(size_t count, size_t size);

// `count` items, aligned for any vector load and not cleared.
void *ts_heap_alloc(size_t count, size_t size);

// `count` items, cleared.
void *ts_heap_zeros(size_t count, size_t size);

// A terminated copy of `length` bytes.
char *ts_heap_text(const char *bytes, size_t length);

char *ts_heap_format(const char *format, ...) TS_PRINTF(1, 2);

// Adds a cleared item to the array whose address is `array`, and returns that item. The array grows
// whenever its count is a power of two, so it needs no capacity of its own.
void *ts_heap_append(void *array, int *count, size_t size);
#define TS_APPEND(array, count) ts_heap_append(&(array), &(count), sizeof *(array))

typedef struct {
    char text[24];
} ts_bytes_text;

// A byte count as people read it: "812 B", "1.5 MB".
ts_bytes_text ts_bytes_format(double bytes);

#endif
