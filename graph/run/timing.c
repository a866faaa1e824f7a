// Timing steps, for a profile.
#include "graph/run/timing.h"

#include <time.h>

#include "graph/model/cost.h"

ts_status ts_settled_time(ts_device *device, double *seconds) {
    TS_TRY(device->synchronize ? device->synchronize(device) : TS_OK);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    *seconds = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    return TS_OK;
}

static double bytes_of(const ts_tensor *const *values, int count) {
    double bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += values[i] ? (double)ts_tensor_bytes(values[i]) : 0;
    return bytes;
}

ts_status ts_timer_start(ts_timer *timer, const ts_plan *plan, const ts_step *step,
                         const ts_tensor *const *in) {
    *timer = (ts_timer){plan, step, .steps_before = plan->model->root->timed_steps};
    timer->cost.bytes = bytes_of(in, step->input_count);
    for (int i = 0; i < TS_MIN(step->input_count, TS_COUNT(timer->in)); i++)
        timer->in[i] = in[i] ? ts_tensor_new(&ts_meta, in[i]->dtype, &in[i]->shape) : NULL;
    return ts_settled_time(plan->model->device, &timer->start);
}

static double multiply_adds(const ts_timer *timer, const ts_tensor *const *out) {
    const ts_step *step = timer->step;
    if (step->shortcut) // of those, only attention ends in a product
        return ts_node_is(step->node, "MatMul")
                   ? ts_attention_multiply_adds(timer->in[0], timer->in[1], out[0])
                   : 0;
    return ts_multiply_adds(&(ts_invocation){
        step->node, .input_count = TS_MIN(step->input_count, TS_COUNT(timer->in)),
        step->node->proto->output_count, (const ts_tensor *const *)timer->in, (ts_tensor **)out});
}

static ts_status report(ts_timer *timer, const ts_tensor *const *out) {
    ts_model *root = timer->plan->model->root;
    TS_TRY(ts_settled_time(timer->plan->model->device, &timer->cost.seconds));
    if (root->timed_steps++ != timer->steps_before)
        return TS_OK; // the steps inside it have told of its time
    double written = bytes_of(out, timer->step->node->proto->output_count);
    timer->cost.seconds -= timer->start;
    timer->cost.bytes =
        written + (ts_node_is(timer->step->node, "Gather") ? written : timer->cost.bytes);
    timer->cost.multiply_adds = multiply_adds(timer, out);
    return root->hooks->time(root->hooks->context, timer->plan, timer->step, &timer->cost);
}

ts_status ts_timer_stop(ts_timer *timer, const ts_tensor *const *out) {
    ts_status status = out ? report(timer, out) : TS_FAILED;
    for (int i = 0; i < TS_COUNT(timer->in); i++)
        ts_tensor_release(timer->in[i]);
    return status;
}
