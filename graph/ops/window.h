// What the convolutions of floats and of bytes share.
#ifndef TS_OPS_WINDOW_H
#define TS_OPS_WINDOW_H

#include "graph/ops/operator.h"

// Sets `p` from the node's attributes and the shape of the weights. Only the rank of `x` matters.
ts_status ts_read_convolution(ts_invocation *c, const ts_tensor *x, const ts_tensor *weights,
                              ts_conv_parameters *p);

#endif
