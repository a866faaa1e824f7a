// Handing an operation's calls to a device.
#ifndef TS_CALL_H
#define TS_CALL_H

#include "tensor/core/device.h"

// The device that the operands share; NULL entries and literals go with any.
ts_device *ts_device_common(const ts_tensor *const *operands, int count);

// Runs the call on the device of its first output.
ts_status ts_call_run(const ts_call *call);

// Runs a call that has one new output and returns that, or releases it and returns NULL.
ts_tensor *ts_call_fill(ts_tensor *out, ts_call call);

// Must come before each write to memory that others may have seen, unless a call makes that write.
// It may collect garbage.
ts_status ts_storage_will_write(ts_storage *storage);

#endif
