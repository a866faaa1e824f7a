// The string dtype. An element is a pointer to immutable bytes, or NULL for the empty string. The
// bytes lie in shared blocks that a storage keeps alive, so kernels move strings as plain words.
#ifndef TS_TEXT_H
#define TS_TEXT_H

#include "tensor/core/tensor.h"

typedef struct {
    size_t length;
    char bytes[]; // also terminated, though they may hold zeros
} ts_text;

static inline size_t ts_text_length(const ts_text *text) {
    return text ? text->length : 0;
}

static inline const char *ts_text_bytes(const ts_text *text) {
    return text ? text->bytes : "";
}

// Element `index` of a contiguous host tensor of strings.
static inline const ts_text *ts_text_at(const ts_tensor *x, int64_t index) {
    return ((const ts_text *const *)(const void *)x->data)[index];
}

// Sets element `index` of a contiguous host tensor to a copy of the bytes.
ts_status ts_text_set(const ts_tensor *x, int64_t index, const char *bytes, size_t length);

// The same, to `first` followed by `second`.
ts_status ts_text_set_joined(const ts_tensor *x, int64_t index, const ts_text *first,
                             const ts_text *second);

// A host tensor of rank 0.
ts_tensor *ts_text_scalar(const char *bytes, size_t length);

// By bytes, which for UTF-8 is by code point.
int ts_text_compare(const ts_text *a, const ts_text *b);

// Makes `to` keep alive all that `from` does.
ts_status ts_text_share(ts_storage *to, const ts_storage *from);

// Once a storage holds on to many blocks, copies out the strings in use and lets the blocks go.
ts_status ts_text_compact(ts_storage *storage);

void ts_text_owner_free(ts_text_owner *owner);

#endif
