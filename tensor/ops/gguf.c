#include "tensor/ops/gguf.h"

#include <math.h>
#include <string.h>

#include "base/threads.h"
#include "tensor/core/device.h"
#include "tensor/core/half.h"
#include "tensor/core/narrow.h"

static float half_at(const uint8_t *b) {
    return ts_float16_widen((uint16_t)(b[0] | b[1] << 8));
}

// Runs of `run` bytes hold one field of `bits` bits after another: first the lowest of each byte.
static int field(const uint8_t *b, int i, int bits, int run) {
    int fields = 8 / bits;
    return b[i / (run * fields) * run + i % run] >> (i / run % fields * bits) & ((1 << bits) - 1);
}

// Each of these gives element `i` of the block at `b`.
static inline float q4_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 2, i, 4, 16) - 8);
}

static inline float q4_1(const uint8_t *b, int i) {
    return half_at(b) * (float)field(b + 4, i, 4, 16) + half_at(b + 2);
}

static inline float q5_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 6, i, 4, 16) + 16 * field(b + 2, i, 1, 1) - 16);
}

static inline float q5_1(const uint8_t *b, int i) {
    return half_at(b) * (float)(field(b + 8, i, 4, 16) + 16 * field(b + 4, i, 1, 1)) +
           half_at(b + 2);
}

static inline float q8_0(const uint8_t *b, int i) {
    return half_at(b) * (float)(int8_t)b[2 + i];
}

static inline float q8_1(const uint8_t *b, int i) {
    return half_at(b) * (float)(int8_t)b[4 + i];
}

static inline float q2_k(const uint8_t *b, int i) {
    return half_at(b + 80) * (float)(b[i / 16] & 15) * (float)field(b + 16, i, 2, 32) -
           half_at(b + 82) * (float)(b[i / 16] >> 4);
}

static inline float q3_k(const uint8_t *b, int i) {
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

static inline float q4_k(const uint8_t *b, int i) {
    return with_scale_and_offset(b, i, field(b + 16, i, 4, 32));
}

static inline float q5_k(const uint8_t *b, int i) {
    return with_scale_and_offset(b, i, field(b + 48, i, 4, 32) + 16 * field(b + 16, i, 1, 32));
}

static inline float q6_k(const uint8_t *b, int i) {
    return half_at(b + 208) * (float)(int8_t)b[192 + i / 16] *
           (float)(field(b, i, 4, 64) + 16 * field(b + 128, i, 2, 32) - 32);
}

static inline float q8_k(const uint8_t *b, int i) {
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

// clang-format off
#define TYPES(X) \
    X(q4_0, 32, 18) X(q4_1, 32, 20) X(q5_0, 32, 22) X(q5_1, 32, 24) \
    X(q8_0, 32, 34) X(q8_1, 32, 36) X(q2_k, 256, 84) X(q3_k, 256, 110) \
    X(q4_k, 256, 144) X(q5_k, 256, 176) X(q6_k, 256, 210) X(q8_k, 256, 292) \
    X(iq4_nl, 32, 18) X(iq4_xs, 256, 136) X(tq2_0, 256, 66) X(mxfp4, 32, 17)
// clang-format on

#define DECODER(name, elements, bytes)                                                 \
    static void decode_##name(const uint8_t *restrict block, float *restrict values) { \
        for (int i = 0; i < (elements); i++)                                           \
            values[i] = name(block, i);                                                \
    }
TYPES(DECODER)

#define ROW(name, elements, bytes) {#name, elements, bytes, decode_##name},
static const ts_gguf_type types[] = {TYPES(ROW)};

const ts_gguf_type *ts_gguf_type_named(const char *name) {
    for (int i = 0; i < TS_COUNT(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

typedef struct {
    const ts_gguf_type *type;
    const uint8_t *blocks;
    float *values;
} decoding;

static ts_status decode_range(void *context, int64_t first, int64_t past) {
    const decoding *d = context;
    for (int64_t i = first; i < past; i++)
        d->type->decode(d->blocks + i * d->type->bytes, d->values + i * d->type->elements);
    return TS_OK;
}

ts_tensor *ts_gguf_decode(const ts_gguf_type *type, const ts_tensor *blocks,
                          const ts_shape *shape) {
    int64_t size;
    if (!blocks || ts_shape_size(shape, &size))
        return NULL;
    int64_t count = size / type->elements;
    if (size % type->elements || count * type->bytes != blocks->size)
        return ts_fail_null("its bytes are not the blocks of shape %s",
                            ts_shape_format(shape).text);
    ts_tensor *y = ts_tensor_new(&ts_cpu, TS_FLOAT32, shape);
    if (!y)
        return NULL;
    decoding d = {type, TS_ELEMENTS(uint8_t, blocks), TS_ELEMENTS(float, y)};
    return ts_tensor_checked(
        y, ts_parallel_for(count, ts_grain(4 * type->elements), decode_range, &d));
}
