// The dnnl module: float32 convolution by oneDNN 2 or 3, on channels-last tensors. It is never
// asked for a relu.
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <string.h>

#include "base/heap.h"
#include "base/libraries.h"
#include "base/module.h"
#include "tensor/cpu/kernels.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/copy.h"

// Version 2 describes memory by a struct, and version 3 by a handle.
#if DNNL_VERSION_MAJOR >= 3
#define DESCRIPTION(slot) (slot)
#define describe_by_tag dnnl_memory_desc_create_with_tag
#define forget dnnl_memory_desc_destroy
typedef const_dnnl_memory_desc_t description;
#else
#define DESCRIPTION(slot) (&(slot))
#define describe_by_tag dnnl_memory_desc_init_by_tag
#define forget(slot) (void)(slot)
typedef const dnnl_memory_desc_t *description;
#endif

#define CHECK(call) TS_TRY(check(call))

static ts_status check(dnnl_status_t status) {
    if (status == dnnl_out_of_memory)
        ts_mishap_add();
    return status == dnnl_success ? TS_OK : ts_fail("oneDNN failed: %s", dnnl_status2str(status));
}

static dnnl_engine_t engine;

static void start_engine(void) {
    dnnl_engine_create(&engine, dnnl_cpu, 0);
}

enum { SOURCE, RESULT, WEIGHTS, BIAS, GIVEN_WEIGHTS, SCRATCH, SLOTS };

// A convolution made ready for one shape of input, with its weights packed.
typedef struct {
    ts_prepared base;
    ts_shape input;
    int threads;
    bool accumulate;
    bool declined; // matrix products do the work
    dnnl_memory_desc_t slots[SLOTS];
    dnnl_memory_t memories[SLOTS];
    dnnl_post_ops_t steps;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t choice;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    ts_storage *packed;
    size_t scratch_bytes;
    ts_tensor *bias;
} plan;

static void plan_destroy(ts_prepared *prepared) {
    plan *p = (plan *)prepared;
    for (int i = 0; i < SLOTS; i++) {
        dnnl_memory_destroy(p->memories[i]);
        forget(p->slots[i]);
    }
    dnnl_primitive_destroy(p->primitive);
    dnnl_primitive_desc_destroy(p->choice);
    dnnl_primitive_attr_destroy(p->attributes);
    dnnl_post_ops_destroy(p->steps);
    dnnl_stream_destroy(p->stream);
    ts_storage_release(p->packed);
    ts_tensor_release(p->bias);
    free(p);
}

static ts_status describe(plan *p, int slot, const ts_shape *shape, dnnl_format_tag_t tag) {
    dnnl_dims_t dims = {0};
    memcpy(dims, shape->dims, (size_t)shape->rank * sizeof *dims);
    return check(describe_by_tag(&p->slots[slot], shape->rank, dims, dnnl_f32, tag));
}

static ts_status describe_all(plan *p, const ts_call *call, int64_t groups) {
    static const dnnl_format_tag_t channels_last[] = {[3] = dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    static const dnnl_format_tag_t row_major[] = {
        [3] = dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
    const ts_shape *given = &call->in[1]->shape;
    ts_shape weights =
        groups > 1 ? *TS_SHAPE(groups, given->dims[0] / groups) : *TS_SHAPE(given->dims[0]);
    TS_TRY(ts_shape_extend(&weights, given, 1, given->rank));
    TS_TRY(describe(p, SOURCE, &call->in[0]->shape, channels_last[given->rank]));
    TS_TRY(describe(p, RESULT, &call->out[0]->shape, channels_last[given->rank]));
    TS_TRY(describe(p, WEIGHTS, &weights, dnnl_format_tag_any));
    TS_TRY(describe(p, BIAS, TS_SHAPE(given->dims[0]), dnnl_a));
    return describe(p, GIVEN_WEIGHTS, &weights, row_major[weights.rank]);
}

static ts_status add_steps(plan *p) {
    CHECK(dnnl_post_ops_create(&p->steps));
#if DNNL_VERSION_MAJOR >= 3
    CHECK(p->accumulate ? dnnl_post_ops_append_sum(p->steps, 1, 0, dnnl_data_type_undef)
                        : dnnl_success);
#else
    CHECK(p->accumulate ? dnnl_post_ops_append_sum(p->steps, 1) : dnnl_success);
#endif
    CHECK(dnnl_primitive_attr_create(&p->attributes));
    // With oneDNN's own scratch memory, only the thread that made a primitive may run it.
    CHECK(dnnl_primitive_attr_set_scratchpad_mode(p->attributes, dnnl_scratchpad_mode_user));
    return check(dnnl_primitive_attr_set_post_ops(p->attributes, p->steps));
}

static ts_status choose(plan *p, const ts_window *window) {
    dnnl_dims_t strides = {0}, gaps = {0}, before = {0}, after = {0};
    for (int i = 0; i < window->rank; i++) {
        const ts_window_axis *a = &window->axes[i];
        strides[i] = a->stride;
        gaps[i] = a->dilation - 1;
        before[i] = a->before;
        after[i] = a->after;
    }
#define CONVOLUTION                                                                   \
    dnnl_forward_inference, dnnl_convolution_direct, DESCRIPTION(p->slots[SOURCE]),   \
        DESCRIPTION(p->slots[WEIGHTS]), p->bias ? DESCRIPTION(p->slots[BIAS]) : NULL, \
        DESCRIPTION(p->slots[RESULT]), strides, gaps, before, after
#if DNNL_VERSION_MAJOR >= 3
    return check(dnnl_convolution_forward_primitive_desc_create(&p->choice, engine, CONVOLUTION,
                                                                p->attributes));
#else
    dnnl_convolution_desc_t convolution;
    CHECK(dnnl_dilated_convolution_forward_desc_init(&convolution, CONVOLUTION));
    return check(dnnl_primitive_desc_create(&p->choice, &convolution, p->attributes, engine, NULL));
#endif
}

static ts_status execute(const plan *p, dnnl_primitive_t primitive,
                         const dnnl_exec_arg_t *arguments, int count) {
    CHECK(dnnl_primitive_execute(primitive, p->stream, count, arguments));
    return check(dnnl_stream_wait(p->stream));
}

static ts_status reorder(const plan *p, description to) {
    dnnl_primitive_desc_t choice;
    dnnl_primitive_t primitive = NULL;
    CHECK(dnnl_reorder_primitive_desc_create(&choice, DESCRIPTION(p->slots[GIVEN_WEIGHTS]), engine,
                                             to, engine, NULL));
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, p->memories[GIVEN_WEIGHTS]},
                                   {DNNL_ARG_TO, p->memories[WEIGHTS]}};
    ts_status status = check(dnnl_primitive_create(&primitive, choice))
                           ? TS_FAILED
                           : execute(p, primitive, arguments, 2);
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(choice);
    return status;
}

static ts_status attach(plan *p, int slot, void *data) {
    return check(dnnl_memory_create(&p->memories[slot], DESCRIPTION(p->slots[slot]), engine, data));
}

static ts_status pack_weights(plan *p, const ts_tensor *weights) {
    description packed = dnnl_primitive_desc_query_md(p->choice, dnnl_query_weights_md, 0);
    p->packed = ts_storage_new(&ts_cpu, dnnl_memory_desc_get_size(packed));
    if (!p->packed)
        return TS_FAILED;
    CHECK(dnnl_memory_create(&p->memories[WEIGHTS], packed, engine, p->packed->base));
    ts_tensor *dense = ts_contiguous(weights);
    ts_status status =
        !dense || attach(p, GIVEN_WEIGHTS, dense->data) ? TS_FAILED : reorder(p, packed);
    ts_tensor_release(dense);
    return status;
}

// oneDNN 2.6 falls back on its SSE4.1 code for very long rows, and that crashes on a dilated
// convolution that accumulates.
static bool is_unsafe(const_dnnl_primitive_desc_t choice) {
    const char *name = NULL;
    dnnl_primitive_desc_query(choice, dnnl_query_impl_info_str, 0, (void *)&name);
    return name && strstr(name, "sse41");
}

static ts_status plan_init(plan *p, const ts_call *call) {
    const ts_conv_parameters *parameters = call->parameters;
    p->base.destroy = plan_destroy;
    p->input = call->in[0]->shape;
    p->threads = ts_threads_shared_count();
    p->accumulate = parameters->accumulate;
    if (call->in[2])
        TS_TRY(ts_tensor_replace(&p->bias, ts_contiguous(call->in[2])));
    CHECK(dnnl_stream_create(&p->stream, engine, dnnl_stream_default_flags));
    TS_TRY(describe_all(p, call, parameters->groups));
    TS_TRY(add_steps(p));
    TS_TRY(choose(p, &parameters->window));
    if ((p->declined = is_unsafe(p->choice)))
        return TS_OK;
    CHECK(dnnl_primitive_create(&p->primitive, p->choice));
    TS_TRY(attach(p, SOURCE, DNNL_MEMORY_NONE));
    TS_TRY(attach(p, RESULT, DNNL_MEMORY_NONE));
    TS_TRY(attach(p, BIAS, p->bias ? p->bias->data : DNNL_MEMORY_NONE));
    description scratch = dnnl_primitive_desc_query_md(p->choice, dnnl_query_scratchpad_md, 0);
    p->scratch_bytes = dnnl_memory_desc_get_size(scratch);
    CHECK(dnnl_memory_create(&p->memories[SCRATCH], scratch, engine, DNNL_MEMORY_NONE));
    return pack_weights(p, call->in[1]);
}

static bool plan_fits(const plan *p, const ts_call *call) {
    const ts_conv_parameters *parameters = call->parameters;
    return p && ts_shape_equal(&p->input, &call->in[0]->shape) &&
           p->threads == ts_threads_shared_count() && p->accumulate == parameters->accumulate;
}

static ts_status plan_run(const plan *p, const ts_call *call) {
    if (p->declined)
        return ts_conv_by_matmul(call);
    CHECK(dnnl_memory_set_data_handle(p->memories[SOURCE], call->in[0]->data));
    CHECK(dnnl_memory_set_data_handle(p->memories[RESULT], call->out[0]->data));
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, p->memories[SOURCE]},
                                   {DNNL_ARG_DST, p->memories[RESULT]},
                                   {DNNL_ARG_WEIGHTS, p->memories[WEIGHTS]},
                                   {DNNL_ARG_SCRATCHPAD, p->memories[SCRATCH]},
                                   {DNNL_ARG_BIAS, p->memories[BIAS]}};
    ts_storage *scratch = ts_storage_new(&ts_cpu, p->scratch_bytes);
    ts_status status =
        !scratch || check(dnnl_memory_set_data_handle(p->memories[SCRATCH], scratch->base))
            ? TS_FAILED
            : execute(p, p->primitive, arguments, TS_COUNT(arguments) - !p->bias);
    ts_storage_release(scratch);
    return status;
}

static ts_status convolve(const ts_call *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_engine);
    ts_prepared **kept = ((const ts_conv_parameters *)call->parameters)->prepared;
    if (kept && plan_fits((plan *)*kept, call))
        return plan_run((plan *)*kept, call);
    plan *p = ts_heap_zeros(1, sizeof *p);
    ts_status status = !p || plan_init(p, call) ? TS_FAILED : plan_run(p, call);
    ts_prepared *stale = (ts_prepared *)p;
    if (kept && status == TS_OK) {
        stale = *kept;
        *kept = &p->base;
    }
    if (stale)
        stale->destroy(stale);
    return status;
}

TS_MODULE_EXPORT(ts_library_kernel) = {convolve};
