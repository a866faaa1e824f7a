// Fused chains.
#include <stdlib.h>
#include <string.h>

#include "gpu/ops/ops.h"

_Static_assert((int)TS_GPU_CHAIN_INPUTS == (int)TS_CHAIN_INPUTS &&
                   TS_CHAIN_TENSORS <= 2 * (TS_GPU_OPERANDS - 1),
               "the arguments have room for any chain");

static void describe_inputs(ts_gpu_chain *p, const ts_chain *chain) {
    const ts_tensor *nested[2][TS_GPU_OPERANDS] = {{chain->layout}, {chain->layout}};
    for (int i = 0, strided = 0; i < chain->input_count; i++) {
        const ts_tensor *x = chain->inputs[i];
        ts_chain_reading reading = ts_chain_reading_of(chain, i);
        p->numbers[i][0] = ts_address(x->data);
        if (reading == TS_READ_LITERAL)
            memcpy(p->numbers[i], x->data, (size_t)ts_dtype_size(x->dtype));
        if (reading == TS_READ_STRIDED)
            nested[strided / 3][strided % 3 + 1] = x, strided++;
    }
    for (int i = 0; i < TS_COUNT(p->nests); i++)
        ts_gpu_nest_init(&p->nests[i], nested[i], TS_GPU_OPERANDS, ~0U, true);
}

ts_status ts_gpu_run_chain(const ts_call *call) {
    const ts_chain *chain = call->parameters;
    const ts_tensor *out = call->out[0];
    char *written = ts_chain_source(chain);
    const char *source = written ? ts_gpu_intern(written) : NULL;
    free(written);
    ts_gpu_chain p = {out->data, chain->layout->size};
    describe_inputs(&p, chain);
    if (!source)
        return TS_FAILED;
    if (chain->reduce)
        return ts_gpu_reduce_chain(
            &(ts_call){TS_KERNEL_REDUCE, {out}, {chain->layout}, chain->reduce}, source, &p);
    ts_gpu_kernel kernel = {"chain.cu", .chain = source};
    return TS_LAUNCH(ts_card_of(out), kernel,
                     ts_gpu_threads(ts_divide_up(p.size, TS_GPU_CHAIN_EACH)), p);
}
