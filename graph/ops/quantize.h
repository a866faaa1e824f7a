// What the quantised operators share.
#ifndef TS_QUANTIZE_H
#define TS_QUANTIZE_H

#include "graph/operator.h"
#include "graph/ops/terms.h"

// `scaled` plus the zero point, which may be NULL, brought into `dtype`.
ts_tensor *ts_settle(ts_temps *t, const ts_tensor *scaled, const ts_tensor *zero, ts_dtype dtype,
                     bool saturate);

// DynamicQuantizeLinear. `t` owns all three.
typedef struct {
    ts_tensor *steps, *scale, *zero;
} ts_quantized;
ts_quantized ts_quantize_by_range(ts_temps *t, const ts_tensor *x);

#endif
