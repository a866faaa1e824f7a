// Work on bytes that needs no weights, and the table of all integer layers.
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/cpu/integer/integer.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

// The operands are dense, and lie as the result does.
typedef struct {
    const ts_integer_kernels *kernels;
    const ts_tensor *in[2], *out;
    float scale;
    int32_t zero;
    ts_byte_form form;
    const ts_combination *how;
    const uint8_t *table;
} job;

static ts_byte_rows bytes_from(const ts_tensor *x, int64_t first, int64_t stride) {
    return (ts_byte_rows){TS_ELEMENTS(uint8_t, x) + first, stride, x->dtype};
}

static ts_tensor *run_job(job j, ts_dtype dtype, ts_range_fn work) {
    if (!j.in[0] || !(j.kernels = ts_cpu_integer_kernels()))
        return NULL;
    int order[TS_MAX_RANK];
    bool follows_second = j.in[1] && ts_layout_is_broadcast(j.in[0]);
    ts_layout_order(j.in[follows_second], order);
    ts_temps t = {0};
    for (int i = 0; i < 2 && j.in[i]; i++)
        if (!(j.in[i] = ts_temp(&t, ts_arrange(j.in[i], j.in[i]->dtype, order))))
            return ts_temps_end(&t, NULL);
    ts_tensor *out = ts_tensor_new_ordered(&ts_cpu, dtype, &j.in[0]->shape, order);
    j.out = out;
    if (out)
        out = ts_tensor_checked(out, ts_parallel_for(out->size, ts_grain(2), work, &j));
    return ts_temps_end(&t, out);
}

static ts_status quantize_range(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    j->kernels->quantize(TS_ELEMENTS(uint8_t, j->out) + begin, TS_ELEMENTS(float, j->in[0]) + begin,
                         end - begin, j->scale, j->form);
    return TS_OK;
}

static ts_tensor *quantize(const ts_tensor *x, float scale, ts_byte_form form) {
    return run_job((job){.in = {x}, .scale = scale, .form = form}, form.dtype, quantize_range);
}

static ts_status dequantize_range(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    j->kernels->dequantize(TS_ELEMENTS(float, j->out) + begin, bytes_from(j->in[0], begin, 0),
                           end - begin, j->scale, j->zero);
    return TS_OK;
}

static ts_tensor *dequantize(const ts_tensor *x, float scale, int32_t zero) {
    return run_job((job){.in = {x}, .scale = scale, .zero = zero}, TS_FLOAT32, dequantize_range);
}

static ts_status combine_range(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    j->kernels->combine(bytes_from(j->out, begin, 0), bytes_from(j->in[0], begin, 0),
                        bytes_from(j->in[1], begin, 0), 1, end - begin, j->how);
    return TS_OK;
}

ts_tensor *ts_cpu_combine_bytes(const ts_tensor *a, const ts_tensor *b, const ts_combination *how) {
    ts_shape shape = a->shape;
    if (ts_shape_broadcast(&shape, &b->shape))
        return NULL;
    ts_temps t = {0};
    job j = {
        .in = {ts_temp(&t, ts_broadcast_to(a, &shape)), ts_temp(&t, ts_broadcast_to(b, &shape))},
        .how = how};
    return ts_temps_end(&t, j.in[1] ? run_job(j, how->result.dtype, combine_range) : NULL);
}

static ts_status look_up_range(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const uint8_t *in = TS_ELEMENTS(uint8_t, j->in[0]), *table = j->table;
    uint8_t *out = TS_ELEMENTS(uint8_t, j->out);
    _Pragma("GCC unroll 8") for (int64_t i = begin; i < end; i++) out[i] = table[in[i]];
    return TS_OK;
}

static ts_tensor *look_up(const ts_tensor *x, const ts_tensor *table) {
    return run_job((job){.in = {x}, .table = TS_ELEMENTS(uint8_t, table)}, table->dtype,
                   look_up_range);
}

typedef struct {
    const ts_integer_kernels *kernels;
    const ts_tensor *x;
    pthread_mutex_t lock;
    float range[2];
} search;

static ts_status search_range(void *context, int64_t begin, int64_t end) {
    search *s = context;
    float own[2] = {0, 0};
    s->kernels->widen_range(TS_ELEMENTS(float, s->x) + begin, end - begin, own);
    pthread_mutex_lock(&s->lock);
    s->kernels->widen_range(own, 2, s->range);
    pthread_mutex_unlock(&s->lock);
    return TS_OK;
}

static ts_status find_range(const ts_tensor *x, float *least, float *most) {
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    ts_tensor *dense = ts_arrange(x, TS_FLOAT32, order);
    search s = {ts_cpu_integer_kernels(), dense, PTHREAD_MUTEX_INITIALIZER};
    ts_status status = TS_FAILED;
    if (s.kernels && dense)
        status = ts_parallel_for(x->size, ts_grain(2), search_range, &s);
    ts_tensor_release(dense);
    *least = s.range[0];
    *most = s.range[1];
    return status;
}

// One part of a concatenation: rows of bytes, which become a stretch of each row of the result.
typedef struct {
    const ts_integer_kernels *kernels;
    ts_byte_rows in, out;
    ts_combination how;
} placing;

static ts_status place_rows(void *context, int64_t begin, int64_t end) {
    const placing *p = context;
    ts_byte_rows in = p->in, out = p->out;
    in.data += begin * in.stride;
    out.data += begin * out.stride;
    p->kernels->combine(out, in, (ts_byte_rows){0}, end - begin, in.stride, &p->how);
    return TS_OK;
}

static ts_tensor *concat(const ts_tensor *const *parts, const ts_rescaling *rescalings, int count,
                         int axis, ts_byte_form form) {
    ts_shape shape = parts[0]->shape;
    for (int i = 1; i < count; i++)
        shape.dims[axis] += parts[i]->shape.dims[axis];
    int order[TS_MAX_RANK];
    ts_layout_order(parts[0], order);
    int64_t inner = 1; // the elements in one place of the axis
    for (int i = shape.rank - 1; order[i] != axis; i--)
        inner *= shape.dims[order[i]];
    const ts_integer_kernels *kernels = ts_cpu_integer_kernels();
    ts_tensor *out = kernels ? ts_tensor_new_ordered(&ts_cpu, form.dtype, &shape, order) : NULL;
    for (int64_t i = 0, start = 0; out && i < count; i++) {
        ts_tensor *part = ts_arrange(parts[i], parts[i]->dtype, order);
        if (!part)
            return ts_tensor_checked(out, TS_FAILED);
        int64_t width = part->shape.dims[axis] * inner;
        placing p = {kernels,
                     bytes_from(part, 0, width),
                     bytes_from(out, start, shape.dims[axis] * inner),
                     {.operands = {rescalings[i]}, .result = form}};
        out = ts_tensor_checked(
            out, ts_parallel_for(part->size / width, ts_grain(width), place_rows, &p));
        start += width;
        ts_tensor_release(part);
    }
    return out;
}

const ts_integer_layers ts_cpu_integer_layers = {
    .pack_matrix = ts_cpu_pack_integer_matrix,
    .pack_filters = ts_cpu_pack_integer_filters,
    .product = ts_cpu_integer_product,
    .conv = ts_cpu_integer_conv,
    .quantize = quantize,
    .dequantize = dequantize,
    .find_range = find_range,
    .combine = ts_cpu_combine_bytes,
    .look_up = look_up,
    .concat = concat,
};
