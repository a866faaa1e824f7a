#include "graph/run/profile.h"

#include <time.h>

#include "graph/passes/cost.h"
#include "graph/run/run.h"

ts_status ts_settled_time(ts_device *device, double *seconds) {
    TS_TRY(device->synchronize ? device->synchronize(device) : TS_OK);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    *seconds = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    return TS_OK;
}

// A cost depends on no more of a step's inputs and outputs than these.
enum { MOST_COUNTED = 4 };

// Some values of a step as tensors without elements, since the step may free or overwrite them.
typedef struct {
    ts_tensor *shapes[MOST_COUNTED];
    int count;
    double bytes; // of them all
} operands;

static void operands_clear(operands *o) {
    for (int i = 0; i < o->count; i++)
        ts_tensor_release(o->shapes[i]);
    *o = (operands){0};
}

static void operands_note(operands *o, const ts_values *values, const int *slots, int count) {
    operands_clear(o);
    o->count = TS_MIN(count, MOST_COUNTED);
    for (int i = 0; i < count; i++) {
        const ts_tensor *x = ts_values_peek(values, slots[i]);
        if (x)
            o->bytes += (double)ts_tensor_bytes(x);
        if (x && i < MOST_COUNTED)
            o->shapes[i] = ts_tensor_new(&ts_meta, x->dtype, &x->shape);
    }
}

static double multiply_adds(const ts_step *step, const operands *in, operands *out) {
    if (step->shortcut && step->shortcut->multiply_adds && out->shapes[0])
        return (double)step->shortcut->multiply_adds * (double)out->shapes[0]->size;
    if (step->shortcut && ts_node_is(step->node, "MatMul")) // only attention ends in a product
        return ts_attention_multiply_adds(in->shapes[0], in->shapes[1], out->shapes[0]);
    if (step->shortcut)
        return 0;
    return ts_multiply_adds(&(ts_invocation){step->node, .input_count = in->count, out->count,
                                             (const ts_tensor *const *)in->shapes, out->shapes});
}

static ts_status report(const ts_profiler *profiler, ts_run_place at, const operands *in,
                        double seconds) {
    operands out = {0};
    operands_note(&out, at.values, at.step->outputs, at.step->node->proto->output_count);
    // Gather reads only as much as it writes.
    double read = ts_node_is(at.step->node, "Gather") ? out.bytes : in->bytes;
    ts_step_cost cost = {at.values->plan, at.step, seconds, multiply_adds(at.step, in, &out),
                         read + out.bytes};
    operands_clear(&out);
    return profiler->report(profiler->context, &cost);
}

// From before a step, the run stops next either after it or at a step inside it.
static ts_status time_steps(ts_run *run, const ts_profiler *profiler, operands *in) {
    for (ts_run_place at = ts_run_where(run); at.stop != TS_FRAME_OVER; at = ts_run_where(run)) {
        if (at.stop == TS_AFTER_STEP) {
            TS_TRY(ts_run_advance(run, true));
            continue;
        }
        ts_device *device = at.values->plan->model->device;
        double start, end;
        operands_note(in, at.values, at.step->inputs, at.step->input_count);
        TS_TRY(ts_settled_time(device, &start));
        TS_TRY(ts_run_advance(run, true));
        TS_TRY(ts_settled_time(device, &end));
        if (ts_run_where(run).stop == TS_AFTER_STEP)
            TS_TRY(report(profiler, ts_run_where(run), in, end - start));
    }
    return TS_OK;
}

ts_status ts_model_profile(ts_model *model, ts_bindings feeds, ts_bindings results,
                           const ts_profiler *profiler) {
    ts_run *run = NULL;
    if (ts_onnx_require_unchanged(model->file) == TS_OK)
        run = ts_run_start(model, feeds, results, (ts_run_mode){0});
    operands in = {0};
    ts_status status = run ? time_steps(run, profiler, &in) : TS_FAILED;
    if (status == TS_OK)
        status = ts_run_finish(run, results);
    operands_clear(&in);
    ts_run_free(run);
    return status ? ts_fail_within("%s", model->path) : TS_OK;
}
