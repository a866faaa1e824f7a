// Weights that never change, laid out once for a device's kernels, and the layers that use them.
// A device that can do this has a packer in its table. What it packs is its own: others only hand
// it back, and destroy it. Floats are multiplied and added in float32.
#ifndef TS_PACKED_H
#define TS_PACKED_H

#include "tensor/ops/conv.h"
#include "tensor/ops/finish.h"

// It starts with a ts_packed_head, and does not hold the weights that it was made of.
typedef struct ts_packed ts_packed;

typedef struct {
    ts_prepared base;
    const ts_packer *packer;
} ts_packed_head;

// A matrix (k, n) of small codes, which stay that small. A weight is (code - zero) * scale.
typedef struct {
    int64_t k, bits, block;  // 2, 4 or 8 bits; a block is a multiple of 16 codes
    const ts_tensor *codes;  // uint8 (n, bytes of whole blocks), the lowest bits first
    const ts_tensor *scales; // (n, blocks)
    const ts_tensor *zeros;  // the same, or NULL for the middle code

    // If set, `codes` is (n, bytes of blocks of this type), which hold all of the above but k.
    const struct ts_gguf_type *gguf;
    bool may_round_input; // to 8 bits, with a scale for every 32 or 16 elements
} ts_coded_matrix;

struct ts_packer {
    // What is packed must be on the packer's device.
    // A matrix (k, n) of floats, or a convolution's weights. Neither may be empty.
    ts_packed *(*pack_matrix)(const ts_tensor *weights);
    ts_packed *(*pack_filters)(const ts_tensor *weights, int64_t groups);
    ts_packed *(*pack_coded_matrix)(ts_coded_matrix matrix);

    // Whether `conv` is faster with these weights than TS_KERNEL_CONV. That may prepare itself for
    // each shape of input, which pays only if the shape is fixed.
    bool (*prefers_packed_filters)(const ts_tensor *weights, bool shape_is_fixed);

    // x (..., k) times a packed matrix. The result has the dtype of `x`.
    ts_tensor *(*product)(const ts_tensor *x, const ts_packed *weights, ts_finish finish);

    // The same for a convolution, whose window and result `shape` are from ts_conv_shape.
    ts_tensor *(*conv)(const ts_tensor *x, ts_packed *weights, const ts_window *window,
                       const ts_shape *shape, ts_finish finish);

    // An activation of float32 by itself, in the loops that end those layers.
    ts_tensor *(*activate)(const ts_tensor *x, ts_activation activation);

    const struct ts_integer_layers *integers; // see integer.h
};

static inline ts_prepared *ts_packed_base(ts_packed *packed) {
    return (ts_prepared *)packed;
}

static inline const ts_packer *ts_packer_of(const ts_packed *packed) {
    return ((const ts_packed_head *)packed)->packer;
}

static inline ts_tensor *ts_packed_product(const ts_tensor *x, const ts_packed *weights,
                                           ts_finish finish) {
    return ts_packer_of(weights)->product(x, weights, finish);
}

static inline ts_tensor *ts_packed_conv(const ts_tensor *x, ts_packed *weights,
                                        const ts_window *window, const ts_shape *shape,
                                        ts_finish finish) {
    return ts_packer_of(weights)->conv(x, weights, window, shape, finish);
}

#endif
