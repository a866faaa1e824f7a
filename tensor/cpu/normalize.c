// Shares rows among the threads for softmax and the normalisations.
#include "base/threads.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/loops.h"

static ts_status normalize_rows(void *context, int64_t begin, int64_t end) {
    const ts_call *call = context;
    const ts_tensor *in = call->in[0], *weight = call->in[1], *bias = call->in[2];
    int64_t offset = begin * ts_length_from_end(in, 1) * ts_dtype_size(in->dtype);
    ts_normalize_rows rows = {*(const ts_normalize_parameters *)call->parameters,
                              end - begin,
                              ts_length_from_end(in, 1),
                              in->data + offset,
                              weight ? weight->data : NULL,
                              bias ? bias->data : NULL,
                              call->out[0]->data + offset};
    ts_cpu_loops()->normalize(in->dtype, &rows);
    return TS_OK;
}

ts_status ts_cpu_normalize(const ts_call *call) {
    int64_t width = ts_length_from_end(call->in[0], 1);
    if (!ts_cpu_loops())
        return TS_FAILED;
    return ts_parallel_for(call->in[0]->size / width, ts_grain(2 * width), normalize_rows,
                           (void *)call);
}
