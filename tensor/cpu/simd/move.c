// Moves a rectangle of elements between any two layouts. Only their size matters.
#include "tensor/cpu/simd/simd.h"

// Byte and word shuffles across 16-byte lanes are slow, so those sizes keep to one lane.
#define TYPE 1, uint8_t, 16, ~
#include "tensor/cpu/simd/move.inc"
#undef TYPE
#define TYPE 2, uint16_t, 16, ~
#include "tensor/cpu/simd/move.inc"
#undef TYPE
#define TYPE 4, uint32_t, VECTOR_BYTES, ~
#include "tensor/cpu/simd/move.inc"
#undef TYPE
#define TYPE 8, uint64_t, VECTOR_BYTES, ~
#include "tensor/cpu/simd/move.inc"
#undef TYPE
#define TYPE 16, __uint128_t, 0, ~
#include "tensor/cpu/simd/move.inc"
#undef TYPE

void ts_simd_move(const ts_plane *to, const ts_plane *from, int64_t rows, int64_t width) {
    static void (*const by_size[])(ts_plane, ts_plane, int64_t, int64_t) = {move_1, move_2, move_4,
                                                                            move_8, move_16};
    int size = ts_dtype_size(to->dtype);
    int64_t row_bytes = width * size;
    if (to->stride == size && from->stride == size &&
        (rows == 1 || (to->row_stride == row_bytes && from->row_stride == row_bytes)))
        memcpy(to->data, from->data, (size_t)(rows * row_bytes));
    else
        by_size[__builtin_ctz((unsigned)size)](*to, *from, rows, width);
}
