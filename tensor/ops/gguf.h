// The block-quantised types of GGUF files, but for those that need large codebooks.
#ifndef TS_GGUF_H
#define TS_GGUF_H

#include "tensor/core/tensor.h"

typedef struct {
    const char *name;    // such as "q4_0"
    int elements, bytes; // of a block
    void (*decode)(const uint8_t *block, float *values);
} ts_gguf_type;

// NULL for one that is not known.
const ts_gguf_type *ts_gguf_type_named(const char *name);

// float32 of that shape, from contiguous uint8 on the host.
ts_tensor *ts_gguf_decode(const ts_gguf_type *type, const ts_tensor *blocks, const ts_shape *shape);

#endif
