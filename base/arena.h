// Many small allocations that are freed together.
#ifndef TS_ARENA_H
#define TS_ARENA_H

#include <stddef.h>

// An empty arena is NULL.
typedef struct ts_arena_block *ts_arena;

// `count` items, cleared.
void *ts_arena_alloc(ts_arena *arena, size_t count, size_t size);

// A terminated copy of `length` bytes.
char *ts_arena_text(ts_arena *arena, const void *bytes, size_t length);

void ts_arena_free(ts_arena *arena);

#endif
