#include "tensor/cpu/adam.h"

#include <math.h>

#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"

bool ts_adam_serves(const ts_adam_step *step) {
    const ts_tensor *all[] = {step->weights, step->gradient, step->mean, step->squares};
    for (int i = 0; i < TS_COUNT(all); i++) {
        bool is_plain = all[i]->dtype == TS_FLOAT32 && ts_tensor_device(all[i]) == &ts_cpu &&
                        ts_layout_is_ordered(all[i], NULL);
        if (!is_plain || !ts_shape_equal(&all[i]->shape, &all[0]->shape))
            return false;
    }
    return !ts_is_tracing() && !ts_layout_may_overlap(step->weights, step->gradient);
}

static ts_status update(void *context, int64_t begin, int64_t end) {
    const ts_adam_step *step = context;
    float *restrict weights = TS_ELEMENTS(float, step->weights);
    const float *restrict gradient = TS_ELEMENTS(float, step->gradient);
    float *restrict mean = TS_ELEMENTS(float, step->mean);
    float *restrict squares = TS_ELEMENTS(float, step->squares);
    float mean_share = (float)(1 - step->keeps_mean);
    float square_share = (float)(1 - step->keeps_squares);
    float step_size = (float)step->step_size, root_scale = (float)step->root_scale;
    float epsilon = (float)step->epsilon;
    float penalty = (float)step->penalty, shrinks = (float)step->shrinks;
#pragma omp simd
    for (int64_t i = begin; i < end; i++) {
        float weight = weights[i];
        float g = gradient[i] + penalty * weight;
        float new_mean = mean[i] + (g - mean[i]) * mean_share;
        float new_square = squares[i] + (g * g - squares[i]) * square_share;
        float spread = sqrtf(new_square) * root_scale + epsilon;
        mean[i] = new_mean;
        squares[i] = new_square;
        weights[i] = weight - (shrinks * weight + step_size * new_mean / spread);
    }
    return TS_OK;
}

ts_status ts_adam_run(const ts_adam_step *step) {
    const ts_tensor *written[] = {step->weights, step->mean, step->squares};
    for (int i = 0; i < TS_COUNT(written); i++) {
        TS_TRY(ts_layout_require_writable(written[i]));
        TS_TRY(ts_storage_will_write(written[i]->storage));
    }
    return ts_parallel_for(step->weights->size, ts_grain(4), update, (void *)step);
}
