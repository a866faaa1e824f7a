// Lays out block-quantised weights as tensor/cpu/coded.h describes, from ONNX's form or GGUF's.
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/core/half.h"
#include "tensor/cpu/packed/coded.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/gguf.h"

#define INLINE static inline __attribute__((always_inline))

enum { QUADS = TS_CODED_STEP / 4, CACHE_LINE = 64 };

typedef struct {
    ts_coded_panels *panels;
    int64_t n, row_bytes;
    const uint8_t *rows; // one for each column
    const ts_gguf_type *gguf;
    const float *scales, *zeros; // of ONNX's form
    int64_t blocks;              // of those in a row
} packing;

// Writing one column.

INLINE void put_lines(uint32_t *lines, const uint32_t *quads, int bits, int shift) {
#pragma GCC unroll 8
    for (int line = 0; line < bits; line++) {
        uint32_t word = 0;
#pragma GCC unroll 8
        for (int q = line; q < QUADS; q += bits)
            word |= (quads[q] >> shift & ((1u << bits) - 1) * 0x01010101u) << (q - line);
        lines[line * TS_CODED_PANEL] = word;
    }
}

// `codes` has a byte for each.
INLINE void put_step(const ts_coded_panels *w, int64_t column, int64_t step, const uint8_t *codes) {
    int64_t lane = column % TS_CODED_PANEL;
    uint32_t *lines =
        w->words + ((column - lane) * w->steps + step * TS_CODED_PANEL) * w->bits + lane;
    uint32_t quads[QUADS];
    memcpy(quads, codes, sizeof quads);
    if (w->bits == 8)
        put_lines(lines, quads, 8, 0);
    else if (w->bits == 2)
        put_lines(lines, quads, 2, 0);
    else
        put_lines(lines, quads, 4, 0);
    if (w->bits == 5)
        put_lines(lines + 4 * TS_CODED_PANEL, quads, 1, 4);
    else if (w->bits == 6)
        put_lines(lines + 4 * TS_CODED_PANEL, quads, 2, 4);
}

// The place of a column's entry `index`, where each column has `count`.
INLINE int64_t place_of(int64_t column, int64_t index, int64_t count) {
    int64_t lane = column % TS_CODED_PANEL;
    return (column - lane) * count + index * TS_CODED_PANEL + lane;
}

INLINE void put_number(const ts_block_numbers *numbers, int64_t place, float value) {
    if (numbers->form == TS_AS_FLOATS)
        ((float *)numbers->data)[place] = value;
    else if (numbers->form == TS_AS_HALVES)
        ((uint16_t *)numbers->data)[place] = ts_float16_narrow(value);
    else
        ((int8_t *)numbers->data)[place] = (int8_t)value;
}

// ONNX's form.

INLINE void spread_codes(uint8_t *restrict codes, const uint8_t *restrict bytes, int bits) {
    const int in_byte = 8 / bits;
    for (int i = 0; i < TS_CODED_STEP / in_byte; i++) {
#pragma GCC unroll 4
        for (int field = 0; field < in_byte; field++)
            codes[i * in_byte + field] = bytes[i] >> field * bits & ((1 << bits) - 1);
    }
}

static void pack_onnx_column(const packing *p, int64_t column) {
    const ts_coded_panels *w = p->panels;
    const int64_t step_bytes = w->bits * TS_CODED_STEP / 8;
    for (int64_t step = 0; step < w->steps; step++) {
        const uint8_t *bytes = p->rows + column * p->row_bytes + step * step_bytes;
        uint8_t last[TS_CODED_STEP], codes[TS_CODED_STEP];
        if ((step + 1) * step_bytes > p->row_bytes) { // the row ends half-way
            memset(last, 0, sizeof last);
            bytes = memcpy(last, bytes, (size_t)step_bytes / 2);
        }
        if (w->bits == 4)
            spread_codes(codes, bytes, 4);
        else if (w->bits == 8)
            spread_codes(codes, bytes, 8);
        else
            spread_codes(codes, bytes, 2);
        put_step(w, column, step, codes);
    }
    for (int64_t b = 0; b < p->blocks; b++) {
        int64_t place = place_of(column, b, w->blocks);
        put_number(&w->scales, place, p->scales[column * p->blocks + b]);
        if (p->zeros)
            put_number(&w->offsets, place,
                       p->zeros[column * p->blocks + b] - (float)(1 << (w->bits - 1)));
    }
}

// Whether it has the range and the precision of a half that is not subnormal.
static bool is_normal_half(uint32_t bits) {
    uint32_t exponent = bits >> 23 & 0xff;
    return (bits & 0x1fff) == 0 && exponent >= 127 - 14 && exponent <= 127 + 15;
}

// Scales that come from weights of 16 bits mostly are halves, though they are stored as floats.
static bool are_halves(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (is_normal_half(ts_float_bits(values[i])))
            continue;
        if (!isfinite(values[i]) || ts_float16_widen(ts_float16_narrow(values[i])) != values[i])
            return false;
    }
    return true;
}

static bool are_codes(const float *values, int64_t count, int bits) {
    for (int64_t i = 0; i < count; i++)
        if (!(values[i] >= 0 && values[i] < (float)(1 << bits) &&
              values[i] == (float)(int)values[i]))
            return false;
    return true;
}

static ts_status describe_onnx(packing *p, ts_temps *t, ts_coded_matrix m) {
    const ts_tensor *scales = ts_temp(t, ts_arrange(m.scales, TS_FLOAT32, NULL));
    const ts_tensor *zeros = m.zeros ? ts_temp(t, ts_arrange(m.zeros, TS_FLOAT32, NULL)) : NULL;
    if (!scales || (m.zeros && !zeros))
        return TS_FAILED;
    p->scales = TS_ELEMENTS(float, scales);
    p->blocks = scales->shape.dims[1];

    ts_coded_panels *w = p->panels;
    w->bits = (int)m.bits;
    w->run = m.block % TS_CODED_STEP ? TS_CODED_STEP / 2 : TS_CODED_STEP;
    w->runs_in_block = m.block / w->run;
    w->steps = ts_divide_up(p->blocks * m.block, TS_CODED_STEP);
    w->scales.form = are_halves(p->scales, scales->size) ? TS_AS_HALVES : TS_AS_FLOATS;
    if (zeros) {
        p->zeros = TS_ELEMENTS(float, zeros);
        w->offset_kind = TS_ZERO_POINTS;
        w->offsets.form = are_codes(p->zeros, zeros->size, w->bits) ? TS_AS_BYTES : TS_AS_FLOATS;
    }
    return TS_OK;
}

// GGUF's form. Its large blocks are our spans.

INLINE void put_gguf_numbers(const ts_coded_panels *w, const ts_block_numbers *numbers,
                             int64_t column, int64_t index, uint16_t half,
                             const int8_t *multiples) {
    if (numbers->form == TS_AS_HALVES) {
        ((uint16_t *)numbers->data)[place_of(column, index, w->blocks)] = half;
        return;
    }
    numbers->factors[place_of(column, index, w->spans)] = ts_float16_widen(half);
    int runs = TS_CODED_SPAN / w->run;
    for (int r = 0; r < runs; r++)
        ((int8_t *)numbers->data)[place_of(column, index * runs + r, w->blocks)] = multiples[r];
}

static void pack_gguf_column(const packing *p, int64_t column) {
    // A copy, since the compiler must take each write of bytes for a change of the original.
    const ts_coded_panels panels = *p->panels, *w = &panels;
    const int steps = p->gguf->elements / TS_CODED_STEP;
    const uint8_t *block = p->rows + column * p->row_bytes;
    for (int64_t index = 0; index * steps < w->steps; index++, block += p->gguf->bytes) {
        ts_gguf_parts parts;
        p->gguf->split(block, &parts);
        for (int step = 0; step < steps; step++)
            put_step(w, column, index * steps + step, parts.codes + step * TS_CODED_STEP);
        put_gguf_numbers(w, &w->scales, column, index, parts.scale_bits, parts.scales);
        if (p->gguf->has_minima)
            put_gguf_numbers(w, &w->offsets, column, index, parts.minimum_bits, parts.minima);
    }
}

static void describe_gguf(const packing *p, int64_t k) {
    ts_coded_panels *w = p->panels;
    w->bits = p->gguf->bits;
    w->run = p->gguf->run;
    w->runs_in_block = 1;
    w->steps = k / TS_CODED_STEP;
    w->scales.form = p->gguf->elements == TS_CODED_SPAN ? TS_AS_SCALED_BYTES : TS_AS_HALVES;
    w->offsets.form = w->scales.form;
    w->offset_kind = p->gguf->has_minima ? TS_MINIMA : TS_NO_OFFSETS;
}

// The whole.

// Gives the next `bytes` of `memory`, which is NULL while they are only being counted.
static void *take(char *memory, int64_t *used, int64_t bytes) {
    int64_t start = *used;
    *used += ts_piece_length(bytes, 1, CACHE_LINE);
    return memory ? memory + start : NULL;
}

static void place_numbers(const ts_coded_panels *w, ts_block_numbers *numbers, int64_t columns,
                          char *memory, int64_t *used) {
    static const int sizes[] = {
        [TS_AS_FLOATS] = 4, [TS_AS_HALVES] = 2, [TS_AS_BYTES] = 1, [TS_AS_SCALED_BYTES] = 1};
    int64_t start = *used;
    numbers->data = take(memory, used, columns * w->blocks * sizes[numbers->form]);
    if (numbers->form == TS_AS_SCALED_BYTES)
        numbers->factors = take(memory, used, columns * w->spans * (int64_t)sizeof(float));
    if (memory) // for the blocks and columns of padding
        memset(memory + start, 0, (size_t)(*used - start));
}

// Gives the bytes that are needed.
static int64_t place_all(ts_coded_panels *w, int64_t columns, char *memory) {
    int64_t used = 0;
    w->words = take(memory, &used, columns * w->steps * w->bits * (int64_t)sizeof(uint32_t));
    place_numbers(w, &w->scales, columns, memory, &used);
    if (w->offset_kind != TS_NO_OFFSETS)
        place_numbers(w, &w->offsets, columns, memory, &used);
    return used;
}

static ts_status pack_columns(void *context, int64_t begin, int64_t end) {
    const packing *p = context;
    for (int64_t column = begin; column < end; column++) {
        if (column % TS_CODED_PANEL == 0) { // for the padding; and single words then meet no miss
            int64_t words = p->panels->steps * p->panels->bits;
            memset(p->panels->words + column * words, 0,
                   (size_t)(TS_CODED_PANEL * words) * sizeof(uint32_t));
        }
        if (column < p->n && p->gguf)
            pack_gguf_column(p, column);
        else if (column < p->n)
            pack_onnx_column(p, column);
    }
    return TS_OK;
}

static ts_status pack(ts_coded_weights *weights, ts_temps *t, ts_coded_matrix m) {
    const ts_tensor *rows = ts_temp(t, ts_contiguous(m.codes));
    if (!rows)
        return TS_FAILED;
    ts_coded_panels *w = &weights->panels;
    packing p = {w, rows->shape.dims[0], rows->shape.dims[1], TS_ELEMENTS(uint8_t, rows), m.gguf};
    if (m.gguf)
        describe_gguf(&p, m.k);
    else
        TS_TRY(describe_onnx(&p, t, m));
    w->blocks = ts_divide_up(ts_coded_runs(w), w->runs_in_block);
    w->spans = ts_divide_up(w->steps * TS_CODED_STEP, TS_CODED_SPAN);
    weights->base.depth = w->steps * TS_CODED_STEP;

    int64_t columns = ts_piece_length(p.n, 1, TS_CODED_COLUMNS);
    weights->base.panels = ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(place_all(w, columns, NULL)));
    if (!weights->base.panels)
        return TS_FAILED;
    place_all(w, columns, weights->base.panels->data);
    return ts_parallel_for(columns, TS_CODED_COLUMNS, pack_columns, &p);
}

static void destroy(ts_prepared *prepared) {
    ts_tensor_release(((ts_packed *)prepared)->panels);
    free(prepared);
}

ts_packed *ts_cpu_pack_coded_matrix(ts_coded_matrix m) {
    const ts_loops *loops = ts_cpu_loops();
    ts_coded_weights *w = loops ? ts_heap_zeros(1, sizeof *w) : NULL;
    if (!w)
        return NULL;
    w->base = (ts_packed){.head = {{destroy}, &ts_cpu_packer},
                          .loops = &loops->layers,
                          .packing = TS_CODED_PANELS,
                          .groups = 1,
                          .k = m.k,
                          .n = m.codes->shape.dims[0]};
    if (m.may_round_input)
        w->rounded = loops->layers.coded->choose_rounded();
    ts_temps t = {0};
    if (ts_temps_end_status(&t, pack(w, &t, m)) == TS_OK)
        return &w->base;
    destroy(ts_packed_base(&w->base));
    return NULL;
}
