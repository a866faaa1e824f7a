// The table that an integer module exports.
#include "base/module.h"

#include "tensor/cpu/integer/simd/vectors.h"

TS_MODULE_EXPORT(ts_integer_kernels) = {
    .lanes = LANES,
    .panel = PANEL,
    .strip = STRIP,
    .tile_rows = TILE_ROWS,
    .input = INPUT_DTYPE,
#ifdef INTEGER_AVX2
    .prepare_panel = ts_integer_split_panel,
#endif
    .multiply = ts_integer_multiply,
    .depthwise_place = ts_integer_depthwise_place,
    .depthwise = ts_integer_depthwise,
    .finish = ts_integer_end_block,
    .quantize = ts_integer_quantize,
    .dequantize = ts_integer_dequantize,
    .widen_range = ts_integer_widen_range,
    .flip_signs = ts_integer_flip_signs,
    .combine = ts_integer_combine,
    .largest = ts_integer_largest,
};
