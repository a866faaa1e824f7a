// The template of reduce.c.

#define REDUCTION(name, rule, on_complex, identity, term, merge, help)                           \
    TS_WHEN(APPLIES(rule, on_complex), LOOPS(TOTAL_##rule, NAME(term_##name), NAME(join_##name), \
                                             name, identity, term, merge))

#define LOOPS(A, TERM, JOIN, name, identity, term, merge)                                         \
    INLINE A TERM(A a) {                                                                          \
        return term;                                                                              \
    }                                                                                             \
    INLINE A JOIN(A a, A b) {                                                                     \
        return merge;                                                                             \
    }                                                                                             \
    static void NAME(start_##name)(int64_t n, void *totals) {                                     \
        for (int64_t i = 0; i < n; i++)                                                           \
            ((A *)totals)[i] = identity;                                                          \
    }                                                                                             \
    static __attribute__((noinline)) A NAME(vectors_##name)(int64_t n, const T *in) {             \
        A lanes[LANES(A)];                                                                        \
        for (int l = 0; l < LANES(A); l++)                                                        \
            lanes[l] = identity;                                                                  \
        for (int64_t i = 0; i < n; i += LANES(A)) {                                               \
            SIMD for (int l = 0; l < LANES(A); l++) lanes[l] = JOIN(lanes[l], TERM(in[i + l]));   \
        }                                                                                         \
        UNROLL for (int half = LANES(A) / 2; half > 0; half /= 2) for (int l = 0; l < half; l++)  \
            lanes[l] = JOIN(lanes[l], lanes[l + half]);                                           \
        return lanes[0];                                                                          \
    }                                                                                             \
    static void NAME(rows_##name)(int64_t rows, int64_t width, const void *in, int64_t stride,    \
                                  void *totals) {                                                 \
        int64_t whole = width - width % LANES(A);                                                 \
        for (int64_t r = 0; r < rows; r++) {                                                      \
            const T *row = (const T *)in + r * stride;                                            \
            A total = whole ? NAME(vectors_##name)(whole, row) : (identity);                      \
            for (int64_t i = whole; i < width; i++)                                               \
                total = JOIN(total, TERM(row[i]));                                                \
            ((A *)totals)[r] = JOIN(((A *)totals)[r], total);                                     \
        }                                                                                         \
    }                                                                                             \
    static void NAME(columns_##name)(int64_t rows, int64_t width, const void *in, int64_t stride, \
                                     void *totals) {                                              \
        A *t = totals;                                                                            \
        int64_t r = 0;                                                                            \
        for (; r + 4 <= rows; r += 4) {                                                           \
            const T *p = (const T *)in + r * stride, *q = p + 2 * stride;                         \
            SIMD for (int64_t i = 0; i < width; i++) t[i] =                                       \
                JOIN(t[i], JOIN(JOIN(TERM(p[i]), TERM(p[stride + i])),                            \
                                JOIN(TERM(q[i]), TERM(q[stride + i]))));                          \
        }                                                                                         \
        for (; r < rows; r++) {                                                                   \
            SIMD for (int64_t i = 0; i < width; i++) t[i] =                                       \
                JOIN(t[i], TERM(((const T *)in)[r * stride + i]));                                \
        }                                                                                         \
    }                                                                                             \
    static void NAME(merge_##name)(int64_t n, void *totals, const void *others) {                 \
        for (int64_t i = 0; i < n; i++)                                                           \
            ((A *)totals)[i] = JOIN(((A *)totals)[i], ((const A *)others)[i]);                    \
    }                                                                                             \
    static void NAME(scan_##name)(int64_t n, void *total, void *values) {                         \
        A running = *(A *)total;                                                                  \
        for (int64_t i = 0; i < n; i++)                                                           \
            ((A *)values)[i] = running = JOIN(running, TERM(((A *)values)[i]));                   \
        *(A *)total = running;                                                                    \
    }
#include "tensor/ops/reductions.def"
#undef REDUCTION

#if CLASS != CLASS_COMPLEX
// The first NaN wins, and otherwise the first of equals.
#define BEATS(a, order, best) (((a)order(best)) | (((a) != (a)) & ((best) == (best))))

// The place of the first element that is `wanted` or NaN, which there must be.
static int64_t NAME(find)(int64_t n, const T *row, T wanted) {
    enum { GROUP = 64 };
    int64_t at = 0;
    for (; at + GROUP <= n; at += GROUP) {
        int is_here = 0;
        for (int i = 0; i < GROUP; i++)
            is_here |= (row[at + i] == wanted) | (row[at + i] != row[at + i]);
        if (is_here)
            break;
    }
    while (row[at] != wanted && row[at] == row[at])
        at++;
    return at;
}

// A row is searched by blocks at the speed of a reduction, and then the winning block again.
#define EXTREME(name, order)                                                                     \
    static int64_t NAME(row_##name)(int64_t n, const void *in) {                                 \
        const T *row = in;                                                                       \
        T best = row[0];                                                                         \
        int64_t at = 0;                                                                          \
        for (int64_t first = 0; first < n; first += 2048) {                                      \
            T own = best;                                                                        \
            NAME(rows_##name)(1, TS_MIN(n - first, 2048), row + first, 0, &own);                 \
            if (BEATS(own, order, best)) {                                                       \
                best = own;                                                                      \
                at = first;                                                                      \
            }                                                                                    \
        }                                                                                        \
        return at + NAME(find)(n - at, row + at, best);                                          \
    }                                                                                            \
    static void NAME(across_##name)(int64_t rows, int64_t width, const void *in, int64_t stride, \
                                    int64_t *out) {                                              \
        T best[TS_PATCH];                                                                        \
        memcpy(best, in, (size_t)width * sizeof(T));                                             \
        memset(out, 0, (size_t)width * sizeof *out);                                             \
        for (int64_t r = 1; r < rows; r++) {                                                     \
            SIMD for (int64_t i = 0; i < width; i++) {                                           \
                T a = ((const T *)in)[r * stride + i];                                           \
                int wins = BEATS(a, order, best[i]);                                             \
                best[i] = wins ? a : best[i];                                                    \
                out[i] = wins ? r : out[i];                                                      \
            }                                                                                    \
        }                                                                                        \
    }
EXTREME(max, >)
EXTREME(min, <)
#endif

#define REDUCTION(name, rule, on_complex, identity, term, merge, help)            \
    TS_WHEN(APPLIES(rule, on_complex),                                            \
            .folds[TS_REDUCE_##name] = {NAME(start_##name), NAME(rows_##name),    \
                                        NAME(columns_##name), NAME(merge_##name), \
                                        NAME(scan_##name)}, )
static const ts_reduce_loops NAME(table)[] = {{
#include "tensor/ops/reductions.def"
#if CLASS != CLASS_COMPLEX
    .smallest = {NAME(row_min), NAME(across_min)},
    .largest = {NAME(row_max), NAME(across_max)},
#endif
}};
#undef REDUCTION
