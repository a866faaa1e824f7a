// A tensor that grows along one axis in place, as the cache of a decoder does.
#ifndef TS_APPEND_H
#define TS_APPEND_H

#include "tensor/core/tensor.h"

// What ts_concat gives for `past`, which may be NULL, and `more`. That is a read-only view of
// memory with room to spare, so appending to it in turn copies only the new part. Tensors from
// earlier calls keep their values, and any of them may be appended to again.
ts_tensor *ts_append(const ts_tensor *past, const ts_tensor *more, int axis);

// The same with `count` rows that the caller's kernel is to write. `past` has numbers, and is not
// empty. The result is row-major, but for the room after each run of that axis.
ts_tensor *ts_append_room(const ts_tensor *past, int64_t count, int axis);

// Whether `x` is a view of such memory.
bool ts_is_appendable(const ts_tensor *x);

#endif
