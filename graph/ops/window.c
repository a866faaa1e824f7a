// Operators that slide a window: convolution and pooling.
#include "graph/ops/window.h"

#include <string.h>

#include "tensor/ops/conv.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/pool.h"

static ts_shape list_named(ts_invocation *c, const char *name) {
    return ts_list_shape(c, ts_attribute_list(c, name));
}

ts_window_lists ts_read_window(ts_invocation *c, ts_window *window) {
    ts_window_lists lists = {list_named(c, "kernel_shape"), list_named(c, "strides"),
                             list_named(c, "dilations"), list_named(c, "pads")};
    const char *padding = ts_attribute_string(c, "auto_pad", "NOTSET");
    if (strcmp(padding, "SAME_UPPER") == 0 || strcmp(padding, "SAME_LOWER") == 0)
        window->padding =
            strcmp(padding, "SAME_UPPER") == 0 ? TS_PADDING_SAME_UPPER : TS_PADDING_SAME_LOWER;
    else if (strcmp(padding, "VALID") == 0)
        lists.pads.rank = 0;
    else if (*padding && strcmp(padding, "NOTSET") != 0)
        ts_refuse(c, "auto_pad '%s' is unknown", padding);
    return lists;
}

static ts_tensor *convolve_by_device(ts_invocation *c, const ts_tensor *x, const ts_tensor *weights,
                                     ts_conv_parameters p, ts_finish finish) {
    p.relu = finish.activation.given && finish.activation.op == TS_OP_relu;
    ts_tensor *y = finish.addend ? ts_conv_add(x, weights, finish.bias, p, finish.addend,
                                               c->fusion.addend_expendable)
                                 : ts_conv(x, weights, finish.bias, p);
    return p.relu ? y : ts_finish_apart(y, (ts_finish){.activation = finish.activation});
}

ts_status ts_read_convolution(ts_invocation *c, const ts_tensor *x, const ts_tensor *weights,
                              ts_conv_parameters *p) {
    *p = (ts_conv_parameters){.groups = ts_attribute_int(c, "group", 1),
                              .prepared = c->fusion.prepared};
    ts_window_lists lists = ts_read_window(c, &p->window);
    if (!x || !weights || ts_conv_init(p, x, weights, lists))
        return TS_FAILED;
    for (int i = 0; i < lists.size.rank; i++)
        if (lists.size.rank != p->window.rank || lists.size.dims[i] != p->window.axes[i].size)
            return ts_fail("kernel_shape %s is not that of the weights",
                           ts_shape_format(&lists.size).text);
    for (int i = 0; c->fusion.padding && i < p->window.rank; i++) {
        p->window.axes[i].before += c->fusion.padding[2 + i];
        p->window.axes[i].after += c->fusion.padding[x->shape.rank + 2 + i];
    }
    return TS_OK;
}

ts_tensor *ts_convolve(ts_invocation *c, const ts_tensor *x, const ts_tensor *weights,
                       const ts_tensor *bias, const ts_tensor *addend) {
    ts_conv_parameters p;
    if (ts_read_convolution(c, x, weights, &p))
        return NULL;
    ts_finish finish = {bias, addend, c->fusion.activation};
    if (!c->fusion.packed)
        return convolve_by_device(c, x, weights, p, finish);
    ts_shape shape;
    return ts_conv_shape(x, weights, bias, &p, &shape)
               ? NULL
               : ts_packed_conv(x, c->fusion.packed, &p.window, &shape, finish);
}

static ts_tensor *convolution(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    const int64_t *padding = c->fusion.padding;
    // No window fits an empty axis, however it is padded.
    if (padding && x->size == 0 && x->shape.rank == c->in[1]->shape.rank) {
        x = ts_keep(c, ts_pad(x, padding, padding + x->shape.rank, TS_PAD_CONSTANT, NULL));
        c->fusion.padding = NULL;
    }
    return ts_convolve(c, x, c->in[1], ts_input(c, 2), ts_input(c, TS_LAYER_ADDEND));
}

static ts_tensor *pool(ts_invocation *c) {
    ts_pool_parameters p = {.average = ts_variant(c)};
    ts_window_lists lists = ts_read_window(c, &p.window);
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    if (p.average)
        p.count_padding = ts_attribute_int(c, "count_include_pad", 0);
    else
        ts_attribute_int(c, "storage_order", 0); // only for the second output
    if (lists.size.rank == 0)
        return ts_fail_null("the attribute 'kernel_shape' is missing");
    ts_tensor *y =
        ts_window_init(&p.window, &c->in[0]->shape, &lists) ? NULL : ts_pool_window(c->in[0], p);
    return !p.average && ts_wants(c, 1)
               ? ts_tensor_checked(y, ts_give(c, 1, ts_maximum_positions(c, y, p.window)))
               : y;
}

// The sum over a window is its mean, padding counted, times its size. Cells past the padding are
// not counted, so a window that hangs over gets padding for them.
static ts_tensor *norm_pool(ts_invocation *c) {
    ts_pool_parameters p = {.average = true, .count_padding = true};
    ts_window_lists lists = ts_read_window(c, &p.window);
    double power = (double)ts_attribute_int(c, "p", 2), cells = 1;
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    ts_shape shape;
    if (ts_window_init(&p.window, &c->in[0]->shape, &lists) ||
        ts_window_resolve(&p.window, &c->in[0]->shape, &shape))
        return NULL;
    for (int i = 0; i < p.window.rank; i++) {
        ts_window_axis *a = &p.window.axes[i];
        a->after = TS_MAX((shape.dims[2 + i] - 1) * a->stride + (a->size - 1) * a->dilation + 1 -
                              a->before - c->in[0]->shape.dims[2 + i],
                          0);
        cells *= (double)a->size;
    }
    p.window.padding = TS_PADDING_GIVEN;
    p.window.ceil_mode = false;
    ts_tensor *means = ts_keep(
        c,
        ts_pool_window(ts_keep(c, ts_with_float(TS_OP_power,
                                                ts_keep(c, ts_unary(TS_OP_abs, c->in[0])), power)),
                       p));
    return ts_with_float(TS_OP_power, ts_keep(c, ts_with_float(TS_OP_multiply, means, cells)),
                         1 / power);
}

// How much of the full result is cut off at each end.
static ts_status crop_transposed(ts_invocation *c, ts_window *window, const ts_shape *input) {
    ts_list extra = ts_attribute_list(c, "output_padding"),
            wanted = ts_attribute_list(c, "output_shape");
    if ((extra.given && extra.count != window->rank) ||
        (wanted.given && wanted.count < window->rank))
        return ts_fail("output_padding and output_shape need an entry for each spatial axis");
    for (int i = 0; i < window->rank; i++) {
        ts_window_axis *a = &window->axes[i];
        int64_t length = wanted.given ? wanted.items[wanted.count - window->rank + i]
                                      : input->dims[2 + i] * a->stride;
        if (length < 0 || length > INT32_MAX || extra.items[i] < 0 || extra.items[i] > INT32_MAX)
            return ts_fail("output_padding or output_shape is out of range");
        int64_t excess = (input->dims[2 + i] - 1) * a->stride + (a->size - 1) * a->dilation + 1 +
                         extra.items[i] - length;
        if (wanted.given || window->padding != TS_PADDING_GIVEN) {
            int64_t half = (excess - (excess < 0)) / 2; // rounded down
            a->before = window->padding == TS_PADDING_SAME_UPPER ? half : excess - half;
            // What output_shape adds to the full result comes at its end.
            if (wanted.given)
                a->before = TS_MAX(a->before, 0);
            a->after = excess - a->before;
        }
        a->after -= extra.items[i];
    }
    return TS_OK;
}

static ts_tensor *transposed_convolution(ts_invocation *c) {
    ts_conv_parameters p = {.groups = ts_attribute_int(c, "group", 1),
                            .prepared = c->fusion.prepared};
    if (ts_conv_init(&p, c->in[0], c->in[1], ts_read_window(c, &p.window)) ||
        crop_transposed(c, &p.window, &c->in[0]->shape))
        return NULL;
    return ts_conv_transpose(c->in[0], c->in[1], ts_input(c, 2), p);
}

const ts_operator ts_window_operators[] = {{"ConvTranspose", 1, 2, 3, transposed_convolution},
                                           {"LpPool", 2, 1, 1, norm_pool},
                                           {"AveragePool", 1, 1, 1, pool, true},
                                           {"Conv", 1, 2, 3, convolution},
                                           {"MaxPool", 1, 1, 1, pool, false},
                                           {0}};
