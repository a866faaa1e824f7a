// The products that cuBLAS does not make: those of integers, and those with an axis past 2^31.
KERNEL(ts_gpu_matmul) {
    const int64 item = thread_index(), batch = item / p.n / p.m;
    if (batch >= p.nest.size)
        return;
    int64 at[2];
    seek<2>(p.nest, batch, at);
    const ELEMENT *a = (const ELEMENT *)p.a + at[0] + item / p.n % p.m * p.a_row,
                  *b = (const ELEMENT *)p.b + at[1] + item % p.n * p.b_column;
    TOTAL total = 0;
    for (int64 i = 0; i < p.k; i++)
        total += (TOTAL)widen(a[i * p.a_column]) * widen(b[i * p.b_row]);
    ((ELEMENT *)p.out)[item] = convert<ELEMENT>(total);
}
