// Operands that a row of the op table cannot take as they are. Private to map.c.
#ifndef TS_MAP_SPECIAL_H
#define TS_MAP_SPECIAL_H

#include "tensor/ops/map.h"

typedef ts_tensor *(*ts_map_composite)(ts_op op, const ts_tensor *const *in);

// A function that builds the result from other operations, or NULL when the row itself serves.
ts_map_composite ts_map_special(ts_op op, const ts_tensor *const *in);

// Fails on values for which the operation has no result in `dtype`.
ts_status ts_map_check_values(ts_op op, const ts_tensor *const *in, ts_dtype dtype);

// Fails with `reason` followed by the operands' dtypes and shapes.
ts_status ts_map_refuse(const ts_tensor *const *in, int count, const char *reason);

// The value of a weak int64.
static inline int64_t ts_weak_value(const ts_tensor *x) {
    return *(const int64_t *)(const void *)x->data;
}

// nextafter in float16 or bfloat16, where a step taken in float32 would round away.
ts_tensor *ts_map_next_half(ts_op op, const ts_tensor *const *in);

// Operations with a datetime among their operands.
ts_tensor *ts_map_times(ts_op op, const ts_tensor *const *in);

// An operation on the first operand alone that gives the same, or else `op`.
ts_op ts_map_simpler(ts_op op, const ts_tensor *const *in);

#endif
