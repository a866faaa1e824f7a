// The activations that ONNX Runtime's optimiser folds into a layer, as that layer's attributes name
// them.
#ifndef TS_FUSED_H
#define TS_FUSED_H

#include "graph/ops/operator.h"

// With its parameters in the list `activation_params`.
ts_tensor *ts_activate_convolved(ts_invocation *c, const ts_tensor *x);

// With an attribute for each parameter, such as `activation_alpha`.
ts_tensor *ts_activate_product(ts_invocation *c, const ts_tensor *x);

#endif
