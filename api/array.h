// What the parts of the C API share. A tshell_array is a tensor of the engine under another name.
#ifndef TS_API_ARRAY_H
#define TS_API_ARRAY_H

#include "api/tshell.h"
#include "tensor/core/device.h"

static inline tshell_array *ts_api_array(ts_tensor *x) {
    return (tshell_array *)x;
}

static inline ts_tensor *ts_api_tensor(const tshell_array *array) {
    return (ts_tensor *)array;
}

// The same, but fails for NULL, a sequence or a map.
const ts_tensor *ts_api_plain_tensor(const tshell_array *array);

// Fails with "WHAT is NULL".
static inline ts_status ts_api_require(const void *pointer, const char *what) {
    return pointer ? TS_OK : ts_fail("%s is NULL", what);
}

// "cpu", "cuda" or "cuda:N".
ts_status ts_api_device(const char *name, ts_device **device);

// Until the device has done all that is queued.
static inline ts_status ts_api_wait_for(ts_device *device) {
    return device->synchronize ? device->synchronize(device) : TS_OK;
}

// buffer.c

void ts_api_set_type(tshell_tensor *t, ts_dtype dtype, const ts_shape *shape);

// Checks a buffer, and gives its type.
ts_status ts_api_buffer_type(const tshell_tensor *t, ts_dtype *dtype, ts_shape *shape);

// A copy, so the buffer need not be aligned.
ts_tensor *ts_api_read_buffer(const tshell_tensor *t);

// Gives TSHELL_OK, TSHELL_ERROR or TSHELL_TOO_SMALL. `output` names `x` in messages, or is NULL.
int ts_api_write_buffer(tshell_tensor *t, const ts_tensor *x, const char *output);

#endif
