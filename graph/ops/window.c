// Operators that slide a window: convolution and pooling.
#include <string.h>

#include "graph/plan.h"
#include "tensor/conv.h"
#include "tensor/pool.h"

static ts_shape list_named(ts_invocation *c, const char *name) {
    return ts_list_shape(c, ts_attribute_list(c, name));
}

static ts_window_lists read_window(ts_invocation *c, ts_window *window) {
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

static ts_tensor *convolution(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *weights = c->in[1], *bias = ts_input(c, 2),
                    *addend = ts_input(c, TS_CONV_ADDEND);
    ts_conv_parameters p = {.groups = ts_attribute_int(c, "group", 1),
                            .relu = c->fusion.relu,
                            .prepared = c->fusion.prepared};
    ts_window_lists lists = read_window(c, &p.window);
    if (ts_conv_init(&p, x, weights, lists))
        return NULL;
    for (int i = 0; i < lists.size.rank; i++)
        if (lists.size.rank != p.window.rank || lists.size.dims[i] != p.window.axes[i].size)
            return ts_fail_null("kernel_shape %s is not that of the weights",
                                ts_shape_format(&lists.size).text);
    return addend ? ts_conv_add(x, weights, bias, p, addend, c->fusion.addend_expendable)
                  : ts_conv(x, weights, bias, p);
}

static ts_tensor *pool(ts_invocation *c) {
    ts_pool_parameters p = {.average = ts_variant(c)};
    ts_window_lists lists = read_window(c, &p.window);
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    if (p.average)
        p.count_padding = ts_attribute_int(c, "count_include_pad", 0);
    else
        ts_attribute_int(c, "storage_order", 0); // only for the second output
    if (lists.size.rank == 0)
        return ts_fail_null("the attribute 'kernel_shape' is missing");
    return ts_window_init(&p.window, &c->in[0]->shape, &lists) ? NULL : ts_pool_window(c->in[0], p);
}

const ts_operator ts_window_operators[] = {{"AveragePool", 1, 1, 1, pool, true},
                                           {"Conv", 1, 2, 3, convolution},
                                           {"MaxPool", 1, 1, 1, pool, false},
                                           {0}};
