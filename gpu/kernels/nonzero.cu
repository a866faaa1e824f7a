// The positions of a mask's true elements.
KERNEL(ts_gpu_nonzero) {
    const int64 i = thread_index();
    if (i < p.size && p.mask[i])
        p.out[p.ranks[i] - 1] = i;
}
