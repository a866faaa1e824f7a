// The operators of com.microsoft.nchwc, which ONNX Runtime's optimiser writes at its highest level.
//
// A tensor between them is said to be (batch, channels, height, width), but its elements are in the
// order of (batch, channels / block, height, width, block), with zeros added to fill the last
// block. The optimiser lets sums, activations and reshapes work on that order, so it is kept here
// too: each operator undoes it, does the usual thing, and puts it back.
#include <stdio.h>

#include "graph/ops/fused.h"
#include "graph/ops/terms.h"
#include "tensor/ops/join.h"
#include "tensor/ops/pool.h"
#include "tensor/ops/resize.h"

enum { NARROW_BLOCK = 8, WIDE_BLOCK = 16, UNKNOWN_BLOCK = 0 };

// 0 unless the node is a blocked convolution with stored weights.
static int64_t filters_of(const ts_model *model, const ts_node *node) {
    if (!node || !ts_node_is(node, "com.microsoft.nchwc.Conv") || node->input_count < 2 ||
        node->inputs[1] == TS_NO_VALUE)
        return 0;
    const ts_onnx_tensor *weights = model->values[node->inputs[1]].weight;
    return weights && weights->shape.rank == 4 ? weights->shape.dims[0] : 0;
}

// The size of a block is not stored, but the number that channels were filled up to may show it.
static int64_t block_shown_by(const ts_model *model, const ts_node *node) {
    if (filters_of(model, node) % WIDE_BLOCK)
        return NARROW_BLOCK;
    if (!ts_node_is(node, "com.microsoft.nchwc.ReorderOutput") || node->input_count < 1 ||
        node->inputs[0] == TS_NO_VALUE)
        return UNKNOWN_BLOCK;
    ts_invocation reader = {node};
    int64_t filters = filters_of(model, model->values[node->inputs[0]].producer);
    int64_t channels = ts_attribute_int(&reader, "channels", filters);
    return filters > 0 && channels <= filters - NARROW_BLOCK ? WIDE_BLOCK : UNKNOWN_BLOCK;
}

// Pools and resizing treat each channel alone, so with only those any size gives the same result.
static bool depends_on_block(const ts_node *node) {
    return ts_node_is(node, "com.microsoft.nchwc.Conv") || ts_node_is(node, "Reshape");
}

// ONNX Runtime defines these operators by the processor that it runs on, and says that such a model
// is for that kind alone. The file does not name it, so the user is told of the doubt.
static int64_t local_block(const char *path) {
    static _Thread_local char told[256];
    int64_t block = WIDE_BLOCK;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx512f"))
        block = NARROW_BLOCK;
#endif
    if (strncmp(told, path, sizeof told - 1) != 0)
        ts_notice(
            "%s was optimised for one kind of processor, and does not say which. It is run as "
            "ONNX Runtime would run it here, with blocks of %" PRId64 " channels. If it came "
            "from another kind, give channel_block = %" PRId64 " (or --channel-block)",
            path, block, NARROW_BLOCK + WIDE_BLOCK - block);
    snprintf(told, sizeof told, "%s", path);
    return block;
}

// Fails with UNKNOWN_BLOCK.
static int64_t block_of(const ts_invocation *c) {
    int64_t given = c->model->root->channel_block;
    bool matters = false;
    for (int i = 0; i < c->model->node_count; i++) {
        int64_t shown = block_shown_by(c->model, &c->model->nodes[i]);
        if (shown && given && shown != given) {
            ts_error_set("the model has blocks of %" PRId64 " channels, not %" PRId64, shown,
                         given);
            return UNKNOWN_BLOCK;
        }
        if (shown)
            return shown;
        matters = matters || depends_on_block(&c->model->nodes[i]);
    }
    if (given)
        return given;
    return matters ? local_block(c->model->root->path) : NARROW_BLOCK;
}

static bool has_whole_blocks(const ts_tensor *x, int axis, int64_t block) {
    if (block == UNKNOWN_BLOCK)
        return false;
    if (x && (x->shape.rank != 4 || x->shape.dims[axis] % block)) {
        ts_error_set("%s is not in blocks of %" PRId64 " channels", ts_tensor_describe(x).text,
                     block);
        return false;
    }
    return x != NULL;
}

// `x` seen in the shape `split`, with its axes in that `order`, and then in the shape `joined`.
static ts_tensor *shuffled(ts_invocation *c, const ts_tensor *x, const ts_shape *split,
                           const ts_shape *order, const ts_shape *joined) {
    ts_tensor *moved = ts_keep(c, ts_transpose(ts_keep(c, ts_reshape(x, split)), order));
    return ts_keep(c, ts_reshape(moved, joined));
}

// In memory the result has its channels last, as convolutions and pools like them.
static ts_tensor *unblocked(ts_invocation *c, const ts_tensor *x, int64_t block) {
    if (!has_whole_blocks(x, 1, block))
        return NULL;
    const int64_t *d = x->shape.dims;
    ts_tensor *last = shuffled(c, x, TS_SHAPE(d[0], d[1] / block, d[2], d[3], block),
                               TS_SHAPE(0, 2, 3, 1, 4), TS_SHAPE(d[0], d[2], d[3], d[1]));
    return ts_keep(c, ts_move_axis(last, -1, 1));
}

static ts_tensor *blocked(ts_invocation *c, const ts_tensor *x, int64_t block) {
    if (!has_whole_blocks(x, 1, block))
        return NULL;
    const int64_t *d = x->shape.dims;
    return shuffled(c, x, TS_SHAPE(d[0], d[1] / block, block, d[2], d[3]), TS_SHAPE(0, 1, 3, 4, 2),
                    &x->shape);
}

static ts_tensor *reorder_input(ts_invocation *c) {
    int64_t block = block_of(c), before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    const ts_tensor *x = c->in[0];
    if (block == UNKNOWN_BLOCK)
        return NULL;
    if (x->shape.rank != 4)
        return ts_fail_null("it needs four axes");
    if (ts_attribute_int(c, "channels_last", 0) && !(x = ts_keep(c, ts_move_axis(x, -1, 1))))
        return NULL;
    after[1] = (block - x->shape.dims[1] % block) % block;
    x = ts_keep(c, ts_pad(x, before, after, TS_PAD_CONSTANT, NULL));
    return ts_tensor_retain(blocked(c, x, block));
}

static ts_tensor *reorder_output(ts_invocation *c) {
    int64_t channels = ts_attribute_needed_int(c, "channels");
    ts_tensor *y = ts_keep(c, ts_narrow(unblocked(c, c->in[0], block_of(c)), 1, 0, channels));
    return ts_move_axis(y, 1, ts_attribute_int(c, "channels_last", 0) ? -1 : 1);
}

// Filters are in blocks, and so are their channels if they have enough of them.
static ts_tensor *plain_weights(ts_invocation *c, const ts_tensor *weights, int64_t block) {
    if (!has_whole_blocks(weights, 0, block))
        return NULL;
    const int64_t *d = weights->shape.dims, inner = d[1] < block ? 1 : block;
    if (!has_whole_blocks(weights, 1, inner))
        return NULL;
    return shuffled(c, weights, TS_SHAPE(d[0] / block, d[1] / inner, d[2], d[3], inner, block),
                    TS_SHAPE(0, 5, 1, 4, 2, 3), &weights->shape);
}

// An input of fewer channels than a block comes in the usual order.
static ts_tensor *convolution(ts_invocation *c) {
    int64_t block = block_of(c);
    const ts_tensor *x = c->in[0], *addend = ts_input(c, 3);
    if (block == UNKNOWN_BLOCK)
        return NULL;
    if (x->shape.rank != 4 || x->shape.dims[1] >= block)
        x = unblocked(c, x, block);
    if (addend && !(addend = unblocked(c, addend, block)))
        return NULL;
    const ts_tensor *weights = plain_weights(c, c->in[1], block);
    ts_tensor *y = ts_keep(c, ts_convolve(c, x, weights, ts_input(c, 2), addend));
    return ts_activate_convolved(c, blocked(c, y, block));
}

enum { AVERAGES = 1, IS_GLOBAL = 2 };

static ts_tensor *pool(ts_invocation *c) {
    int64_t block = block_of(c);
    const ts_tensor *x = unblocked(c, c->in[0], block);
    ts_pool_parameters p = {.average = ts_variant(c) & AVERAGES};
    ts_window_lists lists = ts_read_window(c, &p.window);
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    p.count_padding = ts_attribute_int(c, "count_include_pad", 0);
    ts_attribute_int(c, "storage_order", 0); // of an output that it does not have
    if (!x)
        return NULL;
    if (ts_variant(c) & IS_GLOBAL)
        lists.size = *TS_SHAPE(x->shape.dims[2], x->shape.dims[3]);
    if (ts_window_init(&p.window, &x->shape, &lists))
        return NULL;
    return ts_tensor_retain(blocked(c, ts_keep(c, ts_pool_window(x, p)), block));
}

static ts_tensor *upsample(ts_invocation *c) {
    int64_t block = block_of(c);
    const ts_tensor *x = unblocked(c, c->in[0], block);
    ts_list scales = ts_attribute_list(c, "scales");
    ts_resize_options options = {0};
    if (!x || ts_resize_parse(
                  &options, ts_attribute_string(c, "mode", "nearest"),
                  ts_attribute_string(c, "coordinate_transformation_mode", "asymmetric"), "floor"))
        return NULL;
    if (scales.count != 4 || scales.items[0] != 1 || scales.items[1] != 1)
        return ts_fail_null("it needs four scales, of which the first two are 1");
    ts_shape shape = x->shape;
    for (int i = 2; i < 4; i++)
        if (scales.items[i] < 1 ||
            __builtin_mul_overflow(shape.dims[i], scales.items[i], &shape.dims[i]))
            return ts_fail_null("the scale %" PRId64 " is out of range", scales.items[i]);
    return ts_tensor_retain(blocked(c, ts_keep(c, ts_resize(x, &shape, NULL, &options)), block));
}

const ts_operator ts_blocked_operators[] = {
    {"com.microsoft.nchwc.AveragePool", 1, 1, 1, pool, AVERAGES},
    {"com.microsoft.nchwc.Conv", 1, 2, 4, convolution},
    {"com.microsoft.nchwc.GlobalAveragePool", 1, 1, 1, pool, AVERAGES | IS_GLOBAL},
    {"com.microsoft.nchwc.GlobalMaxPool", 1, 1, 1, pool, IS_GLOBAL},
    {"com.microsoft.nchwc.MaxPool", 1, 1, 1, pool},
    {"com.microsoft.nchwc.ReorderInput", 1, 1, 1, reorder_input},
    {"com.microsoft.nchwc.ReorderOutput", 1, 1, 1, reorder_output},
    {"com.microsoft.nchwc.Upsample", 1, 1, 1, upsample},
    {0}};
