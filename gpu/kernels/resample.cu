// Resizing along one axis: each ELEMENT of the result is a weighted sum of a few of the input's.
KERNEL(ts_gpu_resample) {
    const int64 item = thread_index(), cell = item / p.inner % p.to;
    if (item >= p.size)
        return;
    const ELEMENT *lane =
        (const ELEMENT *)p.in + item / p.inner / p.to * p.from * p.inner + item % p.inner;
    ELEMENT total = 0;
    for (int64 at = cell; at < p.taps * p.to; at += p.to)
        total += ((const ELEMENT *)p.weights)[at] * lane[p.positions[at] * p.inner];
    ((ELEMENT *)p.out)[item] = total;
}
