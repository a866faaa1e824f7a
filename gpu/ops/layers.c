// Normalisations and resizing.
#include "gpu/ops/ops.h"
#include "tensor/ops/normalize.h"

// Up to the second, a thread adds at most 64 terms, and the rest is a tree.
enum { WIDEST_FOR_A_WARP = 1024, WIDEST_FOR_FLOAT32 = 1 << 14 };

ts_status ts_gpu_run_normalize(const ts_call *call) {
    static const char *const kinds[] = {[TS_SOFTMAX] = "SOFTMAX",
                                        [TS_LOG_SOFTMAX] = "LOG_SOFTMAX",
                                        [TS_LAYER_NORM] = "LAYER_NORM",
                                        [TS_RMS_NORM] = "RMS_NORM"};
    const ts_normalize_parameters *p = call->parameters;
    const ts_tensor *out = call->out[0];
    ts_gpu_normalize n = {.out = out->data,
                          .sum = ts_gpu_data(call->out[1]),
                          .in = call->in[0]->data,
                          .weight = ts_gpu_data(call->in[1]),
                          .bias = ts_gpu_data(call->in[2]),
                          .addend = ts_gpu_data(call->in[3]),
                          .rows = out->size / ts_length_from_end(out, 1),
                          .width = ts_length_from_end(out, 1),
                          .epsilon = p->epsilon};
    int vector = ts_gpu_vector_for(out->dtype, n.width);
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (!ts_gpu_is_aligned(ts_gpu_data(call->in[i])))
            vector = 1;
    bool wide = n.width > WIDEST_FOR_A_WARP;
    ts_dtype total = n.width > WIDEST_FOR_FLOAT32 ? TS_FLOAT64 : ts_dtype_computed(out->dtype);
    ts_gpu_kernel kernel = {"normalize.cu",
                            {{"ELEMENT", ts_gpu_type(out->dtype)},
                             {"TOTAL", ts_gpu_type(total)},
                             {"VECTOR", ts_gpu_number(vector)},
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
