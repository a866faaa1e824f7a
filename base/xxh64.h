// XXH64 with seed 0, a hash that keeps up with memory. It tells contents apart that differ by
// accident, and is no defence against collisions that are made on purpose.
#ifndef TS_XXH64_H
#define TS_XXH64_H

#include <stddef.h>
#include <stdint.h>

uint64_t ts_xxh64(const void *bytes, size_t size);

#endif
