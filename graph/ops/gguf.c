// DequantizePacked: the block formats of GGUF files, but for those that need large codebooks.
#include <math.h>
#include <string.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/core/half.h"
#include "tensor/core/narrow.h"

// Each gives element `i` of the block at `b`.
typedef float (*decoder)(const uint8_t *b, int i);

static float half_at(const uint8_t *b) {
    return ts_float16_widen((uint16_t)(b[0] | b[1] << 8));
}

// Runs of `run` bytes hold one field of `bits` bits after another: first the lowest of each byte.
static int field(const uint8_t *b, int i, int bits, int run) {
    int fields = 8 / bits;
    return b[i / (run * fields) * run + i % run] >> (i / run % fields * bits) & ((1 << bits) - 1);
}

static float q4_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 2, i, 4, 16) - 8);
}

static float q4_1(const uint8_t *b, int i) {
    return half_at(b) * (float)field(b + 4, i, 4, 16) + half_at(b + 2);
}

static float q5_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 6, i, 4, 16) + 16 * field(b + 2, i, 1, 1) - 16);
}

static float q5_1(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 8, i, 4, 16) + 16 * field(b + 4, i, 1, 1)) +
           half_at(b + 2);
}

static float q8_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(int8_t)b[2 + i];
}

static float q8_1(const uint8_t *b, int i) {
    return half_at(b) * (float)(int8_t)b[4 + i];
}

static float q2_k(const uint8_t *b, int i) {
    return half_at(b + 80) * (float)(b[i / 16] & 15) * (float)field(b + 16, i, 2, 32) -
           half_at(b + 82) * (float)(b[i / 16] >> 4);
}

static float q3_k(const uint8_t *b, int i) {
    int scale = field(b + 96, i / 16, 4, 8) + 16 * field(b + 104, i / 16, 2, 4) - 32;
    return half_at(b + 108) * (float)scale *
           (float)(field(b + 32, i, 2, 32) + 4 * field(b, i, 1, 32) - 4);
}

// Eight scales and eight offsets of 6 bits lie in 12 bytes.
static float with_scale_and_offset(const uint8_t *b, int i, int steps) {
    const uint8_t *s = b + 4 + i / 32;
    int scale = i < 128 ? s[0] & 63 : (s[4] & 15) | s[-4] >> 6 << 4,
        offset = i < 128 ? s[4] & 63 : s[4] >> 4 | s[0] >> 6 << 4;
    return half_at(b) * (float)scale * (float)steps - half_at(b + 2) * (float)offset;
}

static float q4_k(const uint8_t *b, int i) {
    return with_scale_and_offset(b, i, field(b + 16, i, 4, 32));
}

static float q5_k(const uint8_t *b, int i) {
    return with_scale_and_offset(b, i, field(b + 48, i, 4, 32) + 16 * field(b + 16, i, 1, 32));
}

static float q6_k(const uint8_t *b, int i) {
    return half_at(b + 208) * (float)(int8_t)b[192 + i / 16] *
           (float)(field(b, i, 4, 64) + 16 * field(b + 128, i, 2, 32) - 32);
}

static float q8_k(const uint8_t *b, int i) {
    float scale;
    memcpy(&scale, b, sizeof scale);
    return scale * (float)(int8_t)b[4 + i];
}

static const float LEVELS[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};

static float iq4_nl(const uint8_t *b, int i) {
    return half_at(b) * LEVELS[field(b + 2, i, 4, 16)];
}

static float iq4_xs(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 4, i / 32, 4, 1) + 16 * field(b + 2, i / 32, 2, 1) - 32) *
           LEVELS[field(b + 8, i, 4, 16)];
}

static float tq2_0(const uint8_t *b, int i) {
    return half_at(b + 64) * (float)(field(b, i, 2, 32) - 1);
}

static float mxfp4(const uint8_t *b, int i) {
    return (float)ldexp(ts_narrow_decode(TS_FLOAT4_E2M1FN, (uint8_t)field(b + 1, i, 4, 16)),
                        b[0] - 127);
}

static const struct format {
    const char *name;
    int elements, bytes;
    decoder decode;
} formats[] = {
#define FORMAT(name, elements, bytes) \
    { "gguf:" #name, elements, bytes, name }
    FORMAT(q4_0, 32, 18),   FORMAT(q4_1, 32, 20),     FORMAT(q5_0, 32, 22),
    FORMAT(q5_1, 32, 24),   FORMAT(q8_0, 32, 34),     FORMAT(q8_1, 32, 36),
    FORMAT(q2_k, 256, 84),  FORMAT(q3_k, 256, 110),   FORMAT(q4_k, 256, 144),
    FORMAT(q5_k, 256, 176), FORMAT(q6_k, 256, 210),   FORMAT(q8_k, 256, 292),
    FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136), FORMAT(tq2_0, 256, 66),
    FORMAT(mxfp4, 32, 17)};

static ts_tensor *dequantize_blocks(ts_invocation *c) {
    const char *name = ts_attribute_string(c, "format", "");
    const struct format *f = formats;
    while (f < formats + TS_COUNT(formats) && strcmp(f->name, name) != 0)
        f++;
    if (f == formats + TS_COUNT(formats))
        return ts_fail_null("the format '%s' is not supported", name);
    ts_shape shape = ts_list_shape(c, ts_attribute_list(c, "shape"));
    const ts_tensor *x = ts_term_host(&c->temps, c->in[0], TS_UINT8);
    int64_t size;
    if (!x || ts_shape_size(&shape, &size))
        return NULL;
    if (size % f->elements || size / f->elements * f->bytes != x->size)
        return ts_fail_null("its bytes are not the blocks of shape %s",
                            ts_shape_format(&shape).text);
    ts_tensor *y = ts_keep(c, ts_tensor_new(ts_host(), TS_FLOAT32, &shape));
    float *values = y ? TS_ELEMENTS(float, y) : NULL;
    for (int64_t i = 0; y && i < size; i++)
        values[i] =
            f->decode(TS_ELEMENTS(uint8_t, x) + i / f->elements * f->bytes, (int)(i % f->elements));
    return ts_cast(y, ts_attribute_dtype(c, "output_dtype", TS_FLOAT32));
}

const ts_operator ts_gguf_operators[] = {
    {"DequantizePacked", 29, 1, 1, dequantize_blocks, .traits = TS_ON_HOST}, {0}};
