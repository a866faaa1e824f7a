// Weights that never change, laid out once for the host's kernels, and the layers that use them.
// Floats are multiplied and added in float32.
#ifndef TS_PACKED_H
#define TS_PACKED_H

#include "tensor/ops/conv.h"
#include "tensor/ops/finish.h"

// Each result is destroyed as any ts_prepared is, and does not hold the weights that it was made
// of.
typedef struct ts_packed ts_packed;

static inline ts_prepared *ts_packed_base(ts_packed *packed) {
    return (ts_prepared *)packed;
}

// A matrix (k, n) of floats, or a convolution's weights. Neither may be empty.
ts_packed *ts_pack_matrix(const ts_tensor *weights);
ts_packed *ts_pack_filters(const ts_tensor *weights, int64_t groups);

// The same for int8 or uint8. `zero` is taken off them: NULL, one number, or one for each result
// column or filter.
ts_packed *ts_pack_int8_matrix(const ts_tensor *weights, const ts_tensor *zero);
ts_packed *ts_pack_int8_filters(const ts_tensor *weights, const ts_tensor *zero, int64_t groups);

// The most terms in a sum of such products, which an int32 then holds.
enum { TS_INT8_DEPTH = 1 << 15 };

// A matrix (k, n) of small codes, which stay that small. A weight is (code - zero) * scale.
typedef struct {
    int64_t k, bits, block;  // 2, 4 or 8 bits; a block is a multiple of 16 codes
    const ts_tensor *codes;  // uint8 (n, bytes of whole blocks), the lowest bits first
    const ts_tensor *scales; // (n, blocks)
    const ts_tensor *zeros;  // the same, or NULL for the middle code
} ts_coded_matrix;
ts_packed *ts_pack_coded_matrix(ts_coded_matrix matrix);

// x (..., k) times a packed matrix. Floats keep their dtype. With whole weights, `x` holds whole
// numbers from -255 to 255, the result is int32, and there is no finish.
ts_tensor *ts_packed_product(const ts_tensor *x, const ts_packed *weights, ts_finish finish);

// The same for a convolution, whose window and result `shape` are from ts_conv_shape.
ts_tensor *ts_packed_conv(const ts_tensor *x, ts_packed *weights, const ts_window *window,
                          const ts_shape *shape, ts_finish finish);

// An activation of float32 by itself, in the loops that end those layers.
ts_tensor *ts_host_activate(const ts_tensor *x, ts_activation activation);

// Whole sums (batch, channels, ...), which are not empty, as bytes of the dtype of `zero`, which is
// one number. The bias, which may be NULL, and the factor are one number or one for each channel.
ts_tensor *ts_host_requantize(const ts_tensor *sums, const ts_tensor *bias, const ts_tensor *factor,
                              const ts_tensor *zero);

// Whether the convolution library is faster on this processor than ts_packed_conv.
bool ts_library_convolves_better(void);

#endif
