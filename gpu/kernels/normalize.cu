// Softmax and the normalisations of rows of ELEMENT, by TEAM threads each, with sums in TOTAL. A
// thread takes VECTOR neighbours at a time. The later passes over a row find it in the cache.
typedef computed<ELEMENT> T;
typedef pack<ELEMENT, VECTOR> vector;

// Left to itself, the assembler spills a few registers to fit one more block.
#undef BOUNDS
#define BOUNDS __launch_bounds__(TS_GPU_BLOCK, 2)

// Folds term(element) over the row.
template <class A, class Term, class Join>
inline A fold(const vector *row, int64 length, A total, Term term, Join join) {
    for (int64 i = threadIdx.x % TEAM; i < length; i += TEAM) {
        const vector given = row[i];
        UNROLL for (ELEMENT a : given.items) total = join(total, term(widen(a)));
    }
    return across(TEAM - 1, total, join);
}

template <class Total, class Term> inline Total sum(const vector *row, int64 length, Term term) {
    return fold(row, length, (Total)0, term, [](Total a, Total b) { return a + b; });
}

// Gives the variance plus epsilon, and sets *mean.
template <class Total>
inline Total spread_of(const ts_gpu_normalize &p, const vector *row, int64 length, T *mean) {
    T centre = 0;
#ifdef LAYER_NORM
    // What the first mean misses is small, and so is summed well even in float32.
    const T rough = sum<Total>(row, length, [](T a) { return a; }) / p.width;
    centre = rough + sum<Total>(row, length, [=](T a) { return (Total)a - rough; }) / p.width;
#endif
    *mean = centre;
    const auto square = [=](T a) { return (Total)(a - centre) * (a - centre); };
    return sum<Total>(row, length, square) / p.width + (Total)p.epsilon;
}

// Each thread later reads only what it has written itself.
inline void add(vector *sums, const vector *row, const vector *addend, int64 length) {
    for (int64 i = threadIdx.x % TEAM; i < length; i += TEAM) {
        vector a = row[i];
        const vector b = addend[i];
        UNROLL for (int k = 0; k < VECTOR; k++) {
            a.items[k] = convert<ELEMENT>(widen(a.items[k]) + widen(b.items[k]));
        }
        sums[i] = a;
    }
}

KERNEL(ts_gpu_normalize) {
    // A team past the last row works on nothing, since its block may meet at barriers.
    const int64 row = thread_index() / TEAM, start = row * (p.width / VECTOR);
    const int64 length = row < p.rows ? p.width / VECTOR : 0;
    const vector *in = (const vector *)p.in + start;
    if (p.addend) {
        add((vector *)p.sum + start, in, (const vector *)p.addend + start, length);
        in = (const vector *)p.sum + start;
    }
#if defined(SOFTMAX) || defined(LOG_SOFTMAX)
    const T most = fold(
        in, length, lowest<T>(), [](T a) { return a; }, [](T a, T b) { return LARGER(a, b); });
#ifdef SOFTMAX
    const TOTAL total = sum<TOTAL>(in, length, [=](T a) { return exp(a - most); });
    const auto result = [=, scale = (T)(1 / total)](T a) { return exp(a - most) * scale; };
#else
    // The largest element's term is 1, which would swallow the others if they are tiny.
    const TOTAL ones = sum<TOTAL>(in, length, [=](T a) { return (T)(a - most == 0); });
    const TOTAL rest =
        sum<TOTAL>(in, length, [=](T a) { return a - most == 0 ? (T)0 : exp(a - most); });
    const auto result = [=, shift = (T)log1p(ones - 1 + rest)](T a) { return a - most - shift; };
#endif
#else
    T mean;
    const TOTAL spread = spread_of<TOTAL>(p, in, length, &mean);
    T scale = rsqrt(spread);
    if (same<TOTAL, float> && !(spread > 0x1p-100F && spread < INFINITY)) // squares out of range
        scale = rsqrt(spread_of<double>(p, in, length, &mean));
    const auto result = [=](T a) { return (a - mean) * scale; };
#endif
    for (int64 i = threadIdx.x % TEAM; i < length; i += TEAM) {
        vector values = in[i], weight = {}, bias = {};
        if (p.weight)
            weight = ((const vector *)p.weight)[i];
        if (p.bias)
            bias = ((const vector *)p.bias)[i];
        UNROLL for (int k = 0; k < VECTOR; k++) {
            const T factor = p.weight ? widen(weight.items[k]) : 1;
            values.items[k] =
                convert<ELEMENT>(result(widen(values.items[k])) * factor + widen(bias.items[k]));
        }
        ((vector *)p.out)[start + i] = values;
    }
}
