// The ending of a layer, on results that are already in memory.
#include "tensor/cpu/simd/floats.h"

enum { STRETCH = 256 };

void ts_simd_activate(float *c, int64_t c_row, int64_t rows, int64_t width, ts_activation a) {
    if (!a.given || a.op == TS_OP_relu || a.op == TS_OP_clip)
        return;
    if (width == c_row)
        width *= rows, rows = 1;
    float operands[2][STRETCH];
    bool has_operands = a.operands[0] != 0 || a.operands[1] != 0;
    static const float zeros[STRETCH];
    for (int64_t i = 0; has_operands && i < STRETCH; i++)
        operands[0][i] = a.operands[0], operands[1][i] = a.operands[1];
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j += STRETCH) {
            float *at = c + i * c_row + j;
            ts_simd_map[TS_FLOAT32][a.op](TS_MIN(STRETCH, width - j), at,
                                          (const void *[]){at, has_operands ? operands[0] : zeros,
                                                           has_operands ? operands[1] : zeros});
        }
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
