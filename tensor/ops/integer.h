// A packer's layers for 8-bit weights. Their input holds whole numbers from -255 to 255, their
// result is int32, and they have no finish.
#ifndef TS_INTEGER_H
#define TS_INTEGER_H

#include "tensor/ops/packed.h"

// The most terms in a sum of such products, which an int32 then holds.
enum { TS_INT8_DEPTH = 1 << 15 };

typedef struct ts_integer_layers {
    // `zero` is taken off the weights: NULL, one number, or one for each result column or filter.
    ts_packed *(*pack_matrix)(const ts_tensor *weights, const ts_tensor *zero);
    ts_packed *(*pack_filters)(const ts_tensor *weights, const ts_tensor *zero, int64_t groups);

    // Sums (batch, channels, ...), which are not empty, as bytes of the dtype of `zero`, which is
    // one number. The bias, which may be NULL, and the factor are one number or one for each
    // channel.
    ts_tensor *(*requantize)(const ts_tensor *sums, const ts_tensor *bias, const ts_tensor *factor,
                             const ts_tensor *zero);
} ts_integer_layers;

#endif
