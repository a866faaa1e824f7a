// Sends float32 convolutions to oneDNN, and the rest through matrix products.
#include "tensor/ops/conv.h"

#include <string.h>

#include "base/interrupt.h"
#include "base/module.h"
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/loops.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/packed.h"
#include "tensor/ops/view.h"

static ts_module module = {.name = "dnnl", .package = "libdnnl-dev"};

static const ts_library_kernel *library(void) {
    static atomic_bool missing;
    const ts_library_kernel *kernel = missing ? NULL : ts_module_load(&module);
    if (!kernel && !atomic_exchange(&missing, true))
        ts_notice("convolutions will be several times slower: %s", ts_error_message());
    return kernel;
}

// Our own loops are tuned for AVX2, and the library's for wider vectors and other makes too.
bool ts_library_convolves_better(void) {
    const ts_loops *loops = ts_cpu_loops();
#ifdef TS_HAVE_X86_LOOPS
    if (loops && strcmp(loops->name, "avx512") != 0)
        return false;
#endif
    return !loops || ts_module_load(&module);
}

// A library call cannot be interrupted, so a large batch goes in equal parts of some 50 ms.
static int64_t images_at_once(const ts_call *call) {
    int64_t batch = call->out[0]->shape.dims[0];
    double work =
        (double)call->out[0]->size * (double)call->in[1]->size / (double)call->in[1]->shape.dims[0];
    int64_t images =
        TS_MAX((int64_t)TS_MIN((double)batch, (double)batch * 2e9 * ts_threads_count() / work), 1);
    while (batch % images)
        images--;
    return images;
}

// oneDNN's own relu turns NaN into 0, so ours follows it.
static ts_status run_part(const ts_library_kernel *kernel, ts_call call, int64_t first,
                          int64_t images) {
    ts_temps t = {0};
    ts_conv_parameters p = *(const ts_conv_parameters *)call.parameters;
    bool relu = p.relu;
    p.relu = false;
    call.parameters = &p;
    call.out[0] = ts_temp(&t, ts_narrow(call.out[0], 0, first, images));
    call.in[0] = ts_temp(
        &t, ts_channels_last(ts_temp(&t, ts_narrow(call.in[0], 0, first, images)), TS_FLOAT32));
    bool done = call.out[0] && call.in[0] && kernel->run(&call) == TS_OK &&
                (!relu || ts_temp(&t, ts_map(TS_OP_relu, call.out, call.out[0])));
    return ts_temps_end_status(&t, done ? TS_OK : TS_FAILED);
}

ts_status ts_cpu_conv(const ts_call *call) {
    TS_TRY(ts_threads_share());
    const ts_library_kernel *kernel = call->out[0]->dtype == TS_FLOAT32 ? library() : NULL;
    if (!kernel)
        return ts_conv_by_matmul(call);
    int64_t images = images_at_once(call);
    for (int64_t first = 0; first < call->out[0]->shape.dims[0]; first += images) {
        TS_TRY(ts_interrupt_check());
        TS_TRY(run_part(kernel, *call, first, images));
    }
    return TS_OK;
}
