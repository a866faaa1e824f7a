#include "base/arena.h"

#include <string.h>

#include "base/heap.h"

enum { BLOCK_BYTES = 64 << 10, ALIGNMENT = 8 };

struct ts_arena_block {
    ts_arena next;
    size_t used, size;
    char bytes[];
};

void *ts_arena_alloc(ts_arena *arena, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size)
        return ts_heap_exhausted(count, size);
    size_t bytes = (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!*arena || (*arena)->size - (*arena)->used < bytes) {
        ts_arena block = ts_heap_zeros(1, sizeof *block + TS_MAX(bytes, BLOCK_BYTES));
        if (!block)
            return NULL;
        block->next = *arena;
        block->size = TS_MAX(bytes, BLOCK_BYTES);
        *arena = block;
    }
    (*arena)->used += bytes;
    return (*arena)->bytes + (*arena)->used - bytes;
}

char *ts_arena_text(ts_arena *arena, const void *bytes, size_t length) {
    char *text = ts_arena_alloc(arena, length + 1, 1);
    return text && length ? memcpy(text, bytes, length) : text;
}

void ts_arena_free(ts_arena *arena) {
    while (*arena) {
        ts_arena next = (*arena)->next;
        free(*arena);
        *arena = next;
    }
}
