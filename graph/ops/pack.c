// Pack and Unpack: groups of small digits as fields in a stream of bits.
#include "base/threads.h"
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

typedef struct {
    int64_t radix, group, width; // a group of digits makes one field of `width` bits
} packing;

static ts_status read_packing(ts_invocation *c, packing *p) {
    int64_t bits = ts_attribute_int(c, "bits", 0), values = 1;
    *p = (packing){ts_attribute_int(c, "radix", bits >= 1 && bits <= 8 ? 1 << bits : 0),
                   ts_attribute_int(c, "group_size", 1)};
    if (p->radix < 2 || p->radix > 256 || p->group < 1)
        return ts_fail("it needs bits from 1 to 8, or a radix from 2 to 256 and a group size");
    for (int64_t i = 0; i < p->group; i++)
        if (__builtin_mul_overflow(values, p->radix, &values))
            return ts_fail("a group does not fit in 63 bits");
    p->width = 64 - __builtin_clzll((uint64_t)values - 1);
    return TS_OK;
}

static int64_t words_for(packing p, int64_t count, ts_dtype dtype) {
    return ts_divide_up(ts_divide_up(count, p.group) * p.width, 8 * (int64_t)ts_dtype_size(dtype));
}

// Words are little-endian, so the stream is the same bytes whatever their size.
static void pack_row(packing p, uint8_t *digits, int64_t count, uint8_t *stream) {
    for (int64_t first = 0, bit = 0; first < count; first += p.group) {
        uint64_t field = 0;
        for (int64_t i = TS_MIN(first + p.group, count) - 1; i >= first; i--)
            field = field * (uint64_t)p.radix + digits[i];
        for (int64_t i = 0; i < p.width; i++, bit++)
            stream[bit / 8] |= (uint8_t)((field >> i & 1) << bit % 8);
    }
}

static void unpack_row(packing p, uint8_t *digits, int64_t count, uint8_t *stream) {
    for (int64_t first = 0, bit = 0; first < count; first += p.group) {
        uint64_t field = 0;
        for (int64_t i = 0; i < p.width; i++, bit++)
            field |= (uint64_t)(stream[bit / 8] >> bit % 8 & 1) << i;
        for (int64_t i = first; i < TS_MIN(first + p.group, count); i++, field /= (uint64_t)p.radix)
            digits[i] = (uint8_t)(field % (uint64_t)p.radix);
    }
}

static ts_tensor *convert(ts_invocation *c) {
    bool packs = ts_variant(c);
    int64_t axis = ts_attribute_int(c, "axis", -1);
    ts_tensor *x =
        ts_term_host(&c->temps, ts_keep(c, ts_move_axis(c->in[0], axis, -1)), c->in[0]->dtype);
    packing p;
    if (!x || read_packing(c, &p))
        return NULL;
    ts_shape shape = x->shape;
    ts_dtype word = packs ? ts_attribute_dtype(c, "output_type", TS_UINT8) : x->dtype;
    int64_t *last = &shape.dims[shape.rank - 1], count = packs ? *last : ts_input_int(c, 1, 0);
    if ((word != TS_UINT8 && word != TS_UINT32) || (packs && x->dtype != TS_UINT8) || count < 0 ||
        count > INT64_MAX / 64 || (!packs && words_for(p, count, word) != *last))
        return ts_fail_null("its digits and its words of uint8 or uint32 do not fit each other");
    *last = packs ? words_for(p, count, word) : count;
    ts_tensor *y = ts_keep(c, ts_zeros(ts_host(), packs ? word : TS_UINT8, &shape)),
              *digits = packs ? x : y, *words = packs ? y : x;
    for (int64_t row = 0; y && row * count < digits->size; row++)
        (packs ? pack_row : unpack_row)(p, TS_ELEMENTS(uint8_t, digits) + row * count, count,
                                        TS_ELEMENTS(uint8_t, words) +
                                            row * words_for(p, count, word) * ts_dtype_size(word));
    return ts_move_axis(y, -1, axis);
}

const ts_operator ts_pack_operators[] = {{"Pack", 29, 1, 1, convert, true, .traits = TS_ON_HOST},
                                         {"Unpack", 29, 2, 2, convert, false, .traits = TS_ON_HOST},
                                         {0}};
