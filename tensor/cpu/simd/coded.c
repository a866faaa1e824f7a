// Block-quantised weights: readying the input, and the products that keep it as floats.
#include <stdlib.h>

#include "tensor/cpu/simd/codes.h"

// The run that starts at `first`, with zeros beyond the row's end.
INLINE const float *whole_run(const float *row, int64_t k, int64_t first, int run, float *spare) {
    if (first + run <= k)
        return row + first;
    for (int i = 0; i < run; i++)
        spare[i] = first + i < k ? row[first + i] : 0;
    return spare;
}

// Sizes are compared as integers, so that a NaN is the largest and reaches the result.
INLINE float largest_size(const float *values, int run) {
    int32_t sizes[TS_CODED_STEP], largest = 0;
    UNROLL for (int i = 0; i < run; i += LANES) * (ints *)(sizes + i) =
        (ints)AT(values + i) & INT32_MAX;
    for (int i = 0; i < run; i++)
        largest = TS_MAX(largest, sizes[i]);
    return ts_float_of_bits((uint32_t)largest);
}

INLINE void round_run(const float *values, int run, int middle, ts_rounded_run *out) {
    const float shifter = 0x1.8p23f; // adding it rounds to an integer, in the low bits
    float inverse = out->scale > 1e-36f ? 127 / out->scale : 0;
    int32_t steps[TS_CODED_STEP], sum = 0;
    UNROLL for (int i = 0; i < run; i += LANES) * (ints *)(steps + i) =
        (ints)(AT(values + i) * inverse + shifter) - (ints)splat(shifter);
    int8_t bytes[TS_CODED_STEP];
    for (int i = 0; i < run; i++)
        bytes[i] = (int8_t)steps[i];
    for (int i = 0; i < run; i++)
        sum += steps[i];
    memcpy(out->quads, bytes, (size_t)run);
    out->correction = -middle * sum;
    out->scale /= 127;
    out->total = out->scale * (float)sum;
}

// In two passes, since each is a long chain of steps, and the processor can overlap only short
// ones.
INLINE void round_row(const ts_coded_panels *w, const float *row, int64_t k, ts_rounded_run *out,
                      int run) {
    const int64_t runs = w->steps * TS_CODED_STEP / run;
    float spare[TS_CODED_STEP];
    for (int64_t r = 0; r < runs; r++)
        out[r].scale = largest_size(whole_run(row, k, r * run, run, spare), run);
    for (int64_t r = 0; r < runs; r++)
        round_run(whole_run(row, k, r * run, run, spare), run, 1 << (w->bits - 1), &out[r]);
}

static void make_rounded_runs(const ts_coded_panels *w, const float *row, int64_t k, void *runs) {
    if (w->run == 32)
        round_row(w, row, k, runs, 32);
    else
        round_row(w, row, k, runs, 16);
}

// A code is masked where it lies in its quad, without a shift, and its input is scaled down by as
// much. Only the topmost is shifted, because of the sign.
static const float SHRINKS[4] = {1, 0x1p-8f, 0x1p-16f, 1};

INLINE floats code_in_place(words quad, int place) {
    if (place == 3)
        quad >>= 24;
    else
        quad &= 0xffu << 8 * place;
    return __builtin_convertvector((ints)quad, floats);
}

static void make_float_runs(const ts_coded_panels *w, const float *row, int64_t k, void *runs) {
    ts_float_run *out = runs;
    float spare[TS_CODED_STEP] = {0};
    for (int64_t first = 0; first < w->steps * TS_CODED_STEP; first += w->run, out++) {
        const float *values = whole_run(row, k, first, w->run, spare);
        float sums[4] = {0};
        for (int i = 0; i < w->run; i += 4) {
            SIMD for (int place = 0; place < 4; place++) {
                sums[place] += values[i + place];
                out->values[i + place] = values[i + place] * SHRINKS[place];
            }
        }
        out->total = sums[0] + sums[1] + (sums[2] + sums[3]);
    }
}

INLINE floats sum_float_run(const uint32_t *step, int first_quad, const ts_float_run *in, int bits,
                            int run) {
    floats sums[4] = {0};
    UNROLL for (int q = 0; q < run / 4; q++) {
        words quad = read_quad(step, bits, first_quad + q);
        UNROLL for (int place = 0; place < 4; place++) sums[place] +=
            in->values[4 * q + place] * code_in_place(quad, place);
    }
    return sums[0] + sums[1] + (sums[2] + sums[3]) - (float)(1 << (bits - 1)) * in->total;
}

INLINE void float_panel(const ts_coded_product *p, int64_t j, int bits, int run) {
    const ts_coded_panels *w = p->weights;
    const ts_float_run *in = p->rows;
    floats results[PANEL_VECTORS] = {0};
    cursor at = cursor_at(w, p->column + j);
    for (int64_t step = 0; step < w->steps; step++) {
        fetch_ahead(w, &at, bits);
        UNROLL for (int quad = 0; quad < QUADS; quad += run / 4) {
            for (int v = 0; v < PANEL_VECTORS; v++) {
                floats scales = read_numbers(&w->scales, &at, v * LANES);
                results[v] += sum_float_run(at.step + v * LANES, quad, in, bits, run) * scales;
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

static void float_row(const ts_coded_product *p) {
    for (int64_t j = 0; j < p->n; j += TS_CODED_PANEL)
        WITH_FIXED_CODES(p->weights, float_panel(p, j, FIXED_BITS, FIXED_RUN));
}

INLINE void decode_vector(const ts_coded_panels *w, int64_t column, float *out, int bits, int run) {
    cursor at = cursor_at(w, column);
    for (int64_t step = 0; step < w->steps; step++) {
        for (int first = 0; first < QUADS; first += run / 4) {
            floats scales = read_numbers(&w->scales, &at, 0);
            floats offsets = {0};
            if (w->offset_kind != TS_NO_OFFSETS)
                offsets = read_offsets(w, &at, 0, scales);
            for (int q = first; q < first + run / 4; q++) {
                words quad = read_quad(at.step, bits, q);
                UNROLL for (int place = 0; place < 4; place++, out += PANEL) {
                    ints code = (ints)(quad >> 8 * place & 0xff) - (1 << (bits - 1));
                    AT(out) = __builtin_convertvector(code, floats) * scales + offsets;
                }
            }
            end_run(&at, w);
        }
        end_step(&at, step, bits);
    }
}

static void decode_panel(const ts_coded_panels *w, int64_t column, float *panel) {
    for (int lane = 0; lane < PANEL; lane += LANES)
        WITH_FIXED_CODES(w, decode_vector(w, column + lane, panel + lane, FIXED_BITS, FIXED_RUN));
}

// TSHELL_ISA=base or avx2 also leaves out dot products. A virtual machine is slow to tell its
// features.
static const ts_rounded_loops *choose_rounded(void) {
    static const ts_rounded_loops *_Atomic chosen;
    if (!chosen) {
        const char *cap = getenv("TSHELL_ISA");
        bool is_capped = cap && strcmp(cap, ISA_NAME) == 0 && VECTOR_BYTES < 64;
        bool has_dots = !is_capped && ts_simd_has_dot_products();
        chosen = has_dots ? &ts_simd_rounded_dot : &ts_simd_rounded_plain;
    }
    return chosen;
}

const ts_coded_loops ts_simd_coded = {make_rounded_runs, make_float_runs, choose_rounded, float_row,
                                      decode_panel};
