#include "tensor/ops/call.h"

#include "tensor/core/operation.h"
#include "tensor/core/text.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/shared.h"
#include "tensor/ops/snapshot.h"
#include "tensor/ops/transfer.h"

ts_status ts_storage_will_write(ts_storage *storage) {
    if (storage->watchers > 0)
        TS_TRY(ts_deferred_run_all());
    if (storage->has_snapshots)
        TS_TRY(ts_snapshot_detach(storage));
    if (storage->link)
        TS_TRY(storage->link->will_write(storage));
    storage->version++;
    return ts_shared_will_write(storage);
}

static ts_status fail_mixed(const ts_device *one, const ts_device *other) {
    return ts_fail("one operand is on %s and another on %s: move one with :to", one->name,
                   other->name);
}

// Inside a GPU function, the host and its card go together.
static bool may_meet(const ts_device *one, const ts_device *other) {
    if (one == &ts_cpu)
        return other == &ts_cpu || other == ts_context.card;
    return one == other || (one == ts_context.card && other == &ts_cpu);
}

ts_device *ts_device_common(const ts_tensor *const *operands, int count) {
    ts_device *device = NULL;
    for (int i = 0; i < count; i++) {
        if (!operands[i] || ts_tensor_is_literal(operands[i]))
            continue;
        ts_device *own = ts_tensor_device(operands[i]);
        if (device && !may_meet(device, own)) {
            fail_mixed(device, own);
            return NULL;
        }
        if (!device || own != &ts_cpu)
            device = own;
    }
    return device ? device : &ts_cpu;
}

// The first input that is on another device, or -1.
static int stranger_in(const ts_call *call, const ts_device *device) {
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && ts_tensor_device(call->in[i]) != device &&
            !ts_tensor_is_literal(call->in[i]))
            return i;
    return -1;
}

static ts_status run_with_copy(const ts_call *call, int input, ts_device *device) {
    if (!may_meet(device, ts_tensor_device(call->in[input])))
        return fail_mixed(device, ts_tensor_device(call->in[input]));
    ts_call moved = *call;
    ts_tensor *copy = ts_to_device(call->in[input], device);
    moved.in[input] = copy;
    ts_status status = copy ? ts_call_run(&moved) : TS_FAILED;
    ts_tensor_release(copy);
    return status;
}

// Kernels move strings as plain pointers, so the result must keep alive what those point into.
static ts_status run_on_strings(const ts_call *call, ts_kernel_fn kernel) {
    ts_storage *result = call->out[0]->storage;
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && call->in[i]->dtype == TS_STRING)
            TS_TRY(ts_text_share(result, call->in[i]->storage));
    TS_TRY(kernel(call));
    return ts_text_compact(result);
}

static bool has_strings(const ts_call *call) {
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && call->in[i]->dtype == TS_STRING)
            return true;
    return call->out[0]->dtype == TS_STRING;
}

// Copies and elementwise operations take literals as they are; other kernels need them uploaded.
static ts_status run_on_card(const ts_call *call, ts_device *device) {
    if (has_strings(call))
        return ts_run_on_host(call, "work on strings");
    ts_temps t = {0};
    ts_call placed = *call;
    for (int i = 0; i < TS_CALL_INPUTS && call->kernel > TS_KERNEL_MAP; i++)
        if (call->in[i] && !(placed.in[i] = ts_temp(&t, ts_mirror(call->in[i], device))))
            return ts_temps_end_status(&t, TS_FAILED);
    return ts_temps_end_status(&t, device->kernels[call->kernel](&placed));
}

static ts_status run(const ts_call *call) {
    ts_device *device = ts_tensor_device(call->out[0]);
    if (device == &ts_meta)
        return TS_OK;
    if (stranger_in(call, device) >= 0)
        return run_with_copy(call, stranger_in(call, device), device);
    if (call->out[0]->size == 0)
        return TS_OK;
    for (int i = 0; i < TS_CALL_OUTPUTS && call->out[i] && call->kernel != TS_KERNEL_FUSED; i++)
        TS_TRY(ts_storage_will_write(call->out[i]->storage));
    if (device != &ts_cpu)
        return run_on_card(call, device);
    ts_kernel_fn kernel = device->kernels[call->kernel];
    return call->out[0]->dtype == TS_STRING ? run_on_strings(call, kernel) : kernel(call);
}

ts_status ts_call_run(const ts_call *call) {
    return TS_OPERATION_STATUS(run(call), "unknown", .input_count = TS_CALL_INPUTS,
                               .inputs = call->in, .written = call->out[0]);
}

ts_tensor *ts_call_fill(ts_tensor *out, ts_call call) {
    call.out[0] = out;
    return out ? ts_tensor_checked(out, ts_call_run(&call)) : NULL;
}
