// The block-quantised types of GGUF files, but for those that need large codebooks.
#ifndef TS_GGUF_H
#define TS_GGUF_H

#include "tensor/core/tensor.h"

// A block in parts. With r = i / run, element i is `scale` * scales[r] * codes[i], plus `minimum` *
// minima[r]; in a type without minima, the codes are first lowered by half their range. A block of
// 32 has only `scale` and `minimum`.
typedef struct {
    uint8_t codes[256];
    int8_t scales[16], minima[16];
    uint16_t scale_bits, minimum_bits; // of float16
} ts_gguf_parts;

typedef struct ts_gguf_type {
    const char *name;    // such as "q4_0"
    int elements, bytes; // of a block

    // For the types whose steps are even.
    void (*split)(const uint8_t *block, ts_gguf_parts *parts);
    int bits, run;
    bool has_minima;

    float (*element)(const uint8_t *block, int i); // for the others
} ts_gguf_type;

// NULL for one that is not known.
const ts_gguf_type *ts_gguf_type_named(const char *name);

// float32 of that shape, from contiguous uint8 on the host.
ts_tensor *ts_gguf_decode(const ts_gguf_type *type, const ts_tensor *blocks, const ts_shape *shape);

#endif
