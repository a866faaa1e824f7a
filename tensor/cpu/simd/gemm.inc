// The template of gemm.c. TYPE gives a name, the element type and its dtype.
#define DTYPE FIELD(2, TYPE)
#define SIZE ((int64_t)sizeof(T))
#define LANES (VECTOR_BYTES / SIZE)
#define PANEL (PANEL_BYTES / SIZE)
#define V NAME(vector)

typedef T V __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

typedef struct {
    const T *a, *b;
    T *c;
    int64_t a_row, b_row, c_row, depth;
    bool add; // to what c holds
} NAME(tile);

INLINE void NAME(multiply_fixed)(const NAME(tile) * t, int rows, int vectors) {
    V sums[TILE_ROWS][TILE_VECTORS] = {0};
    const T *a = t->a, *b = t->b;
    const int64_t a_row = t->a_row, b_row = t->b_row, depth = t->depth;
    UNROLL for (int i = 0; i < rows; i++) {
        for (int line = 0; line <= vectors * VECTOR_BYTES / CACHE_LINE; line++)
            __builtin_prefetch((const char *)(t->c + i * t->c_row) + line * CACHE_LINE, 1);
    }
    for (int64_t p = 0; p < depth; p++, b += b_row) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] +=
                a[i * a_row + p] * ((const V *)b)[j];
        }
    }
    const NAME(tile) own = *t;
    UNROLL for (int i = 0; i < rows; i++) {
        V *c = (V *)(own.c + i * own.c_row);
        UNROLL for (int j = 0; j < vectors; j++) {
            if (own.add)
                sums[i][j] += c[j];
            c[j] = sums[i][j];
        }
    }
}

INLINE void NAME(multiply_rows)(const NAME(tile) * t, int rows, int64_t vectors) {
    if (vectors == TILE_VECTORS)
        NAME(multiply_fixed)(t, rows, TILE_VECTORS);
    else if (TILE_VECTORS == 2 || vectors == 1)
        NAME(multiply_fixed)(t, rows, 1);
    else if (vectors == 2)
        NAME(multiply_fixed)(t, rows, 2);
    else
        NAME(multiply_fixed)(t, rows, TILE_VECTORS - 1);
}

static void NAME(multiply_vectors)(const NAME(tile) * t, int64_t rows, int64_t vectors) {
    WITH_FIXED_ROWS(rows, NAME(multiply_rows)(t, FIXED_ROWS, vectors));
}

// The rows of b must be readable up to a whole vector.
static void NAME(multiply)(NAME(tile) t, int64_t rows, int64_t width) {
    if (width % LANES == 0) {
        NAME(multiply_vectors)(&t, rows, width / LANES);
        return;
    }
    T edge[TILE_ROWS][PANEL];
    NAME(tile) apart = {t.a, t.b, edge[0], t.a_row, t.b_row, PANEL, t.depth, false};
    NAME(multiply_vectors)(&apart, rows, width / LANES + 1);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j++)
            t.c[i * t.c_row + j] = t.add ? t.c[i * t.c_row + j] + edge[i][j] : edge[i][j];
}

static void NAME(copy_matrix)(T *to, int64_t to_row, const T *from, int64_t row, int64_t column,
                              int64_t rows, int64_t width) {
    ts_simd_move(&(ts_plane){(char *)to, to_row * SIZE, SIZE, DTYPE},
                 &(ts_plane){(char *)from, row * SIZE, column * SIZE, DTYPE}, rows, width);
}

static int64_t NAME(panel_width)(int64_t columns_left) {
    return TS_MIN(PANEL, (columns_left + LANES - 1) / LANES * LANES);
}

static void NAME(pack)(T *panels, const ts_gemm *g, int64_t first, int64_t depth) {
    const T *b = (const T *)g->b + first * g->b_row;
    int64_t whole = g->b_column == 1 ? g->n / PANEL * PANEL : 0;
    for (int64_t p = 0; p < depth; p++)
        for (int64_t j = 0; j < whole; j += PANEL)
            memcpy(panels + j * depth + p * PANEL, b + p * g->b_row + j, PANEL_BYTES);
    for (int64_t j = whole; j < g->n; j += PANEL) {
        int64_t width = TS_MIN(PANEL, g->n - j), padded = NAME(panel_width)(width);
        if (padded > width)
            memset(panels + j * depth, 0, (size_t)(depth * padded * SIZE));
        NAME(copy_matrix)
        (panels + j * depth, padded, b + j * g->b_column, g->b_row, g->b_column, depth, width);
    }
}

// The rows of a that the next sweep reads would come from memory just when they are needed. Each
// panel of this sweep asks for its share of them.
INLINE void NAME(prefetch_share)(const T *next, int64_t a_row, int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; p += CACHE_LINE / SIZE) {
        UNROLL for (int i = 0; i < TILE_ROWS; i++) __builtin_prefetch(next + i * a_row + p, 0, 2);
    }
}

// Adds `depth` steps of the inner axis, from `first`, to c. Without `panels`, b is read in place.
static void NAME(sweep)(const ts_gemm *g, const T *panels, int64_t first, int64_t depth) {
    // The rows of a transposed `a` are gathered for several tiles at once: enough to be moved as
    // whole vectors, and to use most of each cache line that is read.
    enum { GATHERED_ROWS = 4 * TILE_ROWS, GATHERED_ROW = DEPTH + LANES };
    T gathered[GATHERED_ROWS * GATHERED_ROW];
    const int64_t line = CACHE_LINE / SIZE,
                  share = ts_divide_up(depth, ts_divide_up(g->n, PANEL) * line) * line;
    for (int64_t i = 0; i < g->m; i += TILE_ROWS) {
        int64_t rows = TS_MIN(TILE_ROWS, g->m - i);
        NAME(tile)
        t = {.a = (const T *)g->a + i * g->a_row + first * g->a_column,
             .a_row = g->a_row,
             .c_row = g->c_row,
             .depth = depth,
             .add = first > 0};
        if (g->a_column != 1) {
            if (i % GATHERED_ROWS == 0) {
                int64_t count = TS_MIN(GATHERED_ROWS, g->m - i);
                NAME(copy_matrix)(gathered, GATHERED_ROW, t.a, g->a_row, g->a_column, count, depth);
            }
            t.a = gathered + i % GATHERED_ROWS * GATHERED_ROW;
            t.a_row = GATHERED_ROW;
        }
        bool has_next = g->a_column == 1 && i + 2 * TILE_ROWS <= g->m;
        for (int64_t j = 0, asked = 0; j < g->n; j += PANEL, asked += share) {
            if (has_next)
                NAME(prefetch_share)
            (t.a + TILE_ROWS * t.a_row, t.a_row, asked, TS_MIN(asked + share, depth));
            t.b = panels ? panels + j * depth : (const T *)g->b + first * g->b_row + j;
            t.b_row = panels ? NAME(panel_width)(g->n - j) : g->b_row;
            t.c = (T *)g->c + i * g->c_row + j;
            NAME(multiply)(t, rows, TS_MIN(PANEL, g->n - j));
        }
    }
}

static ts_status NAME(run_packed)(const ts_gemm *g) {
    _Alignas(64) T small[32768 / sizeof(T)];
    int64_t step = ts_divide_up(g->k, ts_divide_up(g->k, DEPTH)),
            count = step * ts_divide_up(g->n, LANES) * LANES;
    T *panels = count <= TS_COUNT(small) ? small : ts_heap_alloc((size_t)count, sizeof(T));
    ts_status status = panels ? TS_OK : TS_FAILED;
    for (int64_t first = 0; status == TS_OK && first < g->k; first += step) {
        NAME(pack)(panels, g, first, TS_MIN(step, g->k - first));
        NAME(sweep)(g, panels, first, TS_MIN(step, g->k - first));
        status = first + step < g->k ? ts_interrupt_check() : TS_OK;
    }
    if (panels != small)
        free(panels);
    return status;
}

// One row of a: the rows of b are scaled and added up, several at a pass.
static ts_status NAME(run_row)(const ts_gemm *g) {
    T *c = (T *)g->c;
    const T *a = (const T *)g->a, *b = (const T *)g->b;
    const int64_t n = g->n, b_row = g->b_row;
    memset(c, 0, (size_t)(n * SIZE));
    int64_t p = 0;
    for (; p + STREAMS <= g->k; p += STREAMS, b += STREAMS * b_row) {
        T scales[STREAMS];
        UNROLL for (int s = 0; s < STREAMS; s++) scales[s] = a[(p + s) * g->a_column];
        SIMD for (int64_t j = 0; j < n; j++) {
            T sum = 0;
            UNROLL for (int s = 0; s < STREAMS; s++) sum += scales[s] * b[s * b_row + j];
            c[j] += sum;
        }
    }
    for (; p < g->k; p++, b += b_row) {
        SIMD for (int64_t j = 0; j < n; j++) c[j] += a[p * g->a_column] * b[j];
    }
    return TS_OK;
}

// With few rows, packing b would cost as much as using it. Columns past the last whole vector
// cannot be read in place.
static ts_status NAME(run_streamed)(const ts_gemm *g) {
    ts_gemm body = *g, edge = *g;
    body.n = g->n / LANES * LANES;
    for (int64_t first = 0; body.n && first < g->k; first += STREAMS)
        NAME(sweep)(&body, NULL, first, TS_MIN(STREAMS, g->k - first));
    edge.n -= body.n, edge.b += body.n * SIZE, edge.c += body.n * SIZE;
    return edge.n ? NAME(run_packed)(&edge) : TS_OK;
}

// Dot products of a row with `count` columns. Lanes are added up every so often, for accuracy.
INLINE void NAME(dots)(const T *a, const T *b, int64_t b_column, int64_t k, T *c, int count) {
    T totals[4] = {0};
    int64_t p = 0;
    while (p + LANES <= k) {
        V sums[4] = {0};
        for (int64_t end = TS_MIN(k, p + 8192); p + LANES <= end; p += LANES) {
            UNROLL for (int j = 0; j < count; j++) sums[j] +=
                *(const V *)(a + p) * *(const V *)(b + j * b_column + p);
        }
        UNROLL for (int j = 0; j < count; j++) {
            T sum = 0;
            UNROLL for (int l = 0; l < LANES; l++) sum += sums[j][l];
            totals[j] += sum;
        }
    }
    for (int j = 0; j < count; j++) {
        for (int64_t q = p; q < k; q++)
            totals[j] += a[q] * b[j * b_column + q];
        c[j] = totals[j];
    }
}

static ts_status NAME(run_dots)(const ts_gemm *g) {
    for (int64_t j = 0; j < g->n; j += j + 4 <= g->n ? 4 : 1) {
        for (int64_t i = 0; i < g->m; i++) {
            const T *a = (const T *)g->a + i * g->a_row, *b = (const T *)g->b + j * g->b_column;
            if (j + 4 <= g->n)
                NAME(dots)(a, b, g->b_column, g->k, (T *)g->c + i * g->c_row + j, 4);
            else
                NAME(dots)(a, b, g->b_column, g->k, (T *)g->c + i * g->c_row + j, 1);
        }
    }
    return TS_OK;
}

static ts_status NAME(run)(const ts_gemm *g) {
    if (g->few_rows && g->b_row == 1 && g->a_column == 1 && g->k >= 4 * LANES)
        return NAME(run_dots)(g);
    if (!g->few_rows || g->b_column != 1)
        return NAME(run_packed)(g);
    return g->m == 1 ? NAME(run_row)(g) : NAME(run_streamed)(g);
}

static const ts_gemm_loops NAME(loops) = {NAME(run), TILE_ROWS, BLOCK_BYTES / SIZE, DEPTH};
