// The template of normalize.c.
#define LEAST_EXPONENT FIELD(2, TYPE)
#define FOLD(name) \
    ts_simd_reduce[sizeof(T) == 4 ? TS_FLOAT32 : TS_FLOAT64]->folds[TS_REDUCE_##name].rows

static void NAME(softmax)(int64_t n, const T *in, T *out, bool logarithm) {
    T most = -INFINITY;
    double total = 0;
    FOLD(max)(1, n, in, 0, &most);
    // Separate loops, or the compiler would put exp() under the condition and not vectorise it.
    SIMD for (int64_t i = 0; i < n; i++) out[i] =
        in[i] - most < LEAST_EXPONENT ? LEAST_EXPONENT : in[i] - most;
    SIMD for (int64_t i = 0; i < n; i++) out[i] = exp(out[i]);
    if (logarithm) {
        // The largest element's term is 1, which would swallow the others if they are tiny.
        int64_t ones = 0;
        for (int64_t i = 0; i < n; i++)
            ones += in[i] - most == 0;
        SIMD for (int64_t i = 0; i < n; i++) out[i] =
            (in[i] - most == 0) | (in[i] - most < LEAST_EXPONENT) ? 0 : out[i];
        FOLD(sum)(1, n, out, 0, &total);
        T shift = (T)log1p((double)(ones - 1) + total);
        SIMD for (int64_t i = 0; i < n; i++) out[i] = in[i] - most - shift;
    } else {
        FOLD(sum)(1, n, out, 0, &total);
        T scale = (T)(1 / total);
        SIMD for (int64_t i = 0; i < n; i++) out[i] =
            (in[i] - most < LEAST_EXPONENT ? 0 : out[i]) * scale;
    }
}

static void NAME(standardize)(const ts_normalize_rows *rows, const T *in, T *out) {
    const T *weight = rows->weight, *bias = rows->bias;
    int64_t n = rows->width;
    double sum = 0, squares = 0;
    if (rows->how.kind == TS_LAYER_NORM)
        FOLD(sum)(1, n, in, 0, &sum);
    T mean = (T)(sum / (double)n);
    SIMD for (int64_t i = 0; i < n; i++) out[i] = in[i] - mean;
    FOLD(sum_squares)(1, n, out, 0, &squares);
    T scale = (T)(1 / sqrt(squares / (double)n + rows->how.epsilon));
    for (int64_t i = 0; i < n; i++)
        out[i] = out[i] * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
}

static void NAME(normalize)(const ts_normalize_rows *rows) {
    for (int64_t r = 0; r < rows->rows; r++) {
        const T *in = (const T *)rows->in + r * rows->width;
        T *out = (T *)rows->out + r * rows->width;
        if (rows->how.kind == TS_SOFTMAX || rows->how.kind == TS_LOG_SOFTMAX)
            NAME(softmax)(rows->width, in, out, rows->how.kind == TS_LOG_SOFTMAX);
        else
            NAME(standardize)(rows, in, out);
    }
}
