// Sends float32 convolutions to our own loops or to oneDNN, and the rest through matrix products.
#include "tensor/ops/conv.h"

#include "base/interrupt.h"
#include "base/libraries.h"
#include "base/module.h"
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/packed/kept.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

static ts_module module = {.name = "dnnl", .package = "libdnnl-dev"};

static const ts_library_kernel *load_library(void) {
    if (!module.exports && ts_threads_share(ts_threads_count()))
        return NULL;
    return ts_module_load(&module);
}

static ts_status run_in_library(const ts_library_kernel *kernel, const ts_call *call) {
    ts_library_call timing;
    TS_TRY(ts_library_call_begin(&timing));
    ts_status status = kernel->run(call);
    ts_library_call_end(&timing);
    return status;
}

static const ts_library_kernel *library(void) {
    static atomic_bool missing;
    const ts_library_kernel *kernel = missing ? NULL : load_library();
    if (!kernel && !atomic_exchange(&missing, true))
        ts_notice("convolutions will be several times slower: %s", ts_error_message());
    return kernel;
}

// Our own loops are tuned for x86, and the library's for other makes too. But it compiles code for
// each shape of input, and a signal rarely has the same length twice.
bool ts_cpu_prefers_packed_filters(const ts_tensor *weights, bool shape_is_fixed) {
#ifdef TS_HAVE_X86_LOOPS
    const bool is_tuned = true;
#else
    const bool is_tuned = false;
#endif
    return is_tuned || !shape_is_fixed || weights->shape.rank == 3 || !load_library();
}

static ts_status convolve_packed(const ts_call *call, ts_packed *weights) {
    const ts_conv_parameters *p = call->parameters;
    ts_temps t = {0};
    ts_layer layer = {weights, ts_temp(&t, ts_channels_last(call->in[0], TS_FLOAT32)), call->out[0],
                      .ending.activation = {p->relu, TS_OP_relu}};
    if (call->in[2]) {
        const ts_tensor *bias = ts_temp(&t, ts_arrange(call->in[2], TS_FLOAT32, NULL));
        if (!bias)
            return ts_temps_end_status(&t, TS_FAILED);
        layer.ending.bias = TS_ELEMENTS(float, bias);
    }
    return ts_temps_end_status(&t, layer.in ? ts_layer_convolve(layer, weights, &p->window)
                                            : TS_FAILED);
}

// Weights that are not kept are packed for this call alone, so every call gives the same bits.
static ts_status convolve_by_own_loops(const ts_call *call) {
    const ts_conv_parameters *p = call->parameters;
    ts_weights_use use;
    TS_TRY(ts_weights_begin_use(&use, call->in[1], p->groups));
    ts_packed *packed = use.packed ? use.packed : ts_cpu_pack_filters(call->in[1], p->groups);
    ts_status status = packed ? convolve_packed(call, packed) : TS_FAILED;
    if (!use.packed)
        ts_prepared_destroy(ts_packed_base(packed));
    ts_weights_end_use(&use);
    return status;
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
    bool done = call.out[0] && call.in[0] && run_in_library(kernel, &call) == TS_OK &&
                (!relu || ts_temp(&t, ts_map(TS_OP_relu, call.out, call.out[0])));
    return ts_temps_end_status(&t, done ? TS_OK : TS_FAILED);
}

ts_status ts_cpu_conv(const ts_call *call) {
    const ts_conv_parameters *p = call->parameters;
    if (call->out[0]->dtype == TS_FLOAT32 && !p->accumulate &&
        ts_cpu_prefers_packed_filters(call->in[1], true))
        return convolve_by_own_loops(call);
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
