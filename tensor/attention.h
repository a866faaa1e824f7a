// Scaled dot-product attention.
//
// TS_KERNEL_ATTENTION: in[0] to in[3] are the query, the key, the value and the mask or NULL, all
// with the leading axes of out[0], which is contiguous. They are float32 or float64, but a mask may
// be bool. The parameters are a ts_attention_options with its scale set.
#ifndef TS_ATTENTION_H
#define TS_ATTENTION_H

#include "tensor/tensor.h"

typedef struct {
    const ts_tensor *mask; // NULL; bool, true where a query may look; or floats added to the scores
    bool causal;           // query i sees keys 0 to i
    double scale;          // NaN for 1 / sqrt(depth)
} ts_attention_options;

// Each is (..., heads, length, depth). Keys and values may have fewer heads, each serving a group
// of query heads. Queries go in blocks, so the scores of a long sequence are never all held at
// once. A query that may see no key gives zeros.
ts_tensor *ts_attention(const ts_tensor *query, const ts_tensor *key, const ts_tensor *value,
                        ts_attention_options options);

#endif
