// The tensor cores, for an ELEMENT of 16 bits. A warp multiplies a (16, 16) tile A by a (16, 8)
// tile B, and adds that to a (16, 8) tile of float32. Each tile is spread over the lanes'
// registers. Of the sums, a lane has columns 2 * (lane % 4) and the next, in rows lane / 4 and lane
// / 4 + 8.
//
// A row in shared memory is padded by 16 bytes, so that eight rows lie in different banks.
constexpr int ROW_PADDING = 8;

// Left to itself, the assembler spills a few registers to fit one more block.
#undef BOUNDS
#define BOUNDS __launch_bounds__(TS_GPU_BLOCK, 1)

typedef pack<ELEMENT, 8> chunk;
typedef pack<ELEMENT, 2> pair;

// Four (8, 8) tiles. Each lane gives the address of one of their 32 rows.
template <bool TRANSPOSED> inline void load_tiles(uint32 (&tiles)[4], const ELEMENT *row) {
    const uint32 address = __cvta_generic_to_shared(row);
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
                     : "r"(address)
                     : "memory");
}

// An A, from the (16, 16) at that corner.
template <int WIDTH>
inline void load_left(uint32 (&a)[4], const ELEMENT (*rows)[WIDTH], int row, int column) {
    load_tiles<false>(a, &rows[row + lane_index() % 16][column + lane_index() / 16 * 8]);
}

// Two Bs side by side, from a matrix that is stored with a row for each of their columns.
template <int WIDTH>
inline void load_right(uint32 (&b)[4], const ELEMENT (*rows)[WIDTH], int row, int column) {
    const int lane = lane_index();
    load_tiles<false>(b, &rows[row + lane % 8 + lane / 16 * 8][column + lane / 8 % 2 * 8]);
}

// The same, from one that is stored as it is multiplied.
template <int WIDTH>
inline void load_right_as_it_is(uint32 (&b)[4], const ELEMENT (*rows)[WIDTH], int row, int column) {
    load_tiles<true>(b, &rows[row + lane_index() % 16][column + lane_index() / 16 * 8]);
}

#ifdef NEEDS_SM_80
#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

inline void multiply_add(float (&sums)[4], const uint32 (&a)[4], const uint32 *b) {
    if constexpr (same<ELEMENT, float16>)
        MMA("f16");
    else
        MMA("bf16");
}
#else
// sm_75 has only float16, and half the depth.
inline void multiply_add(float (&sums)[4], const uint32 (&a)[4], const uint32 *b) {
    UNROLL for (int i = 0; i < 2; i++) {
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
    }
}
#endif
