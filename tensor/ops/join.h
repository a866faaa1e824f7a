// Tensors made by laying others side by side.
#ifndef TS_JOIN_H
#define TS_JOIN_H

#include "tensor/core/tensor.h"

ts_tensor *ts_concat(const ts_tensor *const *parts, int count, int64_t axis);

typedef enum {
    TS_PAD_CONSTANT,
    TS_PAD_EDGE,
    TS_PAD_REFLECT,
    TS_PAD_SYMMETRIC,
    TS_PAD_WRAP
} ts_pad_mode;

ts_status ts_pad_mode_parse(const char *name, ts_pad_mode *mode);

// `before` and `after` have an entry for each axis; a negative one crops. `value` is for the
// constant mode, and NULL is zero.
ts_tensor *ts_pad(const ts_tensor *x, const int64_t *before, const int64_t *after, ts_pad_mode mode,
                  const ts_tensor *value);

// `x` repeated as a whole, `repeats` times along each of the last axes.
ts_tensor *ts_tile(const ts_tensor *x, const ts_shape *repeats);

#endif
