// One step of Adam in a single pass, for row-major float32 tensors on the host.
#ifndef TS_ADAM_H
#define TS_ADAM_H

#include "tensor/core/tensor.h"

typedef struct {
    const ts_tensor *weights, *gradient, *mean, *squares; // all but the gradient are written
    double keeps_mean, keeps_squares;                     // the two betas
    double step_size, root_scale;                         // with the corrections of their bias
    double epsilon;
    double penalty; // times a weight is added to its gradient
    double shrinks; // times a weight is taken from it
} ts_adam_step;

bool ts_adam_serves(const ts_adam_step *step);
ts_status ts_adam_run(const ts_adam_step *step);

#endif
