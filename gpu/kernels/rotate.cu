// Rotary positions, by a warp for each head of each token.
#include "gpu/kernels/rotate.cuh"

KERNEL(ts_gpu_rotate) {
    enum { OUT, IN, ANGLES, POSITIONS };
    const int64 row = thread_index() / TS_GPU_WARP;
    if (row >= p.nest.size)
        return;
    int64 at[TS_GPU_OPERANDS];
    seek<TS_GPU_OPERANDS>(p.nest, row, at);
    if (p.positions) {
        const int64 position = p.positions[at[POSITIONS]];
        at[ANGLES] += (position < 0 ? position + p.table_rows : position) * p.table_stride;
    }
    const ELEMENT *cosines = (const ELEMENT *)p.cosines + at[ANGLES];
    const ELEMENT *sines = (const ELEMENT *)p.sines + at[ANGLES];
    for (int i = lane_index(); i < p.depth; i += TS_GPU_WARP)
        ((ELEMENT *)p.out)[at[OUT] + i] = convert<ELEMENT>(
            rotated((const ELEMENT *)p.in + at[IN], 1, i, cosines, sines, p.pairs, p.interleaved));
}
