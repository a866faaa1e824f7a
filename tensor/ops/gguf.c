#include "tensor/ops/gguf.h"

#include <math.h>
#include <string.h>

#include "base/threads.h"
#include "tensor/core/device.h"
#include "tensor/core/half.h"
#include "tensor/core/narrow.h"

enum { HALF_SIGN = 0x8000 };

static uint16_t bits_at(const uint8_t *b) {
    return (uint16_t)(b[0] | b[1] << 8);
}

static float half_at(const uint8_t *b) {
    return ts_float16_widen(bits_at(b));
}

// Runs of `run` bytes hold one field of `bits` bits after another: first the lowest of each byte.
static int field(const uint8_t *b, int i, int bits, int run) {
    int fields = 8 / bits;
    return b[i / (run * fields) * run + i % run] >> (i / run % fields * bits) & ((1 << bits) - 1);
}

// The same for `count` fields at once, which are added to the codes from bit `shift` up.
static inline __attribute__((always_inline)) void add_fields(uint8_t *restrict codes,
                                                             const uint8_t *restrict b, int count,
                                                             int bits, int run, int shift) {
#pragma GCC unroll 8
    for (int first = 0; first < count; first += run) {
        const uint8_t *bytes = b + first / (run * (8 / bits)) * run;
        int low = first / run % (8 / bits) * bits;
        for (int i = 0; i < run; i++) {
            uint8_t below = shift ? codes[first + i] : 0;
            codes[first + i] = (uint8_t)(below | (bytes[i] >> low & ((1 << bits) - 1)) << shift);
        }
    }
}

// The fifth bits of 32 codes lie in order. Each byte of them is copied eight times, and each copy
// keeps another bit, which the sum carries to its top.
static void add_fifth_bits(uint8_t *codes, const uint8_t *b) {
    for (int i = 0; i < 4; i++) {
        uint64_t eight;
        uint64_t kept = b[i] * 0x0101010101010101u & 0x8040201008040201u;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight |= (kept + 0x7f7f7f7f7f7f7f7fu) >> 3 & 0x1010101010101010u;
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

static void from_signed_bytes(uint8_t *restrict codes, const uint8_t *restrict b) {
    for (int i = 0; i < 32; i++)
        codes[i] = b[i] ^ 0x80;
}

static void q4_0(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    add_fields(p->codes, b + 2, 32, 4, 16, 0);
}

static void q4_1(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    p->minimum_bits = bits_at(b + 2);
    add_fields(p->codes, b + 4, 32, 4, 16, 0);
}

static void q5_0(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    add_fields(p->codes, b + 6, 32, 4, 16, 0);
    add_fifth_bits(p->codes, b + 2);
}

static void q5_1(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    p->minimum_bits = bits_at(b + 2);
    add_fields(p->codes, b + 8, 32, 4, 16, 0);
    add_fifth_bits(p->codes, b + 4);
}

static void q8_0(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    from_signed_bytes(p->codes, b + 2);
}

static void q8_1(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b);
    from_signed_bytes(p->codes, b + 4);
}

static void q2_k(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b + 80);
    p->minimum_bits = bits_at(b + 82) ^ HALF_SIGN;
    for (int r = 0; r < 16; r++) {
        p->scales[r] = (int8_t)(b[r] & 15);
        p->minima[r] = (int8_t)(b[r] >> 4);
    }
    add_fields(p->codes, b + 16, 256, 2, 32, 0);
}

// Its codes of 3 bits become the middle ones of 4 bits.
static void q3_k(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b + 108);
    for (int r = 0; r < 16; r++)
        p->scales[r] = (int8_t)(field(b + 96, r, 4, 8) + 16 * field(b + 104, r, 2, 4) - 32);
    add_fields(p->codes, b + 32, 256, 2, 32, 0);
    add_fields(p->codes, b, 256, 1, 32, 2);
    for (int i = 0; i < 256; i++)
        p->codes[i] += 4;
}

// Eight scales and eight minima of 6 bits lie in 12 bytes.
static void read_scales_and_minima(const uint8_t *b, ts_gguf_parts *p) {
    const uint8_t *s = b + 4;
    p->scale_bits = bits_at(b);
    p->minimum_bits = bits_at(b + 2) ^ HALF_SIGN;
    for (int r = 0; r < 4; r++) {
        p->scales[r] = (int8_t)(s[r] & 63);
        p->minima[r] = (int8_t)(s[r + 4] & 63);
        p->scales[r + 4] = (int8_t)((s[r + 8] & 15) | s[r] >> 6 << 4);
        p->minima[r + 4] = (int8_t)(s[r + 8] >> 4 | s[r + 4] >> 6 << 4);
    }
}

static void q4_k(const uint8_t *b, ts_gguf_parts *p) {
    read_scales_and_minima(b, p);
    add_fields(p->codes, b + 16, 256, 4, 32, 0);
}

static void q5_k(const uint8_t *b, ts_gguf_parts *p) {
    read_scales_and_minima(b, p);
    add_fields(p->codes, b + 48, 256, 4, 32, 0);
    add_fields(p->codes, b + 16, 256, 1, 32, 4);
}

static void q6_k(const uint8_t *b, ts_gguf_parts *p) {
    p->scale_bits = bits_at(b + 208);
    memcpy(p->scales, b + 192, sizeof p->scales);
    add_fields(p->codes, b, 256, 4, 64, 0);
    add_fields(p->codes, b + 128, 256, 2, 32, 4);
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

static const ts_gguf_type types[] = {
    {"q4_0", 32, 18, q4_0, .bits = 4, .run = 32},
    {"q4_1", 32, 20, q4_1, .bits = 4, .run = 32, .has_minima = true},
    {"q5_0", 32, 22, q5_0, .bits = 5, .run = 32},
    {"q5_1", 32, 24, q5_1, .bits = 5, .run = 32, .has_minima = true},
    {"q8_0", 32, 34, q8_0, .bits = 8, .run = 32},
    {"q8_1", 32, 36, q8_1, .bits = 8, .run = 32},
    {"q2_k", 256, 84, q2_k, .bits = 2, .run = 16, .has_minima = true},
    {"q3_k", 256, 110, q3_k, .bits = 4, .run = 16},
    {"q4_k", 256, 144, q4_k, .bits = 4, .run = 32, .has_minima = true},
    {"q5_k", 256, 176, q5_k, .bits = 5, .run = 32, .has_minima = true},
    {"q6_k", 256, 210, q6_k, .bits = 6, .run = 16},
    {"q8_k", 256, 292, .element = q8_k},
    {"iq4_nl", 32, 18, .element = iq4_nl},
    {"iq4_xs", 256, 136, .element = iq4_xs},
    {"tq2_0", 256, 66, .element = tq2_0},
    {"mxfp4", 32, 17, .element = mxfp4},
};

static void decode_block(const ts_gguf_type *type, const uint8_t *block, float *restrict values) {
    enum { SHORTEST_RUN = 16 };
    if (!type->split) {
        for (int i = 0; i < type->elements; i++)
            values[i] = type->element(block, i);
        return;
    }
    ts_gguf_parts p;
    p.scales[0] = 1;
    p.minima[0] = 1;
    type->split(block, &p);
    int middle = type->has_minima ? 0 : 1 << (type->bits - 1);
    for (int first = 0; first < type->elements; first += SHORTEST_RUN) {
        int r = first / type->run;
        float scale = ts_float16_widen(p.scale_bits) * (float)p.scales[r];
        float minimum = -0.0f;
        if (type->has_minima)
            minimum = ts_float16_widen(p.minimum_bits) * (float)p.minima[r];
        for (int i = 0; i < SHORTEST_RUN; i++)
            values[first + i] = scale * (float)(p.codes[first + i] - middle) + minimum;
    }
}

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
        decode_block(d->type, d->blocks + i * d->type->bytes, d->values + i * d->type->elements);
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
