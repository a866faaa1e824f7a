// The host as a device: its memory, and its table of kernels.
#include "base/libraries.h"
#include "base/module.h"
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/ops/linalg.h"

static ts_status run_in_module(ts_module *module, const ts_call *call) {
    const ts_library_kernel *kernel = ts_module_load(module);
    return kernel ? kernel->run(call) : TS_FAILED;
}

// OpenBLAS's threads wait for each other at every step, which on a small matrix costs more than
// they gain. Their number changes how results round, so it follows the size and never the load.
static int linalg_threads(const ts_call *call) {
    ts_linalg_job job = *(const ts_linalg_job *)call->parameters;
    int64_t least_side = job == TS_SOLVE || job == TS_LOG_DETERMINANT ? 384 : 768;
    int64_t elements = ts_length_from_end(call->in[0], 1) * ts_length_from_end(call->in[0], 2);
    return elements < least_side * least_side ? 1 : ts_threads_count();
}

static ts_status linalg(const ts_call *call) {
    static ts_module module = {.name = "lapack", .package = "liblapacke-dev"};
    TS_TRY(ts_threads_share(linalg_threads(call)));
    return run_in_module(&module, call);
}

static ts_status fft(const ts_call *call) {
    static ts_module module = {.name = "fftw", .package = "libfftw3-dev"};
    return run_in_module(&module, call);
}

static const ts_kernel_fn kernels[TS_KERNEL_COUNT] = {
    [TS_KERNEL_COPY] = ts_cpu_copy,       [TS_KERNEL_MAP] = ts_cpu_map,
    [TS_KERNEL_REDUCE] = ts_cpu_reduce,   [TS_KERNEL_EXTREME] = ts_cpu_extreme,
    [TS_KERNEL_SCAN] = ts_cpu_scan,       [TS_KERNEL_RAMP] = ts_cpu_fill,
    [TS_KERNEL_RANDOM] = ts_cpu_fill,     [TS_KERNEL_GATHER] = ts_cpu_gather,
    [TS_KERNEL_SCATTER] = ts_cpu_scatter, [TS_KERNEL_NONZERO] = ts_cpu_nonzero,
    [TS_KERNEL_SORT] = ts_cpu_sort,       [TS_KERNEL_SEARCH] = ts_cpu_search,
    [TS_KERNEL_MATMUL] = ts_cpu_matmul,   [TS_KERNEL_CONV] = ts_cpu_conv,
    [TS_KERNEL_POOL] = ts_cpu_pool,       [TS_KERNEL_NORMALIZE] = ts_cpu_normalize,
    [TS_KERNEL_LINALG] = linalg,          [TS_KERNEL_FFT] = fft,
    [TS_KERNEL_FUSED] = ts_cpu_fused,     [TS_KERNEL_ATTENTION] = ts_cpu_attention,
};

ts_device ts_cpu = {
    .name = "cpu",
    .allocate = ts_cpu_allocate,
    .release = ts_cpu_release,
    .empty_cache = ts_cpu_empty_cache,
    .kernels = kernels,
    .packer = &ts_cpu_packer,
};
