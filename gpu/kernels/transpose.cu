// A transposed copy of WORD elements, through a tile in shared memory, so that both the reads and
// the writes run along rows.
KERNEL(ts_gpu_transpose) {
    constexpr int SIDE = TS_GPU_TILE, STEP = TS_GPU_BLOCK / SIDE;
    __shared__ WORD tile[SIDE][SIDE + 1]; // the extra column spreads a column over all banks
    const uint32 across = (p.columns + SIDE - 1) / SIDE, down = (p.rows + SIDE - 1) / SIDE;
    const int64 column = (int64)(blockIdx.x % across) * SIDE,
                row = (int64)(blockIdx.x / across % down) * SIDE;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    int64 at[2];
    seek<2>(p.nest, blockIdx.x / across / down, at);
    const WORD *in = (const WORD *)p.in + at[1] + (column + y) * p.in_stride + row + x;
    UNROLL for (int i = 0; i < SIDE; i += STEP) {
        if (column + y + i < p.columns && row + x < p.rows)
            tile[y + i][x] = in[i * p.in_stride];
    }
    __syncthreads();
    WORD *out = (WORD *)p.out + at[0] + (row + y) * p.out_stride + column + x;
    UNROLL for (int i = 0; i < SIDE; i += STEP) {
        if (row + y + i < p.rows && column + x < p.columns)
            out[i * p.out_stride] = tile[x][y + i];
    }
}
