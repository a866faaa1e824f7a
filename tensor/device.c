#include "tensor/device.h"

#include <string.h>

#include "tensor/text.h"

ts_device ts_meta = {.name = "meta"};

ts_status ts_device_parse(const char *name, ts_device **device) {
    *device = strcmp(name, "cpu") == 0 ? &ts_cpu : strcmp(name, "meta") == 0 ? &ts_meta : NULL;
    if (*device)
        return TS_OK;
    if (strncmp(name, "cuda", 4) == 0)
        return ts_fail("device '%s' is not available: this tshell has no CUDA back end", name);
    return ts_fail("unknown device '%s': use \"cpu\"", name);
}

ts_device *ts_device_common(const ts_tensor *const *operands, int count) {
    ts_device *device = NULL;
    for (int i = 0; i < count; i++) {
        if (!operands[i] || operands[i]->weak)
            continue;
        ts_device *own = ts_tensor_device(operands[i]);
        if (device && own != device)
            return ts_fail_null("one operand is on %s and another on %s: move one with :to",
                                device->name, own->name);
        device = own;
    }
    return device ? device : &ts_cpu;
}

static ts_status check_devices(const ts_call *call, const ts_device *device) {
    for (int i = 0; i < TS_CALL_INPUTS; i++) {
        const ts_tensor *x = call->in[i];
        if (x && ts_tensor_device(x) != device && !x->weak)
            return ts_device_common((const ts_tensor *[]){call->out[0], x}, 2) ? TS_OK : TS_FAILED;
    }
    return TS_OK;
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

ts_status ts_call_run(const ts_call *call) {
    ts_device *device = ts_tensor_device(call->out[0]);
    if (device == &ts_meta)
        return TS_OK;
    TS_TRY(check_devices(call, device));
    if (call->out[0]->size == 0)
        return TS_OK;
    ts_kernel_fn kernel = device->kernels[call->kernel];
    return call->out[0]->dtype == TS_STRING ? run_on_strings(call, kernel) : kernel(call);
}

ts_tensor *ts_call_fill(ts_tensor *out, ts_call call) {
    call.out[0] = out;
    return out ? ts_tensor_checked(out, ts_call_run(&call)) : NULL;
}
