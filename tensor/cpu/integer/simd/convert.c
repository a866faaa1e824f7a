// Between sums, floats and bytes.
#include <math.h>

#include "tensor/cpu/integer/simd/vectors.h"

// Adding it to a small number rounds that to an integer, which is then in the low bits.
#define SHIFTER 0x1.8p23f
#define SHIFTER_BITS 0x4b400000u

// Bytes are read and made as uint8. This is flipped in each, and added to their zero.
INLINE uint8_t flip_of(ts_dtype dtype) {
    return dtype == TS_INT8 ? TS_SIGN_BIT : 0;
}

// A ts_byte_form in vectors. The limits are in steps.
typedef struct {
    floats least, most;
    int32_t zero;
    uint8_t flip;
} narrowing;

INLINE narrowing narrowing_of(ts_byte_form form) {
    return (narrowing){splat((float)(form.least - form.zero)),
                       splat((float)(form.most - form.zero)), form.zero + flip_of(form.dtype),
                       flip_of(form.dtype)};
}

// A NaN gives the least.
INLINE floats clipped(floats steps, const narrowing *n) {
    return at_most(at_least(steps, n->least), n->most);
}

// Four vectors of steps as one of bytes.
INLINE bytes narrow(const floats steps[STRIP_VECTORS], const narrowing *n) {
#ifdef X86
    native whole[STRIP_VECTORS];
    UNROLL for (int j = 0; j < STRIP_VECTORS; j++) whole[j] =
        X86(cvtps_epi32)(clipped(steps[j], n));
    const native zero = X86(set1_epi16)((int16_t)n->zero);
    native packed = X86(packus_epi16)(X86(add_epi16)(X86(packs_epi32)(whole[0], whole[1]), zero),
                                      X86(add_epi16)(X86(packs_epi32)(whole[2], whole[3]), zero));
    // Packing works within 128 bits, which leaves groups of four bytes out of order.
#if VECTOR_BYTES == 64
    const ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    packed = _mm512_permutexvar_epi32((native)order, packed);
#else
    const ints order = {0, 4, 1, 5, 2, 6, 3, 7};
    packed = _mm256_permutevar8x32_epi32(packed, (native)order);
#endif
    return (bytes)packed ^ n->flip;
#else
    int32_t whole[STRIP];
    uint8_t low[STRIP];
    UNROLL for (int j = 0; j < STRIP_VECTORS; j++) AT(ints, whole + j * LANES) =
        (ints)(clipped(steps[j], n) + SHIFTER) + n->zero;
    SIMD for (int j = 0; j < STRIP; j++) low[j] = (uint8_t)whole[j];
    return AT(bytes, low) ^ n->flip;
#endif
}

INLINE void end_rows(const ts_integer_block *block, const ts_integer_ending *e,
                     ts_integer_result gives, int vectors) {
    ints starts[STRIP_VECTORS];
    floats factors[STRIP_VECTORS], biases[STRIP_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
        starts[j] = AT(const ints, e->starts + j * LANES);
        factors[j] = AT(const floats, e->factors + j * LANES);
        biases[j] = AT(const floats, e->biases + j * LANES);
    }
    const narrowing n = narrowing_of(e->bytes);
    const int64_t width = block->width, out_row = e->out_row;
    const int32_t *sums = block->sums;
    char *out = e->out;
    for (int64_t left = block->count; left > 0; left--, sums += STRIP, out += out_row) {
        floats results[STRIP_VECTORS] = {0};
        UNROLL for (int j = 0; j < vectors; j++) {
            ints sum = AT(const ints, sums + j * LANES) + starts[j];
            results[j] = __builtin_convertvector(sum, floats) * factors[j] + biases[j];
            if (gives == TS_GIVES_BYTES)
                continue;
            store_bytes(out + j * VECTOR_BYTES,
                        gives == TS_GIVES_SUMS ? (bytes)sum : (bytes)results[j],
                        j < vectors - 1 ? VECTOR_BYTES : 4 * (width - j * LANES));
        }
        if (gives == TS_GIVES_BYTES)
            store_bytes(out, narrow(results, &n), width);
    }
}

static void take_off_zeros(const ts_integer_block *block, const ts_integer_ending *e) {
    for (int64_t i = 0; i < block->count; i++)
        for (int64_t j = 0; j < block->width; j += LANES)
            AT(ints, block->sums + i * STRIP + j) -= AT(const ints, e->zeros + j) * e->totals[i];
}

void ts_integer_end_block(const ts_integer_block *block, const ts_integer_ending *e) {
    if (e->zeros)
        take_off_zeros(block, e);
    const int64_t vectors = vectors_for(block->width);
    if (e->gives == TS_GIVES_BYTES) {
        WITH_FIXED(VECTORS, vectors, STRIP_VECTORS, end_rows(block, e, TS_GIVES_BYTES, VECTORS));
    } else if (e->gives == TS_GIVES_FLOATS) {
        WITH_FIXED(VECTORS, vectors, STRIP_VECTORS, end_rows(block, e, TS_GIVES_FLOATS, VECTORS));
    } else {
        WITH_FIXED(VECTORS, vectors, STRIP_VECTORS, end_rows(block, e, TS_GIVES_SUMS, VECTORS));
    }
}

// It divides, as ONNX does: the product with 1 / scale may round the other way.
INLINE bytes quantize_strip(const float *in, float scale, const narrowing *n) {
    floats steps[STRIP_VECTORS];
    UNROLL for (int j = 0; j < STRIP_VECTORS; j++) steps[j] =
        AT(const floats, in + j * LANES) / scale;
    return narrow(steps, n);
}

void ts_integer_quantize(uint8_t *out, const float *in, int64_t count, float scale,
                         ts_byte_form form) {
    const narrowing n = narrowing_of(form);
    for (; count >= STRIP; count -= STRIP, in += STRIP, out += STRIP)
        AT(bytes, out) = quantize_strip(in, scale, &n);
    if (count == 0)
        return;
    float last[STRIP] = {0};
    memcpy(last, in, (size_t)count * sizeof *in);
    store_bytes(out, quantize_strip(last, scale, &n), count);
}

void ts_integer_dequantize(float *out, ts_byte_rows in, int64_t count, float scale, int32_t zero) {
    const uint8_t flip = flip_of(in.dtype), *from = in.data;
    zero += flip;
    SIMD for (int64_t i = 0; i < count; i++) out[i] = (float)((from[i] ^ flip) - zero) * scale;
}

void ts_integer_widen_range(const float *in, int64_t count, float range[2]) {
    floats least[2] = {0}, most[2] = {0};
    ints has_nan = {0};
    for (int64_t i = 0; i < count; i += 2 * LANES) {
        UNROLL for (int j = 0; j < 2; j++) {
            int64_t at = TS_MIN(i + j * LANES, count);
            floats x = (floats)load_bytes(in + at, 4 * (count - at));
            least[j] = at_most(x, least[j]);
            most[j] = at_least(x, most[j]);
            has_nan |= x != x; // NOLINT(misc-redundant-expression): only NaN differs from itself
        }
    }
    floats lows = at_most(least[0], least[1]), highs = at_least(most[0], most[1]);
    for (int lane = 0; lane < LANES; lane++) {
        if (has_nan[lane] || lows[lane] < range[0])
            range[0] = has_nan[lane] ? NAN : lows[lane];
        if (has_nan[lane] || highs[lane] > range[1])
            range[1] = has_nan[lane] ? NAN : highs[lane];
    }
}

void ts_integer_flip_signs(uint8_t *out, const uint8_t *in, int64_t count) {
    SIMD for (int64_t i = 0; i < count; i++) out[i] = in[i] ^ TS_SIGN_BIT;
}

typedef enum { RESCALE, ADD, MULTIPLY } combining;

typedef struct {
    uint8_t flips[2];
    int32_t zeros[2];
    float factors[2];
    narrowing n;
} combiner;

// Byte `place` of each word, in steps of the result.
INLINE floats steps_in(words x, int place, const combiner *c, int operand) {
    ints centred = (ints)(x >> 8 * place & 0xff) - c->zeros[operand];
    return __builtin_convertvector(centred, floats) * c->factors[operand];
}

// Bytes never leave their words, so nothing is shuffled.
INLINE bytes combine_vector(bytes a, bytes b, const combiner *c, combining way) {
    words result = ((uint32_t)c->n.zero - SHIFTER_BITS) * 0x01010101u + (words){0};
    UNROLL for (int place = 0; place < 4; place++) {
        floats steps = steps_in((words)(a ^ c->flips[0]), place, c, 0);
        if (way == ADD)
            steps += steps_in((words)(b ^ c->flips[1]), place, c, 1);
        if (way == MULTIPLY)
            steps *= steps_in((words)(b ^ c->flips[1]), place, c, 1);
        result += (words)(clipped(steps, &c->n) + SHIFTER) << 8 * place;
    }
    return (bytes)result ^ c->n.flip;
}

INLINE void combine_rows(ts_byte_rows out, ts_byte_rows a, ts_byte_rows b, int64_t rows,
                         int64_t width, combiner c, combining way) {
    for (int64_t i = 0; i < rows; i++) {
        const uint8_t *first = a.data + i * a.stride;
        const uint8_t *second = way == RESCALE ? first : b.data + i * b.stride;
        uint8_t *to = out.data + i * out.stride;
        int64_t j = 0;
        for (; j + VECTOR_BYTES <= width; j += VECTOR_BYTES)
            AT(bytes, to + j) =
                combine_vector(AT(const bytes, first + j), AT(const bytes, second + j), &c, way);
        if (j < width)
            store_bytes(to + j,
                        combine_vector(load_bytes(first + j, width - j),
                                       load_bytes(second + j, width - j), &c, way),
                        width - j);
    }
}

void ts_integer_combine(ts_byte_rows out, ts_byte_rows a, ts_byte_rows b, int64_t rows,
                        int64_t width, const ts_combination *how) {
    combiner c = {{flip_of(a.dtype), flip_of(b.dtype)}, .n = narrowing_of(how->result)};
    for (int i = 0; i < 2; i++) {
        c.zeros[i] = how->operands[i].zero + c.flips[i];
        c.factors[i] = how->operands[i].factor;
    }
    if (out.stride == width && a.stride == width && (!b.data || b.stride == width)) {
        width *= rows;
        rows = 1;
    }
    if (!b.data)
        combine_rows(out, a, b, rows, width, c, RESCALE);
    else if (how->multiplies)
        combine_rows(out, a, b, rows, width, c, MULTIPLY);
    else
        combine_rows(out, a, b, rows, width, c, ADD);
}
