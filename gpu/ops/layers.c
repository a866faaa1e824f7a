// Normalisations, resizing and attention.
#include "gpu/ops/ops.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/normalize.h"

enum { WIDEST_FOR_A_WARP = 1024 };

ts_status ts_gpu_run_normalize(const ts_call *call) {
    static const char *const kinds[] = {[TS_SOFTMAX] = "SOFTMAX",
                                        [TS_LOG_SOFTMAX] = "LOG_SOFTMAX",
                                        [TS_LAYER_NORM] = "LAYER_NORM",
                                        [TS_RMS_NORM] = "RMS_NORM"};
    const ts_normalize_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0];
    ts_gpu_normalize n = {out->data,
                          call->in[0]->data,
                          ts_gpu_data(call->in[1]),
                          ts_gpu_data(call->in[2]),
                          out->size / ts_length_from_end(out, 1),
                          ts_length_from_end(out, 1),
                          p->epsilon};
    bool wide = n.width > WIDEST_FOR_A_WARP;
    ts_gpu_kernel kernel = {"normalize.cu",
                            {{"ELEMENT", ts_gpu_type(out->dtype)},
                             {"TEAM", wide ? "TS_GPU_BLOCK" : "TS_GPU_WARP"},
                             {kinds[p->kind], ""}}};
    return TS_LAUNCH(ts_card_of(out), kernel,
                     ts_gpu_threads(n.rows * (wide ? TS_GPU_BLOCK : TS_GPU_WARP)), n);
}

ts_status ts_gpu_run_resample(const ts_call *call) {
    const ts_tensor *out = call->out[0], *in = call->in[0], *positions = call->in[1];
    ts_gpu_resample r = {out->data,
                         in->data,
                         call->in[2]->data,
                         (const void *)positions->data,
                         out->size,
                         ts_length_from_end(in, 2),
                         ts_length_from_end(positions, 1),
                         ts_length_from_end(in, 1),
                         ts_length_from_end(positions, 2)};
    ts_gpu_kernel kernel = {"resample.cu", {{"ELEMENT", ts_gpu_type(out->dtype)}}};
    return TS_LAUNCH(ts_card_of(out), kernel, ts_gpu_threads(out->size), r);
}

ts_status ts_gpu_run_attention(const ts_call *call) {
    const ts_attention_options *p = call->parameters;
    const ts_tensor *out = call->out[0], *key = call->in[1], *mask = call->in[3];
    ts_gpu_attention a = {out->data,
                          .queries = ts_length_from_end(out, 2),
                          ts_length_from_end(key, 2),
                          ts_length_from_end(key, 1),
                          ts_length_from_end(out, 1),
                          p->causal,
                          p->blind != TS_BLIND_GIVES_NAN,
                          p->blind == TS_ANY_NAN_GIVES_ZEROS,
                          p->scale};
    for (int i = 0; i < TS_GPU_OPERANDS && call->in[i]; i++) {
        const int64_t *last = call->in[i]->strides + out->shape.rank - 1;
        a.data[i] = call->in[i]->data;
        a.rows[i] = last[-1];
        a.columns[i] = last[0];
    }
    ts_gpu_nest_init(&a.nest, call->in, TS_GPU_OPERANDS, ts_axes_all(out->shape.rank - 2), false);
    ts_gpu_kernel kernel = {"attention.cu",
                            {{"ELEMENT", ts_gpu_type(out->dtype)},
                             {"MASK", ts_gpu_type(mask ? mask->dtype : TS_BOOL)}}};
    ts_gpu_grid grid = {a.nest.size * ts_divide_up(a.queries, TS_GPU_QUERIES),
                        ts_divide_up(a.width * ts_dtype_size(out->dtype), TS_GPU_VALUE_BYTES)};
    return TS_LAUNCH(ts_card_of(out), kernel, grid, a);
}
