// Convolution, as neural networks mean it: the kernel is not flipped.
//
// TS_KERNEL_CONV: out[0] is channels last; in[0] is the input, in[1] the weights, and in[2] the
// bias or NULL, in any layout. All have one dtype: float32, float64, or halves that the device
// computes.
#ifndef TS_CONV_H
#define TS_CONV_H

#include "tensor/core/device.h"
#include "tensor/ops/window.h"

typedef struct {
    ts_window window;
    int64_t groups;
    bool accumulate; // add what the output already holds
    bool relu;       // last of all
    // When the weights never change: where the kernel may keep them packed. The caller destroys it.
    ts_prepared **prepared;
} ts_conv_parameters;

// Sets the window's axes from `lists`, with its size from the weights.
ts_status ts_conv_init(ts_conv_parameters *p, const ts_tensor *x, const ts_tensor *weights,
                       ts_window_lists lists);

// Checks the operands, works out any automatic padding, and gives the shape of the result.
ts_status ts_conv_shape(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                        ts_conv_parameters *p, ts_shape *shape);

// `weights` is (filters, channels / groups, ...); `bias` is (filters) or NULL.
ts_tensor *ts_conv(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                   ts_conv_parameters p);

// The same, plus `addend` before any relu. When `expendable`, the result may overwrite the addend.
ts_tensor *ts_conv_add(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                       ts_conv_parameters p, const ts_tensor *addend, bool expendable);

// The transpose of a convolution. `weights` is (channels, filters / groups, ...), and the window's
// padding is cut off the result, or if negative added to it.
ts_tensor *ts_conv_transpose(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                             ts_conv_parameters p);

// TS_KERNEL_CONV as matrix products, for a device or dtype that has nothing better.
ts_status ts_conv_by_matmul(const ts_call *call);

#endif
