#include "graph/run/call.h"

#include "base/heap.h"
#include "graph/run/replay.h"
#include "graph/run/run.h"

static ts_status admit_and_run(ts_plan *plan, ts_bindings feeds, ts_bindings results,
                               ts_tensor **admitted) {
    const ts_model *model = plan->model;
    for (int i = 0; i < feeds.count; i++)
        TS_TRY(ts_values_admit(model, feeds.values[i], feeds.tensors[i], &admitted[i]));
    feeds.tensors = admitted;
    if (model->device->recorder && model->optimize)
        return ts_replay_run(plan, feeds, results);
    return ts_plan_run(plan, feeds, results);
}

static ts_status plan_and_run(ts_model *model, ts_bindings feeds, ts_bindings results) {
    ts_plan *plan = ts_model_plan(model, feeds, results);
    if (!plan)
        return TS_FAILED;
    ts_tensor **admitted = ts_heap_zeros((size_t)feeds.count + 1, sizeof(ts_tensor *));
    if (!admitted)
        return TS_FAILED;
    ts_status status = admit_and_run(plan, feeds, results, admitted);
    for (int i = 0; i < feeds.count; i++)
        ts_tensor_release(admitted[i]);
    free(admitted);
    return status;
}

// Weights are mapped, so a file that changes during the run spoils its results.
ts_status ts_model_run(ts_model *model, ts_bindings feeds, ts_bindings results) {
    ts_status status = ts_onnx_require_unchanged(model->file);
    if (status == TS_OK)
        status = plan_and_run(model, feeds, results);
    if (ts_onnx_require_unchanged(model->file))
        status = TS_FAILED;
    if (status == TS_OK)
        return TS_OK;
    for (int i = 0; i < results.count; i++)
        ts_tensor_replace(&results.tensors[i], NULL);
    return ts_fail_within("%s", model->path);
}
