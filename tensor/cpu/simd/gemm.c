// Matrix products. A block of b is packed into panels that stay in the second-level cache; six rows
// of a, read where they lie, sweep over them while a tile of c is held in registers.
#include "base/heap.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "tensor/cpu/simd/simd.h"

enum {
    CACHE_LINE = 64,
    TILE_ROWS = 6,
    TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, // 24 of 32 registers, or 12 of 16
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES,
    DEPTH = 512,                                   // of a packed block
    BLOCK_BYTES = VECTOR_BYTES == 64 ? 1024 : 512, // its width
    STREAMS = 8, // rows of b read side by side when it is not packed
};

#define TYPE float32, float, TS_FLOAT32, ~
#include "tensor/cpu/simd/gemm.inc"
#undef TYPE
#define TYPE float64, double, TS_FLOAT64, ~
#include "tensor/cpu/simd/gemm.inc"
#undef TYPE
#define TYPE int64, uint64_t, TS_INT64, ~
#include "tensor/cpu/simd/gemm.inc"
#undef TYPE

const ts_gemm_loops *const ts_simd_gemm[TS_NATIVE_COUNT] = {
    [TS_INT64] = &loops_int64, [TS_FLOAT32] = &loops_float32, [TS_FLOAT64] = &loops_float64};
