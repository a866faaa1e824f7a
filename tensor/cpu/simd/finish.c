// The ending of a layer, on results that are already in memory.
#include "tensor/cpu/simd/floats.h"

enum { STRETCH = 256 };

INLINE floats size_of(floats x) {
    return (floats)((ints)x & INT32_MAX);
}

INLINE floats silu(floats x) {
    floats e = exp_of_negative(-size_of(x));
    return x * pick(x < 0, e, splat(1)) / (1 + e);
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
INLINE floats gelu(floats x) {
    floats t = 1 / (1 + 0.3275911f * (float)M_SQRT1_2 * size_of(x));
    floats series = -0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f));
    floats tail = t * (0.254829592f + t * series) * 0.5f * exp_of_negative(x * x * -0.5f);
    return x * pick(x < 0, tail, 1 - tail);
}

// Clipping has left few enough steps for the shifter to round them.
INLINE floats rounded(floats x, float step) {
    const float shifter = 0x1.8p23f;
    return (x / step + shifter - shifter) * step;
}

INLINE floats in_registers(floats x, ts_op op, float step) {
    return op == TS_OP_silu ? silu(x) : op == TS_OP_gelu ? gelu(x) : rounded(x, step);
}

INLINE void activate_rows(float *c, int64_t c_row, int64_t rows, int64_t width, ts_op op,
                          float step) {
    for (; rows > 0; rows--, c += c_row) {
        int64_t j = 0;
        for (; j + LANES <= width; j += LANES)
            AT(c + j) = in_registers(AT(c + j), op, step);
        if (j < width)
            store_first(c + j, in_registers(load_first(c + j, width - j), op, step), width - j);
    }
}

static void map_rows(float *c, int64_t c_row, int64_t rows, int64_t width, ts_activation a) {
    float operands[2][STRETCH];
    bool has_operands = a.operands[0] != 0 || a.operands[1] != 0;
    static const float zeros[STRETCH];
    for (int64_t i = 0; has_operands && i < STRETCH; i++) {
        operands[0][i] = a.operands[0];
        operands[1][i] = a.operands[1];
    }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j += STRETCH) {
            float *at = c + i * c_row + j;
            ts_simd_map[TS_FLOAT32][a.op](TS_MIN(STRETCH, width - j), at,
                                          (const void *[]){at, has_operands ? operands[0] : zeros,
                                                           has_operands ? operands[1] : zeros});
        }
}

void ts_simd_activate(float *c, int64_t c_row, int64_t rows, int64_t width, ts_activation a) {
    if (!a.given)
        return;
    if (width == c_row) {
        width *= rows;
        rows = 1;
    }
    if (a.step)
        activate_rows(c, c_row, rows, width, TS_OP_clip, a.step);
    else if (a.op == TS_OP_silu)
        activate_rows(c, c_row, rows, width, TS_OP_silu, 0);
    else if (a.op == TS_OP_gelu)
        activate_rows(c, c_row, rows, width, TS_OP_gelu, 0);
    else if (a.op != TS_OP_relu && a.op != TS_OP_clip)
        map_rows(c, c_row, rows, width, a);
}

void ts_simd_finish(float *c, int64_t c_row, int64_t rows, int64_t width, ts_ending e) {
    bounds b = bounds_of(e.activation);
    for (int64_t i = 0; i < rows && (e.bias || e.addend || e.activation.given); i++) {
        int64_t j = 0, at = i * c_row;
        for (; j + LANES <= width; j += LANES)
            AT(c + at + j) = ended(AT(c + at + j), &e, b, at + j, j);
        for (; j < width; j++) {
            float x = c[at + j] + (e.bias ? e.bias[j] : 0) + (e.addend ? e.addend[at + j] : 0);
            c[at + j] = clamp(splat(x), splat(b.least), splat(b.most))[0];
        }
    }
    ts_simd_activate(c, c_row, rows, width, e.activation);
}
