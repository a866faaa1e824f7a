// A stable radix sort. Numbers become unsigned keys in the same order. A long row is first split,
// on all threads, into buckets that fit the cache; a short one is sorted by its leading digits, and
// then again wherever those tie.
#include "base/heap.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "tensor/cpu/simd/simd.h"

enum { BETWEEN_POLLS = 1 << 20 };

enum {
    INSERTION_UP_TO = 24,
    DIGIT_BITS = 11,
    IN_CACHE_UP_TO = 1 << 17, // elements
    PREFIX_BITS = 16,         // looked at to choose the buckets
    MOST_BUCKETS = 1024,
    MOST_PIECES = 8,
    MOST_STACK_BYTES = 64 << 10,
};

static int bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

#define TYPE 32, uint32_t, 0x7f800000U, ~
#include "tensor/cpu/simd/radix.inc"
#include "tensor/cpu/simd/sort.inc"
#undef TYPE
#define TYPE 64, uint64_t, 0x7ff0000000000000U, ~
#include "tensor/cpu/simd/radix.inc"
#include "tensor/cpu/simd/sort.inc"
#undef TYPE

ts_status ts_simd_sort(const ts_sort_row *row) {
    return ts_dtype_size(row->dtype) == 4 ? sort_row_32(row) : sort_row_64(row);
}
