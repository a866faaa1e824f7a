// Products with a packed matrix. A few rows go through one kernel, which reads the weights as they
// are. Many go to cuBLAS, for which codes are written out a slab at a time.
#include "gpu/driver/blas.h"
#include "gpu/ops/weights.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

enum {
    ROWS_AT_ONCE = 4,
    MOST_ROWS_WITH_CODES = 16, // below which writing them out costs more than it saves
    SLAB_BYTES = 32 << 20,
};

// The weights that one thread loads at once.
static int piece_length(const ts_gpu_weights *w) {
    return w->low_bits ? TS_GPU_PIECE : ts_gpu_vector_for(w->parts[TS_VALUES]->dtype, w->depth);
}

static int64_t padded_depth(const ts_gpu_weights *w) {
    return ts_divide_up(w->depth, piece_length(w)) * piece_length(w);
}

static int32_t length_of(const ts_tensor *part) {
    return part ? (int32_t)part->shape.dims[1] : 0;
}

static ts_gpu_product describe(const ts_gpu_weights *w) {
    return (ts_gpu_product){.weights = w->parts[TS_VALUES]->data,
                            .high_bits = ts_gpu_data(w->parts[TS_HIGH_BITS]),
                            .scales = ts_gpu_data(w->parts[TS_SCALES]),
                            .zeros = ts_gpu_data(w->parts[TS_ZEROS]),
                            .minima = ts_gpu_data(w->parts[TS_MINIMA]),
                            .run_scales = ts_gpu_data(w->parts[TS_RUN_SCALES]),
                            .run_minima = ts_gpu_data(w->parts[TS_RUN_MINIMA]),
                            .columns = (int32_t)w->columns,
                            .depth = (int32_t)w->depth,
                            .pieces = (int32_t)ts_divide_up(w->depth, piece_length(w)),
                            .blocks = length_of(w->parts[TS_SCALES]),
                            .runs = length_of(w->parts[TS_RUN_SCALES]),
                            .block_shift = w->block_shift,
                            .run_shift = w->run_shift};
}

static const char *type_of(const ts_tensor *part) {
    return part ? ts_gpu_type(part->dtype) : NULL;
}

// Without rows, it expands.
static ts_gpu_kernel kernel_for(const ts_gpu_weights *w, ts_dtype dtype, int rows,
                                const char *activation) {
    return (ts_gpu_kernel){"product.cu",
                           {{"ELEMENT", ts_gpu_type(dtype)},
                            {rows ? "ROWS" : "EXPAND", ts_gpu_number(rows)},
                            {"ACTIVATION", activation},
                            {"WEIGHT", w->low_bits ? NULL : type_of(w->parts[TS_VALUES])},
                            {"VECTOR", ts_gpu_number(piece_length(w))},
                            {"LOW_BITS", ts_gpu_number(w->low_bits)},
                            {"HIGH_BITS", ts_gpu_number(w->high_bits)},
                            {"SCALE", type_of(w->parts[TS_SCALES])},
                            {"ZERO", type_of(w->parts[TS_ZEROS])},
                            {"MINIMA", type_of(w->parts[TS_MINIMA])},
                            {"HAS_RUNS", ts_gpu_number(w->parts[TS_RUN_SCALES] != NULL)}},
                           .entry = rows ? NULL : "expand"};
}

static ts_status multiply_few(const ts_tensor *out, const ts_tensor *rows, const ts_gpu_weights *w,
                              ts_finish finish) {
    ts_gpu_product p = describe(w);
    p.out = out->data;
    p.in = rows->data;
    p.rows = (int32_t)rows->shape.dims[0];
    p.team = TS_GPU_WARP;
    while (p.team < TS_GPU_BLOCK && 2 * p.team <= p.pieces)
        p.team *= 2;
    int at_once = p.rows == 1 ? 1 : ROWS_AT_ONCE;
    ts_gpu_kernel kernel =
        kernel_for(w, out->dtype, at_once, ts_gpu_describe_finish(finish, &p.finish));
    ts_gpu_grid grid = ts_gpu_threads(ts_divide_up(w->columns, TS_GPU_COLUMNS) * p.team);
    grid.y = ts_divide_up(p.rows, at_once);
    return TS_LAUNCH(w->card, kernel, grid, p);
}

static ts_status multiply_many(ts_temps *t, const ts_tensor *out, const ts_tensor *rows,
                               const ts_gpu_weights *w) {
    const int64_t depth = padded_depth(w), size = ts_dtype_size(out->dtype);
    const bool expands = w->parts[TS_VALUES]->dtype != out->dtype;
    int64_t at_once = w->columns;
    void *weights = w->parts[TS_VALUES]->data;
    if (expands) {
        at_once = TS_MIN(at_once, ts_divide_up(SLAB_BYTES / size, depth * 64) * 64);
        if (!(weights = ts_gpu_scratch(t, out, at_once * depth, (int)size)))
            return TS_FAILED;
    }
    const ts_gpu_kernel kernel = kernel_for(w, out->dtype, 0, NULL);
    ts_gpu_product slab = describe(w);
    slab.out = weights;
    for (; slab.first_column < w->columns; slab.first_column += at_once) {
        slab.columns = (int32_t)TS_MIN(at_once, w->columns - slab.first_column);
        if (expands)
            TS_TRY(TS_LAUNCH(w->card, kernel, ts_gpu_threads((int64_t)slab.columns * slab.pieces),
                             slab));
        ts_blas_product p = {.dtype = out->dtype,
                             .m = rows->shape.dims[0],
                             .n = slab.columns,
                             .k = depth,
                             .batch = 1,
                             .a = {rows->data, depth},
                             .b = {weights, depth, .transposed = true},
                             .c = {out->data + slab.first_column * size, w->columns, out->size}};
        TS_TRY(ts_blas_multiply(w->card, &p));
    }
    return TS_OK;
}

static ts_status multiply(ts_temps *t, const ts_tensor *out, const ts_tensor *x,
                          const ts_gpu_weights *w, ts_finish *finish) {
    const int64_t count = x->size / w->depth;
    ts_finish taken;
    TS_TRY(ts_gpu_take_finish(t, out, NULL, w->columns, finish, &taken));
    if (count == 0)
        return TS_OK;
    if (count > INT32_MAX)
        return ts_fail("on a GPU, a layer takes under 2^31 rows");
    const ts_tensor *rows = ts_temp(t, ts_reshape(x, TS_SHAPE(count, w->depth)));
    rows = ts_temp(t, ts_gpu_padded(rows, 1, padded_depth(w)));
    if (!(rows = ts_temp(t, ts_gpu_dense(w->card, rows, out->dtype, NULL))))
        return TS_FAILED;
    if (count <= (w->parts[TS_VALUES]->dtype == out->dtype ? ROWS_AT_ONCE : MOST_ROWS_WITH_CODES))
        return multiply_few(out, rows, w, taken);
    TS_TRY(multiply_many(t, out, rows, w));
    return ts_gpu_finish_in_place(out, taken);
}

ts_status ts_gpu_product_shape(const ts_tensor *x, const ts_gpu_weights *w, ts_shape *shape) {
    if (x->shape.rank == 0 || ts_length_from_end(x, 1) != w->depth)
        return ts_fail("cannot multiply shapes %s and %s: the inner lengths differ",
                       ts_shape_format(&x->shape).text,
                       ts_shape_format(TS_SHAPE(w->depth, w->columns)).text);
    *shape = x->shape;
    shape->dims[shape->rank - 1] = w->columns;
    return TS_OK;
}

ts_tensor *ts_gpu_packed_product(const ts_tensor *x, const ts_packed *weights, ts_finish finish) {
    const ts_gpu_weights *w = ts_gpu_weights_of(weights);
    ts_shape shape;
    if (x && x->dtype != TS_FLOAT32 && !ts_gpu_is_half(x->dtype))
        return ts_fail_null("its input must have the dtype of its weights");
    if (!x || ts_gpu_product_shape(x, w, &shape))
        return NULL;
    ts_dtype working =
        w->low_bits || w->parts[TS_VALUES]->dtype == x->dtype ? x->dtype : TS_FLOAT32;
    ts_temps t = {0};
    const ts_tensor *out = ts_temp(&t, ts_tensor_new(&w->card->device, working, &shape));
    if (!out || multiply(&t, out, x, w, &finish))
        return ts_temps_end(&t, NULL);
    return ts_temps_end(&t, ts_finish_apart(ts_cast(out, x->dtype), finish));
}
