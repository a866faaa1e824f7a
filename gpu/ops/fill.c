// Kernels that work out each element from its position: ramps and random numbers.
#include "gpu/ops/ops.h"
#include "tensor/ops/create.h"
#include "tensor/ops/random.h"

ts_status ts_gpu_run_ramp(const ts_call *call) {
    const ts_ramp_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0];
    ts_gpu_ramp ramp = {out->data, out->size, (uint64_t)p->start.integer,
                        (uint64_t)p->step.integer};
    ts_gpu_kernel kernel = {
        "ramp.cu",
        {{"OUT", ts_gpu_type(out->dtype)}, {"IS_INTEGER", ts_gpu_number(p->is_integer)}}};
    return TS_LAUNCH(ts_card_of(out), kernel, ts_gpu_threads(out->size), ramp);
}

ts_status ts_gpu_run_random(const ts_call *call) {
    const ts_random_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0];
    ts_gpu_random random = {out->data,        out->size, p->generator.seed, p->generator.counter,
                            (uint64_t)p->low, p->range};
    ts_gpu_kernel kernel = {"random.cu",
                            {{"OUT", ts_gpu_type(out->dtype)},
                             {"NORMAL", ts_gpu_number(p->distribution == TS_NORMAL)}}};
    int per_step = out->dtype == TS_INT64 ? 1 : 16 / ts_dtype_size(out->dtype);
    return TS_LAUNCH(ts_card_of(out), kernel, ts_gpu_threads(ts_divide_up(out->size, per_step)),
                     random);
}
