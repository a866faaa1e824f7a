// The cuda module: finding and opening cards.
#include "gpu/card.h"

#include <stdio.h>

#include "gpu/blas.h"
#include "gpu/ops/ops.h"
#include "tensor/heap.h"
#include "tensor/module.h"
#include "tensor/transfer.h"

enum { OLDEST_ARCHITECTURE = 75 };

static ts_status linalg(const ts_call *call) {
    return ts_visit_host(call, "linear algebra");
}

static ts_status fft(const ts_call *call) {
    return ts_visit_host(call, "the Fourier transform");
}

static const ts_kernel_fn kernels[TS_KERNEL_COUNT] = {
    [TS_KERNEL_COPY] = ts_gpu_run_copy,
    [TS_KERNEL_MAP] = ts_gpu_run_map,
    [TS_KERNEL_REDUCE] = ts_gpu_run_reduce,
    [TS_KERNEL_EXTREME] = ts_gpu_run_reduce,
    [TS_KERNEL_SCAN] = ts_gpu_run_scan,
    [TS_KERNEL_RAMP] = ts_gpu_run_ramp,
    [TS_KERNEL_RANDOM] = ts_gpu_run_random,
    [TS_KERNEL_GATHER] = ts_gpu_run_gather,
    [TS_KERNEL_SCATTER] = ts_gpu_run_scatter,
    [TS_KERNEL_NONZERO] = ts_gpu_run_nonzero,
    [TS_KERNEL_SORT] = ts_gpu_run_sort,
    [TS_KERNEL_SEARCH] = ts_gpu_run_search,
    [TS_KERNEL_MATMUL] = ts_gpu_run_matmul,
    [TS_KERNEL_CONV] = ts_gpu_run_conv,
    [TS_KERNEL_POOL] = ts_gpu_run_pool,
    [TS_KERNEL_NORMALIZE] = ts_gpu_run_normalize,
    [TS_KERNEL_LINALG] = linalg,
    [TS_KERNEL_FFT] = fft,
    [TS_KERNEL_RESAMPLE] = ts_gpu_run_resample,
    [TS_KERNEL_ATTENTION] = ts_gpu_run_attention,
};

static int count_cards(void) {
    int count = 0;
    if (ts_driver_load() || CU(cuDeviceGetCount(&count)))
        return 0;
    if (count == 0)
        ts_error_set("the NVIDIA driver sees no GPU");
    return TS_MIN(count, TS_MAX_CARDS);
}

static ts_status inspect(ts_card *card, CUdevice handle) {
    int major, minor;
    TS_TRY(CU(cuDeviceGetName(card->model, sizeof card->model, handle)));
    TS_TRY(CU(cuDeviceTotalMem(&card->total_bytes, handle)));
    TS_TRY(CU(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)));
    TS_TRY(CU(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)));
    card->architecture = 10 * major + minor;
    if (card->architecture < OLDEST_ARCHITECTURE)
        return ts_fail("the %s is sm_%d, and tshell needs sm_%d or later", card->model,
                       card->architecture, OLDEST_ARCHITECTURE);
    return CU(
        cuDeviceGetAttribute(&card->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle));
}

static ts_status start(ts_card *card, int index) {
    CUdevice handle;
    TS_TRY(CU(cuDeviceGet(&handle, index)));
    TS_TRY(inspect(card, handle));
    TS_TRY(CU(cuDevicePrimaryCtxRetain(&card->context, handle)));
    TS_TRY(ts_card_enter(card));
    return CU(cuStreamCreate(&card->stream, CU_STREAM_NON_BLOCKING));
}

static ts_device *open_card(int index) {
    ts_card *card = ts_heap_zeros(1, sizeof *card);
    if (!card || start(card, index)) {
        free(card);
        return NULL;
    }
    snprintf(card->name, sizeof card->name, "cuda:%d", index % TS_MAX_CARDS);
    card->device = (ts_device){card->name,
                               ts_card_allocate,
                               ts_card_release,
                               ts_card_empty_cache,
                               kernels,
                               .upload = ts_card_upload,
                               .download = ts_card_download,
                               .clear = ts_card_clear,
                               .synchronize = ts_card_synchronize,
                               .multiplies_halves = true};
    return &card->device;
}

static const char *describe(ts_device *device, size_t *total_bytes) {
    *total_bytes = ((ts_card *)device)->total_bytes;
    return ((ts_card *)device)->model;
}

TS_MODULE_EXPORT(ts_backend) = {count_cards, open_card, ts_blas_allow_tf32, describe};
