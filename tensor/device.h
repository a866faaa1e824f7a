// The device table. An operation checks its operands, works out its result's shape and dtype, makes
// the result, and hands one or more calls to the device. Only the call differs between devices.
#ifndef TS_DEVICE_H
#define TS_DEVICE_H

#include "tensor/tensor.h"

// Each kernel's operands are described beside its parameters, in the header named here.
typedef enum {
    TS_KERNEL_COPY,      // copy.h
    TS_KERNEL_MAP,       // map.h
    TS_KERNEL_REDUCE,    // reduce.h
    TS_KERNEL_EXTREME,   // reduce.h
    TS_KERNEL_SCAN,      // reduce.h
    TS_KERNEL_RAMP,      // create.h
    TS_KERNEL_RANDOM,    // random.h
    TS_KERNEL_GATHER,    // gather.h
    TS_KERNEL_SCATTER,   // gather.h
    TS_KERNEL_NONZERO,   // gather.h
    TS_KERNEL_SORT,      // sort.h
    TS_KERNEL_SEARCH,    // sort.h
    TS_KERNEL_MATMUL,    // matmul.h
    TS_KERNEL_CONV,      // conv.h
    TS_KERNEL_POOL,      // pool.h
    TS_KERNEL_NORMALIZE, // normalize.h
    TS_KERNEL_LINALG,    // linalg.h
    TS_KERNEL_FFT,       // fft.h
    TS_KERNEL_COUNT,
} ts_kernel;

enum { TS_CALL_INPUTS = 4, TS_CALL_OUTPUTS = 3 };

// Operands that a call does not have are NULL. A kernel is never called for empty outputs.
typedef struct {
    ts_kernel kernel;
    const ts_tensor *out[TS_CALL_OUTPUTS];
    const ts_tensor *in[TS_CALL_INPUTS];
    const void *parameters;
} ts_call;

typedef ts_status (*ts_kernel_fn)(const ts_call *call);

struct ts_device {
    const char *name;
    void *(*allocate)(ts_device *device, size_t bytes); // NULL when full; sets no error
    void (*release)(ts_device *device, void *block, size_t bytes);
    void (*empty_cache)(ts_device *device);
    const ts_kernel_fn *kernels;
    atomic_size_t live, cached;
    atomic_size_t survivors; // the fewest live bytes since the last full collection
};

extern ts_device ts_cpu;

// Tensors here have a shape and a dtype but no data, and calls do nothing: running an operation on
// them is its shape rule alone.
extern ts_device ts_meta;

ts_status ts_device_parse(const char *name, ts_device **device);

// The device that the operands share; NULL entries and weak scalars go with any.
ts_device *ts_device_common(const ts_tensor *const *operands, int count);

// Runs the call on the device of its first output.
ts_status ts_call_run(const ts_call *call);

// Runs a call that has one new output and returns that, or releases it and returns NULL.
ts_tensor *ts_call_fill(ts_tensor *out, ts_call call);

// What a kernel worked out from constant operands and may use again, such as packed weights.
typedef struct ts_prepared {
    void (*destroy)(struct ts_prepared *prepared);
} ts_prepared;

#endif
