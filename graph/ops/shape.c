// Operators that give the same elements another shape.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/create.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

static ts_tensor *identity(ts_invocation *c) {
    return ts_tensor_retain(c->in[0]);
}

// Whether it only joins the channel axes of an image whose channels lie side by side, as after a
// shuffle of them.
static bool joins_channels(const ts_tensor *x, const ts_shape *shape) {
    const int64_t *dims = x->shape.dims;
    return x->shape.rank == 5 && shape->rank == 4 && x->size > 0 &&
           x->strides[4] >= dims[1] * dims[2] &&
           ts_shape_equal(shape, TS_SHAPE(dims[0], dims[1] * dims[2], dims[3], dims[4]));
}

// They stay side by side, as the next convolution wants them.
static ts_tensor *join_channels(ts_invocation *c, const ts_shape *shape) {
    ts_tensor *x = ts_keep(c, ts_transpose(c->in[0], TS_SHAPE(0, 3, 4, 1, 2)));
    x = ts_keep(c, ts_reshape(x, TS_SHAPE(shape->dims[0], shape->dims[2], shape->dims[3], -1)));
    return ts_transpose(x, TS_SHAPE(0, 3, 1, 2));
}

static ts_tensor *reshape(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    ts_shape shape = ts_list_shape(c, ts_input_list(c, 1));
    bool copy_zeros = !ts_attribute_int(c, "allowzero", 0);
    for (int i = 0; i < shape.rank && copy_zeros; i++) {
        if (shape.dims[i] == 0 && i >= x->shape.rank)
            return ts_fail_null("the shape %s copies axis %d, which is not there",
                                ts_shape_format(&shape).text, i);
        shape.dims[i] = shape.dims[i] ? shape.dims[i] : x->shape.dims[i];
    }
    ts_tensor *result =
        joins_channels(x, &shape) ? join_channels(c, &shape) : ts_reshape(x, &shape);
    if (!result && x->shape.rank > 0 && x->shape.dims[0] > 1 && shape.rank > 0 &&
        shape.dims[0] == 1) {
        ts_error_set("%s; its shape '%s' seems to fix the batch at 1", ts_error_message(),
                     c->node->proto->inputs[1]);
        ts_error_set_code(TS_ERROR_FIXED_BATCH);
    }
    return result;
}

static ts_tensor *flatten(ts_invocation *c) {
    const ts_shape *shape = &c->in[0]->shape;
    int64_t given = ts_attribute_int(c, "axis", 1);
    int axis = shape->rank;
    if (given != shape->rank && ts_shape_axis(shape, given, &axis))
        return NULL;
    return ts_tensor_retain(ts_term_matrix(&c->temps, c->in[0], axis));
}

static ts_tensor *squeeze(ts_invocation *c) {
    ts_shape axes = ts_list_shape(c, ts_moved_list(c, "axes", 13, 1));
    return ts_squeeze(c->in[0], axes.rank ? &axes : NULL);
}

static ts_tensor *unsqueeze(ts_invocation *c) {
    ts_shape axes = ts_list_shape(c, ts_moved_list(c, "axes", 13, 1));
    return ts_expand_dims(c->in[0], &axes);
}

static ts_tensor *transpose(ts_invocation *c) {
    ts_shape order = ts_list_shape(c, ts_attribute_list(c, "perm"));
    return ts_transpose(c->in[0], order.rank ? &order : NULL);
}

static ts_tensor *expand(ts_invocation *c) {
    ts_shape shape = ts_list_shape(c, ts_input_list(c, 1));
    return ts_shape_broadcast(&shape, &c->in[0]->shape) ? NULL : ts_broadcast_to(c->in[0], &shape);
}

static ts_tensor *tile(ts_invocation *c) {
    ts_shape repeats = ts_list_shape(c, ts_input_list(c, 1));
    if (repeats.rank != c->in[0]->shape.rank)
        return ts_fail_null("the repeats %s need an entry for each axis",
                            ts_shape_format(&repeats).text);
    return ts_tile(c->in[0], &repeats);
}

static ts_tensor *regroup(ts_invocation *c, const ts_shape *parts, const ts_shape *order,
                          const ts_shape *result) {
    return ts_reshape(ts_keep(c, ts_transpose(ts_keep(c, ts_reshape(c->in[0], parts)), order)),
                      result);
}

// Reads the size of a block, and whether channels go before the cells of a block.
static ts_status read_blocks(ts_invocation *c, int64_t *size, bool *channels_first) {
    *size = ts_attribute_needed_int(c, "blocksize");
    *channels_first = ts_attribute_choice(c, "mode", "DCR CRD");
    return c->in[0]->shape.rank == 4 && *size >= 1 && *size <= 1 << 15
               ? TS_OK
               : ts_fail("it needs 4 axes and a block size from 1 to 2^15");
}

static ts_tensor *depth_to_space(ts_invocation *c) {
    int64_t b;
    bool channels_first;
    if (read_blocks(c, &b, &channels_first))
        return NULL;
    const int64_t *d = c->in[0]->shape.dims, channels = d[1] / (b * b);
    const ts_shape *result = TS_SHAPE(d[0], channels, d[2] * b, d[3] * b);
    if (channels_first)
        return regroup(c, TS_SHAPE(d[0], channels, b, b, d[2], d[3]), TS_SHAPE(0, 1, 4, 2, 5, 3),
                       result);
    return regroup(c, TS_SHAPE(d[0], b, b, channels, d[2], d[3]), TS_SHAPE(0, 3, 4, 1, 5, 2),
                   result);
}

static ts_tensor *space_to_depth(ts_invocation *c) {
    int64_t b;
    bool channels_first;
    if (read_blocks(c, &b, &channels_first))
        return NULL;
    const int64_t *d = c->in[0]->shape.dims;
    return regroup(c, TS_SHAPE(d[0], d[1], d[2] / b, b, d[3] / b, b),
                   channels_first ? TS_SHAPE(0, 1, 3, 5, 2, 4) : TS_SHAPE(0, 3, 5, 1, 2, 4),
                   TS_SHAPE(d[0], d[1] * b * b, d[2] / b, d[3] / b));
}

const ts_operator ts_shape_operators[] = {{"DepthToSpace", 1, 1, 1, depth_to_space},
                                          {"Expand", 8, 2, 2, expand, .data_inputs = 1},
                                          {"Flatten", 1, 1, 1, flatten},
                                          {"Identity", 1, 1, 1, identity, .traits = TS_COLLECTS},
                                          {"MemcpyFromHost", 1, 1, 1, identity},
                                          {"MemcpyToHost", 1, 1, 1, identity},
                                          {"Reshape", 5, 2, 2, reshape, .data_inputs = 1},
                                          {"SpaceToDepth", 1, 1, 1, space_to_depth},
                                          {"Squeeze", 1, 1, 2, squeeze, .data_inputs = 1},
                                          {"Tile", 6, 2, 2, tile, .data_inputs = 1},
                                          {"Transpose", 1, 1, 1, transpose},
                                          {"Unsqueeze", 1, 1, 2, unsqueeze, .data_inputs = 1},
                                          {0}};
