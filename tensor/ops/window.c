#include "tensor/ops/window.h"

#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"

static ts_status check_list(const char *name, const ts_shape *list, int rank, int64_t least,
                            bool paired) {
    if (list->rank > 1 && list->rank != rank && !(paired && list->rank == 2 * rank))
        return ts_fail("%s %s does not fit %d spatial axes", name, ts_shape_format(list).text,
                       rank);
    for (int i = 0; i < list->rank; i++)
        if (list->dims[i] < least || list->dims[i] > INT32_MAX)
            return ts_fail("%s %s must be from %" PRId64 " to 2^31", name,
                           ts_shape_format(list).text, least);
    return TS_OK;
}

static int64_t entry(const ts_shape *list, int at, int64_t otherwise) {
    return list->rank ? list->dims[at % list->rank] : otherwise;
}

ts_status ts_window_init(ts_window *window, const ts_shape *input, const ts_window_lists *lists) {
    int rank = window->rank = input->rank - 2;
    if (rank < 1 || rank > TS_MAX_SPATIAL)
        return ts_fail("the input must be (batch, channels) and 1 to 3 more axes, not %s",
                       ts_shape_format(input).text);
    TS_TRY(check_list("the kernel", &lists->size, rank, 1, false));
    TS_TRY(check_list("the stride", &lists->stride, rank, 1, false));
    TS_TRY(check_list("the dilation", &lists->dilation, rank, 1, false));
    TS_TRY(check_list("the padding", &lists->pads, rank, 0, true));
    for (int i = 0; i < rank; i++)
        window->axes[i] = (ts_window_axis){entry(&lists->size, i, 1), entry(&lists->stride, i, 1),
                                           entry(&lists->dilation, i, 1), entry(&lists->pads, i, 0),
                                           entry(&lists->pads, rank + i, 0)};
    return TS_OK;
}

ts_window_lists ts_window_as_lists(const ts_window *window) {
    int rank = window->rank;
    ts_window_lists lists = {{rank}, {rank}, {rank}, {2 * rank}};
    for (int i = 0; i < rank; i++) {
        lists.size.dims[i] = window->axes[i].size;
        lists.stride.dims[i] = window->axes[i].stride;
        lists.dilation.dims[i] = window->axes[i].dilation;
        lists.pads.dims[i] = window->axes[i].before;
        lists.pads.dims[rank + i] = window->axes[i].after;
    }
    return lists;
}

ts_status ts_window_resolve(ts_window *window, const ts_shape *input, ts_shape *output) {
    *output = *input;
    for (int i = 0; i < window->rank; i++) {
        ts_window_axis *a = &window->axes[i];
        int64_t length = input->dims[2 + i], reach = (a->size - 1) * a->dilation + 1;
        if (window->padding != TS_PADDING_GIVEN) {
            int64_t total =
                TS_MAX((ts_divide_up(length, a->stride) - 1) * a->stride + reach - length, 0);
            a->before = (total + (window->padding == TS_PADDING_SAME_LOWER)) / 2;
            a->after = total - a->before;
        }
        int64_t room =
            length + a->before + a->after - reach + (window->ceil_mode ? a->stride - 1 : 0);
        if (room < 0 || length == 0)
            return ts_fail("a window of %" PRId64 " does not fit axis %d of shape %s", reach, 2 + i,
                           ts_shape_format(input).text);
        int64_t count = room / a->stride + 1;
        output->dims[2 + i] =
            count - (window->ceil_mode && (count - 1) * a->stride >= length + a->before);
    }
    return TS_OK;
}

ts_tensor *ts_channels_last_new(ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    int order[TS_MAX_RANK];
    ts_layout_channels_last(shape->rank, order);
    return ts_tensor_new_ordered(device, dtype, shape, order);
}

ts_tensor *ts_channels_last(const ts_tensor *x, ts_dtype dtype) {
    int order[TS_MAX_RANK];
    ts_layout_channels_last(x ? x->shape.rank : 0, order);
    return ts_arrange(x, dtype, order);
}
