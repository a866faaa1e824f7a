// Tensors between devices.
#ifndef TS_TRANSFER_H
#define TS_TRANSFER_H

#include "tensor/core/device.h"

// `x` itself when it is on that device.
ts_tensor *ts_to_device(const ts_tensor *x, ts_device *device);

// The same view of a copy of all of its storage.
ts_tensor *ts_mirror(const ts_tensor *x, ts_device *device);

// Runs a call of another device on the CPU. `what` is static text for ts_count_fallback.
ts_status ts_run_on_host(const ts_call *call, const char *what);

// Counts work that the CPU did for a device, and says so once for each `what`.
void ts_count_fallback(ts_device *device, const char *what);

#endif
