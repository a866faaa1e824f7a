// Products with weights that are already packed. A panel of them stays in the nearest cache while
// the rows of a sweep over it, and each sweep fetches its share of the next panel from memory.
#include "base/threads.h"
#include "tensor/core/half.h"
#include "tensor/cpu/simd/floats.h"

enum {
    DEPTH = 768,               // steps of the inner axis at a time
    COLUMNS = 384,             // that are finished before the next are begun
    RESIDENT_BYTES = 96 << 10, // weights this few stay in the cache, and the rows go outside
    ROW_VECTORS = 8,           // sums that a single row works on
};

typedef struct {
    const float *a, *b, *bias, *addend;
    float *c;
    int64_t a_row, c_row, depth;
    int64_t first_stretch, stretch, gap; // of the rows of a
    int64_t last_lanes;                  // of the last vector
    const char *ahead;
    int64_t ahead_step;
    bool resumes; // c holds the sums so far
    bounds limits;
} tile;

INLINE floats load(const float *from, int64_t lanes) {
    return lanes == LANES ? AT(from) : load_first(from, lanes);
}

INLINE void write_vector(const tile *t, floats sums[TILE_ROWS][TILE_VECTORS], int rows, int j,
                         int64_t lanes) {
    const int64_t c_row = t->c_row;
    float *c = t->c + j * LANES;
    if (t->resumes) {
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] += load(c + i * c_row, lanes);
    }
    if (t->bias) {
        floats bias = load(t->bias + j * LANES, lanes);
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] += bias;
    }
    if (t->addend) {
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] +=
            load(t->addend + i * c_row + j * LANES, lanes);
    }
    floats least = splat(t->limits.least), most = splat(t->limits.most);
    UNROLL for (int i = 0; i < rows; i++) {
        if (lanes == LANES)
            AT(c + i * c_row) = clamp(sums[i][j], least, most);
        else
            store_first(c + i * c_row, clamp(sums[i][j], least, most), lanes);
    }
}

INLINE void multiply_fixed(const tile *t, int rows, int vectors) {
    floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const float *a = t->a, *b = t->b;
    const char *ahead = t->ahead;
    const int64_t a_row = t->a_row, depth = t->depth, ahead_step = t->ahead_step;
    UNROLL for (int i = 0; i < rows; i++) {
        __builtin_prefetch(t->c + i * t->c_row + vectors * LANES - 1, 1);
        if (t->addend)
            __builtin_prefetch(t->addend + i * t->c_row + vectors * LANES - 1);
    }
    for (int64_t p = 0, end = t->first_stretch;; a += t->gap) {
        do {
            __builtin_prefetch(ahead, 0, 2);
            UNROLL for (int i = 0; i < rows; i++) {
                UNROLL for (int j = 0; j < vectors; j++) sums[i][j] +=
                    a[i * a_row + p] * AT(b + j * LANES);
            }
            b += PANEL;
            ahead += ahead_step;
        } while (++p < end);
        if (p == depth)
            break;
        end = TS_MIN(end + t->stretch, depth);
    }
    UNROLL for (int j = 0; j < vectors; j++) {
        if (j < vectors - 1 || t->last_lanes == LANES)
            write_vector(t, sums, rows, j, LANES);
        else
            write_vector(t, sums, rows, j, t->last_lanes);
    }
}

INLINE void multiply_rows(const tile *t, int rows, int64_t vectors) {
    if (vectors == TILE_VECTORS)
        multiply_fixed(t, rows, TILE_VECTORS);
    else if (TILE_VECTORS == 2 || vectors == 1)
        multiply_fixed(t, rows, 1);
    else if (vectors == 2)
        multiply_fixed(t, rows, 2);
    else
        multiply_fixed(t, rows, TILE_VECTORS - 1);
}

static __attribute__((noinline)) void multiply(const tile *t, int64_t rows, int64_t vectors) {
    WITH_FIXED_ROWS(rows, multiply_rows(t, FIXED_ROWS, vectors));
}

// A lone row or two would wait on their own sums, so the last two tiles share what is left.
INLINE int64_t tile_height(int64_t rows_left) {
    return rows_left > TILE_ROWS && rows_left < TILE_ROWS + 3 ? rows_left / 2
                                                              : TS_MIN(rows_left, TILE_ROWS);
}

typedef struct {
    const ts_panel_product *p;
    int64_t first, column_end;
    int64_t start; // of step `first` in a row of a
    bool ends;     // with the last steps of the inner axis
    tile t;
} block;

INLINE void run_tile(block *k, int64_t i, int64_t rows, int64_t j) {
    const ts_panel_product *p = k->p;
    int64_t width = TS_MIN(PANEL, k->column_end - j), at = i * p->c_row + j;
    k->t.a = (const float *)p->a + i * p->a_row + k->start;
    k->t.b = (const float *)p->panels + j * p->k + k->first * PANEL;
    k->t.c = (float *)p->c + at;
    k->t.bias = k->ends && p->ending.bias ? p->ending.bias + j : NULL;
    k->t.addend = k->ends && p->ending.addend ? p->ending.addend + at : NULL;
    k->t.last_lanes = (width - 1) % LANES + 1;
    multiply(&k->t, rows, (width + LANES - 1) / LANES);
}

static void sweep_panels(block *k, int64_t column) {
    const ts_panel_product *p = k->p;
    k->t.ahead_step = ts_divide_up(CACHE_LINE, ts_divide_up(p->m, TILE_ROWS)) * PANEL / 16;
    for (int64_t j = column; j < k->column_end; j += PANEL) {
        int64_t next = j + PANEL < k->column_end ? (j + PANEL) * p->k + k->first * PANEL
                       : k->ends                 ? (j + PANEL) * p->k
                                                 : column * p->k + (k->first + k->t.depth) * PANEL;
        k->t.ahead = (const char *)((const float *)p->panels + next);
        for (int64_t i = 0, rows; i < p->m; i += rows) {
            run_tile(k, i, rows = tile_height(p->m - i), j);
            k->t.ahead += k->t.ahead_step * k->t.depth;
        }
    }
}

static void sweep_rows(block *k, int64_t column) {
    const ts_panel_product *p = k->p;
    k->t.ahead = p->panels;
    k->t.ahead_step = 0;
    for (int64_t i = 0, rows; i < p->m; i += rows) {
        rows = tile_height(p->m - i);
        for (int64_t j = column; j < k->column_end; j += PANEL)
            run_tile(k, i, rows, j);
    }
}

static int64_t steps_at_a_time(const ts_panel_product *p) {
    return ts_divide_up(p->k, ts_divide_up(p->k, p->most_steps ? p->most_steps : DEPTH));
}

static void run_columns(const ts_panel_product *p, int64_t column, int64_t end) {
    int64_t step = steps_at_a_time(p);
    bool resident =
        !p->streamed && p->k * (end - column) * 4 <= RESIDENT_BYTES && p->m > 4 * TILE_ROWS;
    block k = {p, .column_end = end,
               .t = {.a_row = p->a_row,
                     .c_row = p->c_row,
                     .stretch = p->stretch ? p->stretch : p->k,
                     .gap = p->gap}};
    for (; k.first < p->k; k.first += step) {
        k.t.depth = TS_MIN(step, p->k - k.first);
        k.start = k.first + k.first / k.t.stretch * p->gap;
        k.t.first_stretch = TS_MIN(k.t.stretch - k.first % k.t.stretch, k.t.depth);
        k.t.resumes = k.first > 0;
        k.ends = k.first + step >= p->k;
        k.t.limits = bounds_of(k.ends ? p->ending.activation : (ts_activation){0});
        (resident ? sweep_rows : sweep_panels)(&k, column);
    }
    ts_simd_activate((float *)p->c + column, p->c_row, p->m, end - column, p->ending.activation);
}

// A recurrent layer uses the same weights again and again. If they are a little too many for the
// cache, going through them back and forth finds the last ones still there.
static bool goes_backwards(const void *panels) {
    static _Thread_local const void *last_forwards;
    bool backwards = panels == last_forwards;
    last_forwards = backwards ? NULL : panels;
    return backwards;
}

// A vector of weights, from number `at` on.
INLINE floats weights_at(const void *panels, int64_t at, ts_dtype dtype) {
    if (dtype == TS_FLOAT32)
        return AT((const float *)panels + at);
    const uint16_t *from = (const uint16_t *)panels + at;
#ifdef __AVX512F__
    __m256i halves = _mm256_loadu_si256((const __m256i *)from);
    return dtype == TS_FLOAT16 ? (floats)_mm512_cvtph_ps(halves)
                               : (floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
#elif VECTOR_BYTES == 32
    __m128i halves = _mm_loadu_si128((const __m128i *)from);
    return dtype == TS_FLOAT16 ? (floats)_mm256_cvtph_ps(halves)
                               : (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
#else
    floats x = {0};
    for (int i = 0; i < LANES; i++)
        x[i] = dtype == TS_FLOAT16 ? ts_float16_widen(from[i]) : ts_bfloat16_widen(from[i]);
    return x;
#endif
}

// One row waits on memory alone, which serves several panels at once best. Gives the columns done.
INLINE int64_t run_row(const ts_panel_product *p, ts_dtype dtype) {
    const float *a = p->a;
    const int64_t k = p->k, done = p->n / (ROW_VECTORS * LANES) * (ROW_VECTORS * LANES);
    const bool backwards = goes_backwards(p->panels);
    for (int64_t count = 0; count < done; count += ROW_VECTORS * LANES) {
        const int64_t j = backwards ? done - ROW_VECTORS * LANES - count : count;
        floats sums[ROW_VECTORS] = {0};
        for (int64_t i = 0, at = j * k; i < k; i++, at += PANEL) {
            UNROLL for (int v = 0; v < ROW_VECTORS; v++) sums[v] +=
                a[i] * weights_at(p->panels,
                                  at + v / TILE_VECTORS * k * PANEL + v % TILE_VECTORS * LANES,
                                  dtype);
        }
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) AT((float *)p->c + j + v * LANES) = sums[v];
    }
    ts_simd_finish(p->c, p->c_row, 1, done, p->ending);
    return done;
}

void ts_simd_panel_product(const ts_panel_product *p) {
    bool is_one_row = p->m == 1 && !p->most_steps && !p->stretch;
    for (int64_t j = is_one_row ? run_row(p, TS_FLOAT32) : 0; j < p->n; j += COLUMNS)
        run_columns(p, j, TS_MIN(j + COLUMNS, p->n));
}

int64_t ts_simd_row_by_halves(const ts_panel_product *p, ts_dtype dtype) {
    return dtype == TS_FLOAT16 ? run_row(p, TS_FLOAT16) : run_row(p, TS_BFLOAT16);
}
