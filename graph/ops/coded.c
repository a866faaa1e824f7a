// ONNX Runtime's operators on weights of a few bits, with a scale for each block of them.
#include "graph/ops/coded.h"

#include "base/threads.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"

ts_tensor *ts_unpack_codes(ts_temps *t, const ts_tensor *bytes, int64_t rows, int64_t bits) {
    if (!bytes)
        return NULL;
    ts_tensor *shifts = ts_temp(t, ts_ramp(ts_tensor_device(bytes), TS_UINT8, 8 / bits,
                                           (ts_ramp_parameters){true, .step.integer = bits}));
    ts_tensor *shifted = ts_term2(t, TS_OP_right_shift,
                                  ts_temp(t, ts_reshape(bytes, TS_SHAPE(rows, -1, 1))), shifts);
    return ts_temp(
        t, ts_reshape(ts_term2(t, TS_OP_bitwise_and, shifted, ts_term_integer(t, (1 << bits) - 1)),
                      TS_SHAPE(rows, -1)));
}

ts_tensor *ts_block_zeros(ts_temps *t, const ts_tensor *zeros, const ts_tensor *scales,
                          int64_t bits) {
    if (!zeros || !scales)
        return NULL;
    const int64_t *d = scales->shape.dims;
    if (zeros->dtype == TS_UINT8)
        zeros = ts_temp(t, ts_narrow(ts_unpack_codes(t, zeros, d[0], bits), 1, 0, d[1]));
    return ts_temp(t, ts_reshape(zeros, &scales->shape));
}

ts_tensor *ts_expand_codes(ts_temps *t, ts_coded_matrix m) {
    ts_temps own = {0};
    const int64_t *d = m.scales->shape.dims;
    const ts_tensor *zeros = m.zeros ? ts_temp(&own, ts_expand_dims(m.zeros, TS_SHAPE(2)))
                                     : ts_term_integer(&own, 1 << (m.bits - 1));
    ts_tensor *codes = ts_temp(&own, ts_reshape(ts_unpack_codes(&own, m.codes, d[0], m.bits),
                                                TS_SHAPE(d[0], d[1], m.block)));
    ts_tensor *steps =
        ts_term2(&own, TS_OP_subtract, ts_term_as(&own, codes, m.scales->dtype), zeros);
    ts_tensor *values =
        ts_term2(&own, TS_OP_multiply, steps, ts_temp(&own, ts_expand_dims(m.scales, TS_SHAPE(2))));
    ts_tensor *rows = ts_temp(&own, ts_reshape(values, TS_SHAPE(d[0], -1)));
    return ts_temp(
        t, ts_temps_end(&own, ts_transpose(ts_temp(&own, ts_narrow(rows, 1, 0, m.k)), NULL)));
}

bool ts_codes_suit_packing(ts_coded_matrix m) {
    return m.k > 0 && m.scales->size > 0 && m.block > 0 && m.block % 16 == 0 &&
           m.codes->dtype == TS_UINT8 && m.scales->shape.dims[1] == ts_divide_up(m.k, m.block) &&
           (double)m.codes->size * 8 == (double)m.scales->size * (double)m.block * (double)m.bits;
}

// Levels 2 and 3 allow 16 bits, which would be no faster than float32.
bool ts_may_round_input(ts_invocation *c) {
    enum { INT8_LEVEL = 4 };
    return ts_attribute_int(c, "accuracy_level", 0) == INT8_LEVEL;
}

enum { CODES = 1, SCALES, ZEROS, GROUPS, BIAS };

// Codes that never change are multiplied as they are, where they can be. Others are expanded.
static ts_status prepare_weights(ts_invocation *c, ts_coded_matrix m, int64_t n,
                                 ts_tensor **expanded) {
    ts_temps *t = &c->temps;
    uint32_t needed = 1u << CODES | 1u << SCALES | (ts_input(c, ZEROS) ? 1u << ZEROS : 0);
    m.codes = ts_keep(c, ts_reshape(c->in[CODES], TS_SHAPE(n, -1)));
    m.scales = ts_keep(c, ts_reshape(c->in[SCALES], TS_SHAPE(n, -1)));
    m.zeros = ts_block_zeros(t, ts_input(c, ZEROS), m.scales, m.bits);
    if (!m.codes || !m.scales || (ts_input(c, ZEROS) && !m.zeros))
        return TS_FAILED;
    if (c->fusion.kept && (c->fusion.constants & needed) == needed && ts_codes_suit_packing(m)) {
        *c->fusion.kept = ts_packed_base(c->device->packer->pack_coded_matrix(m));
        ts_constant_page_out(c->in[CODES]);
        ts_constant_page_out(c->in[SCALES]);
        c->fusion.packed_inputs = needed;
        return *c->fusion.kept ? TS_OK : TS_FAILED;
    }
    *expanded = ts_expand_codes(t, m);
    return ts_prepared_keep(c->fusion.prepared, *expanded) ? TS_OK : TS_FAILED;
}

static ts_tensor *packed_matmul(ts_invocation *c) {
    ts_coded_matrix m = {ts_attribute_needed_int(c, "K"), ts_attribute_int(c, "bits", 4),
                         ts_attribute_needed_int(c, "block_size")};
    int64_t n = ts_attribute_needed_int(c, "N");
    m.may_round_input = ts_may_round_input(c);
    if ((m.bits != 2 && m.bits != 4 && m.bits != 8) || ts_input(c, GROUPS) ||
        ts_attribute_int(c, "weight_prepacked", 0))
        return ts_fail_null("only weights of 2, 4 or 8 bits, in their own order, are supported");
    ts_tensor *expanded = ts_keep(c, ts_prepared_tensor(c->fusion.prepared));
    bool is_ready = expanded || (c->fusion.kept && *c->fusion.kept);
    if (!is_ready && prepare_weights(c, m, n, &expanded))
        return NULL;
    ts_finish finish = {ts_input(c, BIAS), .activation = c->fusion.activation};
    if (!expanded)
        return ts_packed_product(ts_rows_wanted(c), (ts_packed *)*c->fusion.kept, finish);
    return ts_finish_apart(ts_matmul(ts_rows_wanted(c), expanded), finish);
}

// What the codes of bitsandbytes stand for: a float with a sign and three more bits, and the
// quantiles of a normal distribution.
static const float BNB4_LEVELS[2][16] = {
    {0, 1 / 192.f, 2 / 3.f, 1, 1 / 3.f, 1 / 2.f, 1 / 6.f, 1 / 4.f, -0.f, -1 / 192.f, -2 / 3.f, -1,
     -1 / 3.f, -1 / 2.f, -1 / 6.f, -1 / 4.f},
    {-1, -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1}};

// As (n, k). The blocks run on from row to row, and a byte has its first code in its high half.
static ts_tensor *expand_bnb4(ts_invocation *c, const float *levels, int64_t block,
                              const ts_shape *shape) {
    ts_temps *t = &c->temps;
    const ts_tensor *scales = c->in[SCALES];
    int64_t size;
    if (ts_shape_size(shape, &size))
        return NULL;
    if (c->in[CODES]->dtype != TS_UINT8 || c->in[CODES]->size != ts_divide_up(size, 2) ||
        scales->size != ts_divide_up(size, block))
        return ts_fail_null("its codes and scales are not those of a matrix %s",
                            ts_shape_format(shape).text);
    float pairs[UINT8_MAX + 1][2];
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        pairs[byte][0] = levels[byte >> 4];
        pairs[byte][1] = levels[byte & 15];
    }
    ts_tensor *table = ts_keep(c, ts_tensor_from(TS_FLOAT32, TS_SHAPE(UINT8_MAX + 1, 2), pairs));
    ts_tensor *values = ts_keep(c, ts_take(ts_term_beside(t, table, scales), c->in[CODES], 0));
    ts_tensor *factors = ts_keep(c, ts_broadcast_to(ts_keep(c, ts_reshape(scales, TS_SHAPE(-1, 1))),
                                                    TS_SHAPE(scales->size, TS_MIN(block, size))));
    values = ts_keep(c, ts_narrow(ts_keep(c, ts_flatten(values)), 0, 0, size));
    factors = ts_keep(c, ts_narrow(ts_keep(c, ts_flatten(factors)), 0, 0, size));
    return ts_reshape(ts_term_as(t, ts_term2(t, TS_OP_multiply, values, factors), scales->dtype),
                      shape);
}

static ts_tensor *bnb4_matmul(ts_invocation *c) {
    ts_shape shape = *TS_SHAPE(ts_attribute_needed_int(c, "N"), ts_attribute_needed_int(c, "K"));
    int64_t block = ts_attribute_needed_int(c, "block_size");
    int64_t kind = ts_attribute_needed_int(c, "quant_type");
    ts_attribute_int(c, "training_mode", 0); // only for its gradient
    if (block < 1 || block > INT32_MAX || kind < 0 || kind > 1)
        return ts_fail_null("it needs a positive block_size, and a quant_type of 0 or 1");
    ts_tensor *weights = ts_prepared_tensor(c->fusion.prepared);
    if (!weights)
        weights =
            ts_prepared_keep(c->fusion.prepared, expand_bnb4(c, BNB4_LEVELS[kind], block, &shape));
    ts_keep(c, weights);
    if (ts_attribute_int(c, "transB", 1))
        weights = ts_keep(c, ts_transpose(weights, NULL));
    return ts_matmul(c->in[0], weights);
}

// How GatherBlockQuantized picks the entries of its table, and their scales and zero points.
typedef struct {
    int axis, blocked_axis;
    int64_t bits;
    const ts_tensor *ids;    // flat
    const ts_tensor *blocks; // for each entry that the result has on the blocked axis
} lookup;

// Bytes hold several codes along their last axis.
static ts_tensor *as_numbers(ts_temps *t, const ts_tensor *x, int64_t bits) {
    if (!x || x->dtype != TS_UINT8)
        return ts_term_as(t, x, TS_FLOAT32);
    ts_shape shape = x->shape;
    shape.dims[shape.rank - 1] *= 8 / bits;
    return ts_term_as(t, ts_temp(t, ts_reshape(ts_unpack_codes(t, x, 1, bits), &shape)),
                      TS_FLOAT32);
}

static ts_tensor *for_each_entry(ts_temps *t, const ts_tensor *parameter, lookup l) {
    if (l.axis != l.blocked_axis)
        parameter = ts_temp(t, ts_take(parameter, l.ids, l.axis));
    return ts_temp(t, ts_take(as_numbers(t, parameter, l.bits), l.blocks, l.blocked_axis));
}

// A table's entries are picked first, and only those are unpacked and scaled.
static ts_tensor *gather_packed(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *table = c->in[0], *scales = c->in[SCALES];
    int64_t block = ts_attribute_int(c, "block_size", 128);
    int rank = table->shape.rank;
    bool packed = table->dtype == TS_UINT8;
    lookup l = {.bits = ts_attribute_int(c, "bits", 4)};
    if (ts_shape_axis(&table->shape, ts_attribute_int(c, "gather_axis", 0), &l.axis) ||
        ts_shape_axis(&table->shape, ts_attribute_int(c, "quantize_axis", 1), &l.blocked_axis))
        return NULL;
    if (block < 1 || (l.bits != 2 && l.bits != 4 && l.bits != 8) || scales->shape.rank != rank ||
        (ts_input(c, ZEROS) && c->in[ZEROS]->shape.rank != rank))
        return ts_fail_null("it needs blocks of 2, 4 or 8 bits, and scales of its table's rank");
    if (packed && (l.blocked_axis != rank - 1 || l.axis == rank - 1))
        return ts_fail_null(
            "a table of bytes must have its blocks, and not its ids, on its last axis");
    l.ids =
        ts_keep(c, ts_checked_positions(ts_keep(c, ts_flatten(c->in[1])), &table->shape, l.axis));
    ts_tensor *steps = as_numbers(t, ts_keep(c, ts_take(table, l.ids, l.axis)), l.bits);
    if (!steps)
        return NULL;
    const ts_tensor *places =
        l.axis == l.blocked_axis
            ? ts_term2(t, TS_OP_remainder, l.ids, ts_term_integer(t, table->shape.dims[l.axis]))
            : ts_keep(c, ts_positions(ts_host(), steps->shape.dims[l.blocked_axis]));
    l.blocks = ts_term2(t, TS_OP_floor_divide, places, ts_term_integer(t, block));
    const ts_tensor *zeros = ts_input(c, ZEROS)
                                 ? for_each_entry(t, c->in[ZEROS], l)
                                 : ts_term_integer(t, packed ? 1 << (l.bits - 1) : 0);
    ts_tensor *y = ts_term2(t, TS_OP_multiply, ts_term2(t, TS_OP_subtract, steps, zeros),
                            for_each_entry(t, scales, l));
    ts_shape shape = {0};
    if (ts_shape_extend(&shape, &steps->shape, 0, l.axis) ||
        ts_shape_extend(&shape, &c->in[1]->shape, 0, c->in[1]->shape.rank) ||
        ts_shape_extend(&shape, &steps->shape, l.axis + 1, rank))
        return NULL;
    return ts_reshape(ts_term_as(t, y, scales->dtype), &shape);
}

const ts_operator ts_coded_operators[] = {
    {"com.microsoft.GatherBlockQuantized", 1, 3, 4, gather_packed},
    {"com.microsoft.MatMulBnb4", 1, 3, 3, bnb4_matmul},
    {"com.microsoft.MatMulNBits", 1, 3, 6, packed_matmul},
    {0}};
