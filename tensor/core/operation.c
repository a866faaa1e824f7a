#include "tensor/core/operation.h"

_Thread_local ts_thread_context ts_context;

void ts_operation_begin(void) {
    ts_context.tracer->is_paused = true;
}

ts_status ts_operation_end_status(ts_status status, const ts_operation *operation) {
    ts_tracer *tracer = ts_context.tracer;
    if (status == TS_OK)
        status = tracer->observe(tracer, operation);
    tracer->is_paused = false;
    return status;
}

ts_tensor *ts_operation_end(ts_tensor *result, const ts_operation *operation) {
    const ts_tensor *results[] = {result};
    ts_operation described = *operation;
    described.result_count = 1;
    described.results = results;
    ts_status status = ts_operation_end_status(result ? TS_OK : TS_FAILED, &described);
    return ts_tensor_checked(result, status);
}

bool ts_trace_pause(void) {
    bool was_tracing = ts_is_tracing();
    if (was_tracing)
        ts_context.tracer->is_paused = true;
    return was_tracing;
}

void ts_trace_resume(bool was_tracing) {
    if (was_tracing)
        ts_context.tracer->is_paused = false;
}
