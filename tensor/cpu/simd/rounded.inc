// Products of block-quantised weights with rows that are rounded to bytes. The file that includes
// this says how its instructions multiply quads:
//
//   TARGET          the attribute of a function that uses them
//   LOOPS           the name of the table to define
//   SIGNS_BYTES     whether they need codes of 8 bits as signed, less their middle
//   partial         a type for sums of products
//   CHAIN(bits)     how many quads' products that type can take
//   start_partial(sums), add_products(partial, codes, input, bits), end_partial(sums, partial)
//
// A row gives the same result alone as among others, since both do the same steps in the same
// order.

#define KERNEL INLINE TARGET

// Many rows work on a strip of columns, and a tile of rows, whose sums are registers.
enum { STRIP_VECTORS = TS_MAX(2, PANEL_VECTORS), STRIP = STRIP_VECTORS * LANES };
#if VECTOR_BYTES == 64
enum { STRIP_ROWS = 6 };
#elif VECTOR_BYTES == 32
enum { STRIP_ROWS = 4 };
#else
enum { STRIP_ROWS = 2 };
#endif

// A run of a strip, with a byte for each code.
typedef struct {
    words quads[QUADS][STRIP_VECTORS];
    floats scales[STRIP_VECTORS], offsets[STRIP_VECTORS];
} unpacked_run;

_Static_assert(sizeof(unpacked_run) <= TS_UNPACKED_RUN_BYTES, "the scratch memory must hold it");
_Static_assert(TS_CODED_ROWS % STRIP_ROWS == 0, "the rows must be padded to whole tiles");

KERNEL words read_operand(const uint32_t *step, int bits, int quad) {
    words codes = read_quad(step, bits, quad);
    if (SIGNS_BYTES && bits == 8)
        codes ^= 0x80808080u;
    return codes;
}

// Starting here takes the middle off every code.
KERNEL ints first_sums(const ts_rounded_run *in, int bits) {
    return (ints){0} + (SIGNS_BYTES && bits == 8 ? 0 : in->correction);
}

KERNEL floats add_scaled(floats results, ints sums, floats scales, const ts_rounded_run *in) {
    return results + __builtin_convertvector(sums, floats) * (scales * in->scale);
}

// One row.

KERNEL ints sum_run(const uint32_t *step, int first_quad, const ts_rounded_run *in, int bits,
                    int run) {
    const int chain = TS_MIN(CHAIN(bits), run / 4);
    ints sums = first_sums(in, bits);
    UNROLL for (int first = 0; first < run / 4; first += chain) {
        partial part = start_partial(sums);
        UNROLL for (int q = first; q < first + chain; q++) part = add_products(
            part, read_operand(step, bits, first_quad + q), (ints){0} + in->quads[q], bits);
        sums = end_partial(sums, part);
    }
    return sums;
}

KERNEL void row_by_panel(const ts_coded_product *p, int64_t j, int bits, int run) {
    const ts_coded_panels *w = p->weights;
    const ts_rounded_run *in = p->rows;
    floats results[PANEL_VECTORS] = {0};
    cursor at = cursor_at(w, p->column + j);
    for (int64_t step = 0; step < w->steps; step++) {
        fetch_ahead(w, &at, bits);
        UNROLL for (int quad = 0; quad < QUADS; quad += run / 4) {
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                ints sums = sum_run(at.step + v * LANES, quad, in, bits, run);
                floats scales = read_numbers(&w->scales, &at, v * LANES);
                results[v] = add_scaled(results[v], sums, scales, in);
                if (w->offset_kind != TS_NO_OFFSETS)
                    results[v] += read_offsets(w, &at, v * LANES, scales) * in->total;
            }
            end_run(&at, w);
            in++;
        }
        end_step(&at, step, bits);
    }
    store_columns(p->c + j, results, PANEL_VECTORS, p->n - j);
}

static TARGET void rounded_row(const ts_coded_product *p) {
    for (int64_t j = 0; j < p->n; j += TS_CODED_PANEL)
        WITH_FIXED_CODES(p->weights, row_by_panel(p, j, FIXED_BITS, FIXED_RUN));
}

// Many rows.

KERNEL void unpack_vector(const ts_coded_panels *w, int64_t column, unpacked_run *out, int v,
                          int bits, int run) {
    cursor at = cursor_at(w, column + v * LANES);
    for (int64_t step = 0; step < w->steps; step++) {
        fetch_ahead(w, &at, bits);
        UNROLL for (int quad = 0; quad < QUADS; quad += run / 4) {
            UNROLL for (int q = 0; q < run / 4; q++) out->quads[q][v] =
                read_operand(at.step, bits, quad + q);
            out->scales[v] = read_numbers(&w->scales, &at, 0);
            if (w->offset_kind != TS_NO_OFFSETS)
                out->offsets[v] = read_offsets(w, &at, 0, out->scales[v]);
            end_run(&at, w);
            out++;
        }
        end_step(&at, step, bits);
    }
}

#define EACH_IN_TILE \
    UNROLL for (int i = 0; i < STRIP_ROWS; i++) UNROLL for (int v = 0; v < STRIP_VECTORS; v++)

typedef floats tile[STRIP_ROWS][STRIP_VECTORS];

// `in` is the run of the tile's first row, and each row has `runs` of them.
KERNEL void add_run_to_tile(tile results, const unpacked_run *codes, const ts_rounded_run *in,
                            int64_t runs, int bits, int run) {
    const int chain = TS_MIN(CHAIN(bits), run / 4);
    ints sums[STRIP_ROWS][STRIP_VECTORS] = {0};
    UNROLL for (int first = 0; first < run / 4; first += chain) {
        partial parts[STRIP_ROWS][STRIP_VECTORS];
        EACH_IN_TILE parts[i][v] = start_partial(sums[i][v]);
        UNROLL for (int q = first; q < first + chain; q++) {
            EACH_IN_TILE parts[i][v] = add_products(parts[i][v], codes->quads[q][v],
                                                    (ints){0} + in[i * runs].quads[q], bits);
        }
        EACH_IN_TILE sums[i][v] = end_partial(sums[i][v], parts[i][v]);
    }
    // The results wait in memory, which leaves the registers to the sums.
    __asm__ volatile("" : : "r"(results) : "memory");
    EACH_IN_TILE results[i][v] =
        add_scaled(results[i][v], sums[i][v] + first_sums(&in[i * runs], bits), codes->scales[v],
                   &in[i * runs]);
}

KERNEL void rows_by_strip(const ts_coded_product *p, int64_t j, unpacked_run *codes, int bits,
                          int run) {
    const int64_t runs = ts_coded_runs(p->weights);
    const bool has_offsets = p->weights->offset_kind != TS_NO_OFFSETS;
    for (int v = 0; v < STRIP_VECTORS; v++)
        unpack_vector(p->weights, p->column + j, codes, v, bits, run);
    for (int64_t row = 0; row < p->m; row += STRIP_ROWS) {
        const ts_rounded_run *in = (const ts_rounded_run *)p->rows + row * runs;
        tile results;
        EACH_IN_TILE results[i][v] = splat(0);
        for (int64_t r = 0; r < runs; r++) {
            add_run_to_tile(results, &codes[r], &in[r], runs, bits, run);
            if (has_offsets) {
                EACH_IN_TILE results[i][v] += codes[r].offsets[v] * in[i * runs + r].total;
            }
        }
        for (int i = 0; i < TS_MIN(STRIP_ROWS, p->m - row); i++)
            store_columns(p->c + (row + i) * p->c_row + j, results[i], STRIP_VECTORS, p->n - j);
    }
}

static TARGET void rounded_rows(const ts_coded_product *p, void *scratch) {
    for (int64_t j = 0; j < p->n; j += STRIP)
        WITH_FIXED_CODES(p->weights, rows_by_strip(p, j, scratch, FIXED_BITS, FIXED_RUN));
}

const ts_rounded_loops LOOPS = {rounded_row, rounded_rows};
