// The table of loops that one instruction set's module exports.
#include "base/module.h"

#include "tensor/cpu/simd/floats.h"

TS_MODULE_EXPORT(ts_loops) = {
    .name = ISA_NAME,
    .map = ts_simd_map,
    .cast = ts_simd_cast,
    .reduce = ts_simd_reduce,
    .gemm = ts_simd_gemm,
    .move = ts_simd_move,
    .sort = ts_simd_sort,
    .normalize = ts_simd_normalize,
    .tally = ts_simd_tally_columns,
    .random = ts_simd_random,
    .layers = {LANES, PANEL, TILE_ROWS, ts_simd_panel_product, ts_simd_row_by_halves,
               &ts_simd_coded, ts_simd_finish, ts_simd_depthwise, ts_simd_largest, ts_simd_average,
               ts_simd_winograd_in, ts_simd_winograd_out, ts_simd_weigh_scores, ts_simd_scale_row,
               ts_simd_add_scaled_row, ts_simd_score_keys, ts_simd_sum_values},
};
