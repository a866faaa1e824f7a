// What the quantised operators share.
#ifndef TS_QUANTIZE_H
#define TS_QUANTIZE_H

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

// `scaled` plus the zero point, which may be NULL, brought into `dtype`.
ts_tensor *ts_settle(ts_temps *t, const ts_tensor *scaled, const ts_tensor *zero, ts_dtype dtype,
                     bool saturate);

// The numbers of a product's inputs: the two operands and their zero points.
typedef struct {
    int a, a_zero, b, b_zero;
    bool transposes; // b is stored as (n, k)
} ts_roles;

// (a - a_zero) times (b - b_zero), which `c` owns. The first two are given, and a zero may be NULL.
ts_tensor *ts_multiply_int8(ts_invocation *c, ts_roles roles, const ts_tensor *a,
                            const ts_tensor *a_zero);

// DynamicQuantizeLinear. `t` owns all three.
typedef struct {
    ts_tensor *steps, *scale, *zero;
} ts_quantized;
ts_quantized ts_quantize_by_range(ts_temps *t, const ts_tensor *x);

#endif
