// FNV-1a, a quick hash of texts.
#ifndef TS_HASH_H
#define TS_HASH_H

#include <stdint.h>
#include <string.h>

static inline uint64_t ts_hash(const char *bytes, size_t size) {
    uint64_t hash = 14695981039346656037U;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * 1099511628211U;
    return hash;
}

static inline uint64_t ts_hash_text(const char *text) {
    return ts_hash(text, strlen(text));
}

#endif
