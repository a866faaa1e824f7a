// Packing matrices, and what all packed layers share.
#include "gpu/ops/weights.h"

#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/gguf.h"
#include "tensor/ops/view.h"

enum { SHORTEST_RUN = 16, ONE_BLOCK_SHIFT = 30 };

static void destroy(ts_prepared *prepared) {
    ts_gpu_weights *w = (ts_gpu_weights *)prepared;
    for (int i = 0; i < TS_WEIGHT_PARTS; i++)
        ts_tensor_release(w->parts[i]);
    free(w);
}

ts_gpu_weights *ts_gpu_weights_new(const ts_tensor *like, int64_t depth, int64_t columns) {
    if (TS_MAX(depth, columns) > INT32_MAX / 2)
        return ts_fail_null("on a GPU, the axes of weights must be under 2^30 elements");
    ts_gpu_weights *w = ts_heap_zeros(1, sizeof *w);
    if (w)
        *w = (ts_gpu_weights){{{destroy}, &ts_gpu_packer}, ts_card_of(like), depth, columns};
    return w;
}

ts_packed *ts_gpu_weights_checked(ts_gpu_weights *w, ts_status status) {
    if (status == TS_OK)
        return (ts_packed *)w;
    destroy(&w->head.base);
    return NULL;
}

ts_status ts_gpu_weights_set(ts_gpu_weights *w, int part, const ts_tensor *x) {
    return x ? ts_tensor_replace(&w->parts[part], ts_gpu_dense(w->card, x, x->dtype, NULL))
             : TS_FAILED;
}

static ts_packed *pack_matrix(const ts_tensor *weights) {
    ts_gpu_weights *w =
        weights ? ts_gpu_weights_new(weights, weights->shape.dims[0], weights->shape.dims[1])
                : NULL;
    if (!w)
        return NULL;
    ts_tensor *rows = ts_transpose(weights, NULL);
    if (weights->dtype == TS_FLOAT64)
        ts_tensor_replace(&rows, ts_cast(rows, TS_FLOAT32));
    ts_status status = ts_gpu_weights_set(w, TS_VALUES, rows);
    ts_tensor_release(rows);
    return ts_gpu_weights_checked(w, status);
}

static int shift_for(int64_t codes) {
    return __builtin_ctzll((uint64_t)(codes / SHORTEST_RUN));
}

// A kernel finds a block by a shift, so one of another length is cut into `cuts` equal ones.
static ts_status set_parameter(ts_gpu_weights *w, int part, const ts_tensor *x, int64_t cuts,
                               int64_t blocks) {
    ts_temps t = {0};
    const int64_t *dims = x->shape.dims;
    x = ts_temp(&t, ts_reshape(x, TS_SHAPE(dims[0], dims[1], 1)));
    x = ts_temp(&t, ts_broadcast_to(x, TS_SHAPE(dims[0], dims[1], cuts)));
    x = ts_temp(&t, ts_gpu_padded(ts_temp(&t, ts_reshape(x, TS_SHAPE(dims[0], -1))), 1, blocks));
    if (x && x->dtype == TS_FLOAT64)
        x = ts_temp(&t, ts_cast(x, TS_FLOAT32));
    return ts_temps_end_status(&t, ts_gpu_weights_set(w, part, x));
}

// ONNX Runtime's layout is the kernel's own, so there is mostly nothing to copy.
static ts_status take_codes(ts_gpu_weights *w, ts_coded_matrix m) {
    const int64_t padded = ts_divide_up(m.k, TS_GPU_PIECE) * TS_GPU_PIECE;
    const int64_t bytes = padded * m.bits / 8;
    w->low_bits = (int)m.bits;
    w->block_shift = m.block >= padded ? ONE_BLOCK_SHIFT : shift_for(m.block);
    const int64_t block = (int64_t)SHORTEST_RUN << w->block_shift;
    const int64_t cuts = ts_divide_up(m.block, block), blocks = ts_divide_up(padded, block);
    TS_TRY(set_parameter(w, TS_SCALES, m.scales, cuts, blocks));
    if (m.zeros)
        TS_TRY(set_parameter(w, TS_ZEROS, m.zeros, cuts, blocks));
    ts_tensor *codes = ts_reshape(m.codes, TS_SHAPE(w->columns, -1));
    ts_tensor_replace(&codes, ts_gpu_padded(codes, 1, bytes));
    ts_tensor_replace(&codes, ts_narrow(codes, 1, 0, bytes));
    ts_status status = ts_gpu_weights_set(w, TS_VALUES, codes);
    ts_tensor_release(codes);
    return status;
}

// The blocks of a GGUF file are not aligned, and each type has its own order. They are taken apart
// on the host.
typedef struct {
    const ts_gguf_type *type;
    const ts_gpu_weights *weights;
    const uint8_t *blocks;
    char *parts[TS_WEIGHT_PARTS];
} splitting;

static void put_bits(char *stream, int64_t index, int width, unsigned bits) {
    ((uint8_t *)stream)[index * width / 8] |= (uint8_t)(bits << index * width % 8);
}

static ts_status split_blocks(void *context, int64_t begin, int64_t end) {
    const splitting *s = context;
    const int low = s->weights->low_bits, high = s->weights->high_bits;
    const int elements = s->type->elements, runs = elements / s->type->run;
    for (int64_t block = begin; block < end; block++) {
        ts_gguf_parts parts;
        s->type->split(s->blocks + block * s->type->bytes, &parts);
        for (int i = 0; i < elements; i++) {
            put_bits(s->parts[TS_VALUES], block * elements + i, low, parts.codes[i] % (1U << low));
            if (high)
                put_bits(s->parts[TS_HIGH_BITS], block * elements + i, high, parts.codes[i] >> low);
        }
        ((uint16_t *)s->parts[TS_SCALES])[block] = parts.scale_bits;
        if (s->parts[TS_MINIMA])
            ((uint16_t *)s->parts[TS_MINIMA])[block] = parts.minimum_bits;
        if (s->parts[TS_RUN_SCALES])
            memcpy(s->parts[TS_RUN_SCALES] + block * runs, parts.scales, (size_t)runs);
        if (s->parts[TS_RUN_MINIMA])
            memcpy(s->parts[TS_RUN_MINIMA] + block * runs, parts.minima, (size_t)runs);
    }
    return TS_OK;
}

static ts_status take_gguf(ts_temps *t, ts_gpu_weights *w, ts_coded_matrix m) {
    const ts_gguf_type *type = m.gguf;
    w->low_bits = type->bits == 5 || type->bits == 6 ? 4 : type->bits;
    w->high_bits = type->bits - w->low_bits;
    w->block_shift = shift_for(type->elements);
    w->run_shift = shift_for(type->run);
    const int64_t blocks = m.k / type->elements;
    const int64_t runs = type->run < type->elements ? m.k / type->run : 0;
    const struct {
        ts_dtype dtype;
        int64_t length;
    } wanted[TS_WEIGHT_PARTS] = {[TS_VALUES] = {TS_UINT8, m.k * w->low_bits / 8},
                                 [TS_HIGH_BITS] = {TS_UINT8, m.k * w->high_bits / 8},
                                 [TS_SCALES] = {TS_FLOAT16, blocks},
                                 [TS_MINIMA] = {TS_FLOAT16, type->has_minima ? blocks : 0},
                                 [TS_RUN_SCALES] = {TS_INT8, runs},
                                 [TS_RUN_MINIMA] = {TS_INT8, type->has_minima ? runs : 0}};
    const ts_tensor *given =
        ts_temp(t, ts_contiguous(ts_temp(t, ts_to_device(m.codes, ts_host()))));
    if (!given)
        return TS_FAILED;
    splitting s = {type, w, TS_ELEMENTS(uint8_t, given)};
    for (int i = 0; i < TS_WEIGHT_PARTS; i++) {
        if (!wanted[i].length)
            continue;
        w->parts[i] = ts_zeros(ts_host(), wanted[i].dtype, TS_SHAPE(w->columns, wanted[i].length));
        if (!w->parts[i])
            return TS_FAILED;
        s.parts[i] = w->parts[i]->data;
    }
    TS_TRY(ts_parallel_for(w->columns * blocks, ts_grain(type->elements), split_blocks, &s));
    for (int i = 0; i < TS_WEIGHT_PARTS; i++)
        if (w->parts[i])
            TS_TRY(ts_gpu_weights_set(w, i, w->parts[i]));
    return TS_OK;
}

static ts_packed *pack_coded_matrix(ts_coded_matrix m) {
    ts_gpu_weights *w =
        ts_gpu_weights_new(m.codes, m.k, (m.gguf ? m.codes : m.scales)->shape.dims[0]);
    if (!w)
        return NULL;
    ts_temps t = {0};
    ts_status status = m.gguf ? take_gguf(&t, w, m) : take_codes(w, m);
    return ts_gpu_weights_checked(w, ts_temps_end_status(&t, status));
}

ts_status ts_gpu_take_finish(ts_temps *t, const ts_tensor *out, const int *order, int64_t columns,
                             ts_finish *finish, ts_finish *taken) {
    const ts_tensor *bias = finish->bias, *addend = finish->addend;
    ts_card *card = ts_card_of(out);
    *taken = (ts_finish){0};
    if (bias && bias->size != columns)
        return ts_fail("the bias %s does not fit the weights", ts_shape_format(&bias->shape).text);
    if (bias) {
        bias = ts_temp(t, ts_flatten(ts_temp(t, ts_gpu_dense(card, bias, out->dtype, NULL))));
        if (!(taken->bias = bias))
            return TS_FAILED;
    }
    finish->bias = NULL;
    if (addend && (addend->dtype != out->dtype || !ts_shape_equal(&addend->shape, &out->shape)))
        return TS_OK;
    if (addend && !(taken->addend = ts_temp(t, ts_gpu_dense(card, addend, out->dtype, order))))
        return TS_FAILED;
    taken->activation = finish->activation;
    *finish = (ts_finish){0};
    return TS_OK;
}

const char *ts_gpu_describe_finish(ts_finish taken, ts_gpu_finish *arguments) {
    arguments->bias = ts_gpu_data(taken.bias);
    arguments->addend = ts_gpu_data(taken.addend);
    return ts_gpu_activation(taken.activation, arguments->activation);
}

static bool prefers_packed_filters(const ts_tensor *weights, bool shape_is_fixed) {
    (void)weights;
    (void)shape_is_fixed;
    return true;
}

static ts_tensor *activate(const ts_tensor *x, ts_activation activation) {
    ts_gpu_formula formula = {"finish", "activate(a, p.constants)", {x}};
    formula.activation = ts_gpu_activation(activation, formula.constants);
    ts_tensor *y = ts_gpu_new_laid_out_as(x, x->dtype);
    return y ? ts_tensor_checked(y, ts_gpu_run_formula(y, &formula)) : NULL;
}

const ts_packer ts_gpu_packer = {.pack_matrix = pack_matrix,
                                 .pack_filters = ts_gpu_pack_filters,
                                 .pack_coded_matrix = pack_coded_matrix,
                                 .prefers_packed_filters = prefers_packed_filters,
                                 .product = ts_gpu_packed_product,
                                 .conv = ts_gpu_packed_conv,
                                 .activate = activate,
                                 .integers = &ts_gpu_integer_layers};
