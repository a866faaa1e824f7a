// The sliding window that convolution and pooling share. Their tensors are (batch, channels, ...)
// with one to three spatial axes.
#ifndef TS_WINDOW_H
#define TS_WINDOW_H

#include "tensor/core/tensor.h"

enum { TS_MAX_SPATIAL = 3 };

typedef enum {
    TS_PADDING_GIVEN,
    TS_PADDING_SAME_UPPER, // ceil(length / stride) results; an odd cell of padding goes after
    TS_PADDING_SAME_LOWER, // the same, with it before
} ts_padding;

typedef struct {
    int64_t size, stride, dilation, before, after;
} ts_window_axis;

typedef struct {
    int rank;
    ts_window_axis axes[TS_MAX_SPATIAL];
    ts_padding padding;
    bool ceil_mode; // a last window may hang over the end
} ts_window;

// Each list has one entry for all axes or one for each; `pads` may also have all the befores and
// then all the afters. An empty list gives the default.
typedef struct {
    ts_shape size, stride, dilation, pads;
} ts_window_lists;

// Sets the axes of a window over `input`, and leaves its other fields.
ts_status ts_window_init(ts_window *window, const ts_shape *input, const ts_window_lists *lists);

// The reverse, with all the befores and then all the afters.
ts_window_lists ts_window_as_lists(const ts_window *window);

// A window among the settings of an operation.
#define TS_WINDOW_SETTINGS(window, lists)                                       \
    TS_LIST("size", &(lists).size), TS_LIST("stride", &(lists).stride),         \
        TS_LIST("dilation", &(lists).dilation), TS_LIST("pads", &(lists).pads), \
        TS_INTEGER("padding", (window).padding), TS_FLAG("ceil_mode", (window).ceil_mode)

// Works out any automatic padding, and the shape of the result with the input's channels.
ts_status ts_window_resolve(ts_window *window, const ts_shape *input, ts_shape *output);

// A new tensor laid out channels last, as the kernels prefer.
ts_tensor *ts_channels_last_new(ts_device *device, ts_dtype dtype, const ts_shape *shape);
ts_tensor *ts_channels_last(const ts_tensor *x, ts_dtype dtype);

#endif
