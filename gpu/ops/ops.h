// The host's side of each kernel: it chooses a variant, and works out the arguments and the grid.
#ifndef TS_GPU_OPS_H
#define TS_GPU_OPS_H

#include "gpu/driver/launch.h"
#include "tensor/fuse/fused.h"

ts_status ts_gpu_run_copy(const ts_call *call);
ts_status ts_gpu_run_map(const ts_call *call);
ts_status ts_gpu_run_reduce(const ts_call *call);
ts_status ts_gpu_run_scan(const ts_call *call);
ts_status ts_gpu_run_ramp(const ts_call *call);
ts_status ts_gpu_run_random(const ts_call *call);
ts_status ts_gpu_run_gather(const ts_call *call);
ts_status ts_gpu_run_scatter(const ts_call *call);
ts_status ts_gpu_run_nonzero(const ts_call *call);
ts_status ts_gpu_run_sort(const ts_call *call);
ts_status ts_gpu_run_search(const ts_call *call);
ts_status ts_gpu_run_matmul(const ts_call *call);
ts_status ts_gpu_run_conv(const ts_call *call);
ts_status ts_gpu_run_pool(const ts_call *call);
ts_status ts_gpu_run_normalize(const ts_call *call);
ts_status ts_gpu_run_resample(const ts_call *call);
ts_status ts_gpu_run_attention(const ts_call *call);

ts_status ts_gpu_run_chain(const ts_call *call);

// A reduction whose input has no data, and is computed by a chain with that source.
ts_status ts_gpu_reduce_chain(const ts_call *call, const char *source, const ts_gpu_chain *chain);

// Loops over the given axes of the first operand; the others broadcast to it, and may be NULL. Axes
// are joined where they can be. With `reorder`, they go by the first operand's strides.
void ts_gpu_nest_init(ts_gpu_nest *nest, const ts_tensor *const *operands, int count, ts_axes axes,
                      bool reorder);

// Sets the size and the divisors, after lengths have changed.
void ts_gpu_nest_finish(ts_gpu_nest *nest);

// Whether an operand that starts at `data` is aligned for `vector` elements at each step of the
// axes from `first` on.
bool ts_gpu_nest_aligned(const ts_gpu_nest *nest, int first, int operand, const ts_tensor *x,
                         int vector);

// Makes the innermost axis count vectors.
void ts_gpu_nest_vectorize(ts_gpu_nest *nest, int vector);

static inline void *ts_gpu_data(const ts_tensor *x) {
    return x ? x->data : NULL;
}

// Room for `count` items of `size` bytes on the device of `like`, owned by `temps`.
void *ts_gpu_scratch(ts_temps *temps, const ts_tensor *like, int64_t count, int size);

#endif
