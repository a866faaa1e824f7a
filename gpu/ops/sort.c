// Sorting and searching.
#include "tensor/ops/sort.h"

#include "gpu/ops/ops.h"
#include "tensor/ops/transfer.h"

static const char COMPLEX_ORDER[] = "ordering complex numbers";

static ts_gpu_kernel keyed(const char *file, const ts_tensor *in, const char *stage) {
    return (ts_gpu_kernel){file,
                           {{"IN", ts_gpu_type(in->dtype)},
                            {"KEY", ts_gpu_word(ts_dtype_size(in->dtype))},
                            {"TIMES", ts_gpu_number(in->dtype == TS_DATETIME)},
                            {stage, stage ? "" : NULL}}};
}

static ts_status launch(const ts_tensor *in, const char *stage, int64_t threads,
                        const ts_gpu_sort *s) {
    ts_gpu_kernel kernel = keyed("sort.cu", in, stage);
    return TS_LAUNCH(ts_card_of(in), kernel, ts_gpu_threads(threads), *s);
}

static ts_status run_stages(ts_temps *t, const ts_tensor *in, ts_gpu_sort s) {
    int key_size = ts_dtype_size(in->dtype);
    if (!(s.keys = ts_gpu_scratch(t, in, in->size, key_size)) ||
        !(s.positions = ts_gpu_scratch(t, in, in->size, sizeof *s.positions)))
        return TS_FAILED;
    if (s.run < s.length &&
        (!(s.merged_keys = ts_gpu_scratch(t, in, in->size, key_size)) ||
         !(s.merged_positions = ts_gpu_scratch(t, in, in->size, sizeof *s.positions))))
        return TS_FAILED;
    int64_t tiles = ts_divide_up(s.rows * ts_divide_up(s.length, s.run) * s.run, TS_GPU_SORT_TILE);
    TS_TRY(launch(in, "RUNS", tiles * TS_GPU_BLOCK, &s));
    for (; s.run < s.length; s.run *= 2) {
        TS_TRY(launch(in, "MERGE", s.rows * ts_divide_up(s.length, TS_GPU_MERGED), &s));
        ts_gpu_sort before = s;
        s.keys = before.merged_keys;
        s.merged_keys = before.keys;
        s.positions = before.merged_positions;
        s.merged_positions = before.positions;
    }
    return launch(in, "RESULT", s.rows * s.kept, &s);
}

ts_status ts_gpu_run_sort(const ts_call *call) {
    const ts_sort_parameters *p = call->parameters;
    const ts_tensor *in = call->in[0], *out = call->out[0];
    int64_t length = ts_length_from_end(in, 1);
    if (ts_dtype_kind(in->dtype) == TS_KIND_COMPLEX)
        return ts_run_on_host(call, COMPLEX_ORDER);
    if (length > INT32_MAX)
        return ts_run_on_host(call, "sorting over 2^31 elements");
    ts_gpu_sort s = {in->data,      out->data,   .rows = in->size / length,
                     length,        1,           ts_length_from_end(out, 1),
                     p->descending, p->positions};
    while (s.run < TS_MIN(length, TS_GPU_SORT_TILE))
        s.run *= 2;
    ts_temps t = {0};
    return ts_temps_end_status(&t, run_stages(&t, in, s));
}

ts_status ts_gpu_run_search(const ts_call *call) {
    const ts_tensor *sorted = call->in[0], *values = call->in[1];
    if (ts_dtype_kind(sorted->dtype) == TS_KIND_COMPLEX)
        return ts_run_on_host(call, COMPLEX_ORDER);
    ts_gpu_search s = {(void *)call->out[0]->data,
                       sorted->data,
                       values->data,
                       sorted->size,
                       values->size,
                       ((const ts_search_parameters *)call->parameters)->right};
    ts_gpu_kernel kernel = keyed("search.cu", sorted, NULL);
    return TS_LAUNCH(ts_card_of(sorted), kernel, ts_gpu_threads(s.size), s);
}
