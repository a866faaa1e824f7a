// Pooling.
//
// TS_KERNEL_POOL: in[0] and out[0] are channels last and have the same native dtype, which for an
// average is a float.
#ifndef TS_POOL_H
#define TS_POOL_H

#include "tensor/ops/window.h"

typedef struct {
    ts_window window;
    bool average;       // in place of the maximum
    bool count_padding; // whether an average divides by the padded cells too
} ts_pool_parameters;

ts_tensor *ts_pool_window(const ts_tensor *x, ts_pool_parameters p);

#endif
