#include "tensor/module.h"

#include "tensor/cpu/simd/simd.h"

TS_MODULE_EXPORT(ts_loops) = {
    .name = ISA_NAME,
    .map = ts_simd_map,
    .cast = ts_simd_cast,
    .reduce = ts_simd_reduce,
    .gemm = ts_simd_gemm,
    .move = ts_simd_move,
    .sort = ts_simd_sort,
    .normalize = ts_simd_normalize,
    .random = ts_simd_random,
};
