// Softmax and the normalisations of rows of ELEMENT, by TEAM threads each. The later passes over a
// row find it in the cache.
typedef ELEMENT T;

// Folds term(element) over the row.
template <class A, class Term, class Join>
inline A fold(const T *row, int64 width, A total, Term term, Join join) {
    for (int64 i = threadIdx.x % TEAM; i < width; i += TEAM)
        total = join(total, term(row[i]));
    return across(TEAM - 1, total, join);
}

template <class Term> inline double sum(const T *row, int64 width, Term term) {
    return fold(row, width, 0.0, term, [](double a, double b) { return a + b; });
}

KERNEL(ts_gpu_normalize) {
    // A team past the last row works on nothing, since its block may meet at barriers.
    const int64 row = thread_index() / TEAM, width = row < p.rows ? p.width : 0;
    const T *in = (const T *)p.in + row * p.width;
    T *out = (T *)p.out + row * p.width;
#if defined(SOFTMAX) || defined(LOG_SOFTMAX)
    const T most = fold(
        in, width, lowest<T>(), [](T a) { return a; }, [](T a, T b) { return LARGER(a, b); });
    const double total = sum(in, width, [=](T a) { return exp(a - most); });
#ifdef SOFTMAX
    const auto result = [=, scale = (T)(1 / total)](int64 i) { return exp(in[i] - most) * scale; };
#else
    const auto result = [=, shift = (T)log(total)](int64 i) { return in[i] - most - shift; };
#endif
#else
#ifdef LAYER_NORM
    const T mean = sum(in, width, [](T a) { return a; }) / p.width;
#else
    const T mean = 0;
#endif
    const T scale = rsqrt(
        sum(in, width, [=](T a) { return (double)(a - mean) * (a - mean); }) / p.width + p.epsilon);
    const T *weight = (const T *)p.weight, *bias = (const T *)p.bias;
    const auto result = [=](int64 i) {
        return (in[i] - mean) * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
    };
#endif
    for (int64 i = threadIdx.x % TEAM; i < width; i += TEAM)
        out[i] = result(i);
}
