// Scaled dot-product attention.
//
// TS_KERNEL_ATTENTION: in[0] to in[3] are the query, the key, the value and the mask or NULL, all
// with the leading axes of out[0], which is contiguous. They are float32, or on a card
// float64, but a mask may be bool. On the host no operand is empty, and keys and values may have
// fewer heads. The parameters are a ts_attention_options with its scale set.
#ifndef TS_ATTENTION_H
#define TS_ATTENTION_H

#include "tensor/core/tensor.h"

// What a query gives that may see no key; with the last, also one that has a score of NaN.
typedef enum { TS_BLIND_GIVES_ZEROS, TS_BLIND_GIVES_NAN, TS_ANY_NAN_GIVES_ZEROS } ts_blindness;

typedef struct {
    const ts_tensor *mask; // NULL; bool, true where a query may look; or floats added to the scores
    bool causal;           // query i sees keys 0 to i
    double scale;          // NaN for 1 / sqrt(depth)
    ts_blindness blind;    // other than the first, only for float32 that is not empty
    int64_t past;          // with causal: query i sees keys 0 to past + i; no tracer is told of it
} ts_attention_options;

// Each is (..., heads, length, depth). Keys and values may have fewer heads, each serving a group
// of query heads. Queries go in blocks, so the scores of a long sequence are never all held at
// once.
ts_tensor *ts_attention(const ts_tensor *query, const ts_tensor *key, const ts_tensor *value,
                        ts_attention_options options);

#endif
