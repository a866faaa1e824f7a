// The CPU's kernels and allocator, as device.c lists them.
#ifndef TS_CPU_KERNELS_H
#define TS_CPU_KERNELS_H

#include "tensor/core/device.h"

void *ts_cpu_allocate(ts_device *device, size_t bytes);
void ts_cpu_release(ts_device *device, void *block, size_t bytes);
void ts_cpu_empty_cache(ts_device *device);

ts_status ts_cpu_copy(const ts_call *call);
ts_status ts_cpu_map(const ts_call *call);
ts_status ts_cpu_fused(const ts_call *call);
ts_status ts_cpu_map_strings(const ts_call *call);
ts_status ts_cpu_reduce(const ts_call *call);
ts_status ts_cpu_extreme(const ts_call *call);
ts_status ts_cpu_scan(const ts_call *call);
ts_status ts_cpu_fill(const ts_call *call);
ts_status ts_cpu_gather(const ts_call *call);
ts_status ts_cpu_scatter(const ts_call *call);
ts_status ts_cpu_nonzero(const ts_call *call);
ts_status ts_cpu_sort(const ts_call *call);
ts_status ts_cpu_search(const ts_call *call);
ts_status ts_cpu_matmul(const ts_call *call);
ts_status ts_cpu_conv(const ts_call *call);
ts_status ts_cpu_attention(const ts_call *call);
ts_status ts_cpu_pool(const ts_call *call);
ts_status ts_cpu_normalize(const ts_call *call);

// The table of a module that is a single kernel: dnnl, lapack and fftw.
typedef struct {
    ts_kernel_fn run;
} ts_library_kernel;

#endif
