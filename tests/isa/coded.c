// Holds the loops of tensor/cpu/coded.h against sums in double, for instruction sets that the
// machine may lack. test_coded.py builds it for Arm, and with SIMULATED set to a vector's bytes for
// SIMDe.
#ifdef SIMULATED
#include "tests/isa/simulated.h"
#endif

#include <stdio.h>
#include <stdlib.h>

#include "tensor/cpu/simd/coded.c" // NOLINT(bugprone-suspicious-include)
#ifdef DOT_PRODUCTS
#include "tensor/cpu/simd/rounded_dot.c" // NOLINT(bugprone-suspicious-include)
#define TESTED ts_simd_rounded_dot
#else
#include "tensor/cpu/simd/rounded_plain.c" // NOLINT(bugprone-suspicious-include)
#define TESTED ts_simd_rounded_plain
bool ts_simd_has_dot_products(void) {
    return false;
}
#endif

enum { M = 7, N = 61, K = 288, COLUMNS = TS_CODED_COLUMNS, MOST_RUNS = K / 16 };

static double matrix[K][COLUMNS];
static float input[M][K];
static uint32_t lines[K * COLUMNS / 4];
static float numbers[2][MOST_RUNS * COLUMNS], factors[2][2 * COLUMNS];

static int64_t place(int column, int64_t index, int64_t count) {
    return (column / 16 * count + index) * 16 + column % 16;
}

static double make_number(const ts_coded_panels *w, const ts_block_numbers *to, int column,
                          int run) {
    int value = rand() % 9 - 4;
    int64_t at = place(column, run, w->blocks);
    if (to->form == TS_AS_FLOATS)
        ((float *)to->data)[at] = (float)value;
    else if (to->form == TS_AS_HALVES)
        ((uint16_t *)to->data)[at] = ts_float16_narrow((float)value);
    else
        ((int8_t *)to->data)[at] = (int8_t)value;
    if (to->form != TS_AS_SCALED_BYTES)
        return value;
    int span = run * w->run / TS_CODED_SPAN;
    return value *
           (double)(to->factors[place(column, span, w->spans)] = (float)(1 + span + column));
}

static void put_field(const ts_coded_panels *w, int column, int i, int line, int bits,
                      unsigned code) {
    int quad = i % 32 / 4;
    w->words[place(column, i / 32 * w->bits + line + quad % bits, w->steps * w->bits)] |=
        (code & ((1u << bits) - 1)) << (i % 4 * 8 + quad / bits * bits);
}

// The first columns have the least and the largest codes throughout.
static void make_column(const ts_coded_panels *w, int column) {
    int middle = 1 << (w->bits - 1), low = w->bits == 5 || w->bits == 6 ? 4 : w->bits;
    for (int run = 0; run < w->blocks; run++) {
        double scale = make_number(w, &w->scales, column, run);
        double number = make_number(w, &w->offsets, column, run);
        double offsets[] = {0, -number * scale, number + middle * scale};
        for (int i = run * w->run; i < (run + 1) * w->run; i++) {
            int code = column < 2 ? column * (2 * middle - 1) : rand() % (2 * middle);
            put_field(w, column, i, 0, low, (unsigned)code);
            if (low < w->bits)
                put_field(w, column, i, low, w->bits - low, (unsigned)code >> low);
            matrix[i][column] = (code - middle) * scale + offsets[w->offset_kind];
        }
    }
}

static int count_wrong(const float *got, int rows) {
    int wrong = 0;
    for (int i = 0; i < rows * N; i++) {
        double sum = 0, size = 1;
        for (int k = 0; k < K; k++) {
            sum += input[i / N][k] * matrix[k][i % N];
            size += fabs(input[i / N][k] * matrix[k][i % N]);
        }
        wrong += !(fabs(got[i] - sum) <= 1e-5 * size);
    }
    return wrong;
}

static int check(int bits, int run, ts_number_form form, ts_offset_kind kind) {
    static ts_rounded_run rounded[TS_CODED_ROWS * MOST_RUNS];
    static ts_float_run floating[MOST_RUNS];
    static _Alignas(64) char scratch[MOST_RUNS * TS_UNPACKED_RUN_BYTES];
    ts_coded_panels w = {bits,
                         run,
                         K / 32,
                         K / run,
                         2,
                         1,
                         memset(lines, 0, sizeof lines),
                         {form, numbers[0], factors[0]},
                         {form, numbers[1], factors[1]},
                         kind};
    for (int column = 0; column < COLUMNS; column++)
        make_column(&w, column);
    for (int i = 0; i < M; i++)
        ts_simd_coded.make_rounded_runs(&w, input[i], K, rounded + i * w.blocks);
    ts_simd_coded.make_float_runs(&w, input[0], K, floating);

    float got[3][M * N] = {0};
    TESTED.rounded_rows(&(ts_coded_product){&w, rounded, M, N, 0, got[0], N}, scratch);
    TESTED.rounded_row(&(ts_coded_product){&w, rounded, 1, N, 0, got[1], N});
    ts_simd_coded.float_row(&(ts_coded_product){&w, floating, 1, N, 0, got[2], N});
    int wrong = count_wrong(got[0], M) + count_wrong(got[1], 1) + count_wrong(got[2], 1);

    static float panel[K * PANEL];
    ts_simd_coded.decode_panel(&w, 0, panel);
    for (int i = 0; i < K * PANEL; i++)
        wrong += panel[i] != matrix[i / PANEL][i % PANEL];
    return wrong;
}

#ifdef DOT_PRODUCTS
const ts_rounded_loops ts_simd_rounded_plain = {0};
#else
const ts_rounded_loops ts_simd_rounded_dot = {0};
#endif

// Each run holds 127 or -127, so that rounding changes nothing. The first rows hold nothing else.
int main(void) {
    for (int i = 0; i < M; i++)
        for (int k = 0; k < K; k++)
            input[i][k] = (float)(i < 2 || k % 16 == 3 ? 127 - i % 2 * 254 : rand() % 255 - 127);
    for (int k = 32; k < K; k += 5)
        if (k % 16 != 3)
            input[0][k] = (float)(k % 100);
    static const int kinds[][2] = {{2, 16}, {2, 32}, {4, 16}, {4, 32},
                                   {5, 32}, {6, 16}, {8, 16}, {8, 32}};
    int wrong = 0, cases = 0;
    for (int i = 0; i < TS_COUNT(kinds); i++)
        for (int form = 0; form <= TS_AS_SCALED_BYTES; form++, cases++)
            wrong += check(kinds[i][0], kinds[i][1], form, (i + form) % 3);
    printf("%d bytes: %d wrong in %d cases\n", VECTOR_BYTES, wrong, cases);
    return wrong > 0;
}
