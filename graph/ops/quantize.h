// What the quantised operators share.
#ifndef TS_QUANTIZE_H
#define TS_QUANTIZE_H

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/integer.h"

// Those of the device that `x` is on, or NULL.
const ts_integer_layers *ts_integer_layers_for(const ts_tensor *x);

typedef struct {
    float scale;
    int32_t zero;
} ts_quantization;

// Whether `dtype` is a byte, with one float32 scale and one zero point, which may be NULL.
bool ts_read_quantization(const ts_tensor *scale, const ts_tensor *zero, ts_dtype dtype,
                          ts_quantization *q);

// Steps of a chain, which is run as one kernel when that is worth it.
ts_tensor *ts_chained(ts_temps *t, ts_op op, const ts_tensor *a, const ts_tensor *b,
                      const ts_tensor *c);
ts_tensor *ts_cast_chained(ts_temps *t, const ts_tensor *x, ts_dtype dtype);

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

// The same as float32, times `factors` and plus `bias`, which may be NULL.
ts_tensor *ts_multiply_int8_to_float(ts_invocation *c, ts_roles roles, const ts_tensor *a,
                                     const ts_tensor *a_zero, const ts_tensor *factors,
                                     const ts_tensor *bias);

// DynamicQuantizeLinear. `t` owns all three.
typedef struct {
    ts_tensor *steps, *scale, *zero;
} ts_quantized;
ts_quantized ts_quantize_by_range(ts_temps *t, const ts_tensor *x);

#endif
