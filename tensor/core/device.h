// The device table. An operation checks its operands, works out its result's shape and dtype, makes
// the result, and hands one or more calls to the device. Only the call differs between devices.
#ifndef TS_DEVICE_H
#define TS_DEVICE_H

#include "tensor/core/tensor.h"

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
    TS_KERNEL_RESAMPLE,  // resize.h; optional
    TS_KERNEL_ATTENTION, // attention.h; optional
    TS_KERNEL_FUSED,     // fused.h
    TS_KERNEL_ROTATE,    // attention.h; optional
    TS_KERNEL_TOKEN,     // attention.h; optional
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

// Notes the work that this thread gives a device, which can then do it again at less cost. A tape
// holds the memory that was freed while it was made; its user must hold the rest.
typedef struct ts_tape ts_tape;
typedef struct {
    ts_tape *(*start)(ts_device *device);
    bool (*stop)(ts_tape *tape); // whether it can be played
    // Not `held`, and stopped short, if the host would now have done something else.
    ts_status (*play)(ts_tape *tape, bool *held);
    void (*destroy)(ts_tape *tape);
} ts_recorder;

typedef struct ts_packer ts_packer;

struct ts_device {
    const char *name;
    void *(*allocate)(ts_device *device, size_t bytes); // NULL when full; sets no error
    void (*release)(ts_device *device, void *block, size_t bytes);
    void (*empty_cache)(ts_device *device);
    const ts_kernel_fn *kernels;
    // Whether that kernel takes float16 or bfloat16 as it is. NULL if none does.
    bool (*computes)(ts_kernel kernel, ts_dtype dtype);
    const ts_packer *packer; // for weights in a layout of its own, or NULL: see packed.h
    atomic_size_t live, cached;
    atomic_size_t survivors; // the fewest live bytes since the last full collection

    // The rest is for devices with memory of their own. Work is done in the order in which it is
    // given, and only `download` and `synchronize` wait for it.
    ts_status (*upload)(ts_device *device, void *to, const void *from, size_t bytes);
    ts_status (*download)(ts_device *device, void *to, const void *from, size_t bytes);
    ts_status (*clear)(ts_device *device, void *block, size_t bytes);
    ts_status (*synchronize)(ts_device *device);
    const ts_recorder *recorder;
    size_t total, limit;      // bytes; a limit that is not 0 binds `allocate`
    const char *limit_advice; // follows the message when that has been reached
    void (*evict)(void);      // frees what is only kept there to save time; may be NULL
    atomic_size_t host_visits, launches, replays;
};

extern ts_device ts_cpu;

// The device whose memory the program itself can read and write.
static inline ts_device *ts_host(void) {
    return &ts_cpu;
}

static inline bool ts_device_is_host(const ts_device *device) {
    return device == ts_host();
}

static inline bool ts_is_on_host(const ts_tensor *x) {
    return ts_device_is_host(ts_tensor_device(x));
}

// Tensors here have a shape and a dtype but no data, and calls do nothing: running an operation on
// them is its shape rule alone.
extern ts_device ts_meta;

typedef struct {
    char name[128], uuid[16];
    size_t total_bytes;
    int architecture; // 90 for sm_90
    int processors;
} ts_card_facts;

// A user's kernel. Its arguments are packed as a struct of them would be.
typedef struct {
    const char *program, *entry;
    ts_shape grid, block;
    int64_t shared_bytes;
    const void *arguments;
    size_t size;
} ts_user_launch;

// The table of the cuda module.
typedef struct {
    int (*count)(void);                                    // 0 with the reason as the error
    ts_status (*inspect)(int index, ts_card_facts *facts); // which takes no context
    ts_device *(*open)(int index);
    ts_status (*wake)(ts_device *device); // makes its context, as any allocation would
    void (*rest)(
        ts_device *device); // empties its cache, and drops its context if no memory is in use
    bool (*is_awake)(ts_device *device);
    void (*allow_tf32)(bool allowed);
    ts_status (*check)(const char *program); // compiles a user's source
    ts_status (*launch)(ts_device *device, const ts_user_launch *launch);
} ts_backend;

enum { TS_MAX_CARDS = 64 };

// NULL, with the reason, when no card can be used.
const ts_backend *ts_cuda(void);

// The card of that number if it has been used, else NULL.
ts_device *ts_device_opened(int index);

// "cpu", "meta", "cuda" or "cuda:N".
ts_status ts_device_parse(const char *name, ts_device **device);

static inline bool ts_device_has(const ts_device *device, ts_kernel kernel) {
    return device->kernels && device->kernels[kernel];
}

static inline bool ts_device_takes_halves(const ts_device *device, ts_kernel kernel,
                                          ts_dtype dtype) {
    return device->computes && device->computes(kernel, dtype);
}

// The dtype in which operands of `dtype` are handed to that kernel.
static inline ts_dtype ts_device_dtype(const ts_device *device, ts_kernel kernel, ts_dtype dtype) {
    if (ts_device_takes_halves(device, kernel, dtype))
        return dtype;
    return ts_dtype_computed(dtype);
}

// Whether `x` is a number from Lua, or a view of one. Those stay on the host, and go with any
// device.
static inline bool ts_tensor_is_literal(const ts_tensor *x) {
    return x->weak || (x->storage->literal && x->storage->bytes == (size_t)ts_dtype_size(x->dtype));
}

// A new reference to the tensor that is kept there, or NULL. `kept` may be NULL.
ts_tensor *ts_prepared_tensor(ts_prepared *const *kept);

// Keeps `x` there, if there is such a place, and passes it on.
ts_tensor *ts_prepared_keep(ts_prepared **kept, ts_tensor *x);

#endif
