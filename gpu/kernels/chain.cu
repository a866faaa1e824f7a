// A fused chain. Each thread computes all its elements before it stores any, so that their loads
// are in flight together.
KERNEL(ts_gpu_chain) {
    const int64 first = (int64)blockIdx.x * TS_GPU_BLOCK * TS_GPU_CHAIN_EACH + threadIdx.x;
    typedef decltype(chain(p, 0)) Out;
    Out results[TS_GPU_CHAIN_EACH];
    if (first >= p.size)
        return;
    UNROLL for (int i = 0; i < TS_GPU_CHAIN_EACH; i++) results[i] =
        chain(p, min(first + i * TS_GPU_BLOCK, p.size - 1));
    UNROLL for (int i = 0; i < TS_GPU_CHAIN_EACH; i++) if (first + i * TS_GPU_BLOCK < p.size)(
        (Out *)p.out)[first + i * TS_GPU_BLOCK] = results[i];
}
