// Weights in the block formats of GGUF files: ONNX's DequantizePacked, and two operators of our own
// that use a matrix without expanding it. Theirs is uint8 (rows, the bytes of a row's blocks).
#include "tensor/ops/gguf.h"

#include <string.h>

#include "graph/ops/coded.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"

static const ts_gguf_type *read_type(ts_invocation *c) {
    static const char PREFIX[] = "gguf:";
    const char *name = ts_attribute_string(c, "format", "");
    bool is_gguf = strncmp(name, PREFIX, strlen(PREFIX)) == 0;
    const ts_gguf_type *type = is_gguf ? ts_gguf_type_named(name + strlen(PREFIX)) : NULL;
    return type ? type : ts_fail_null("the format '%s' is not supported", name);
}

static ts_tensor *decode(ts_invocation *c, const ts_gguf_type *type, const ts_tensor *blocks,
                         const ts_shape *shape) {
    return ts_keep(c, ts_gguf_decode(type, ts_term_host(&c->temps, blocks, TS_UINT8), shape));
}

static ts_tensor *dequantize_blocks(ts_invocation *c) {
    const ts_gguf_type *type = read_type(c);
    if (!type)
        return NULL;
    ts_shape shape = ts_list_shape(c, ts_attribute_list(c, "shape"));
    return ts_cast(decode(c, type, c->in[0], &shape),
                   ts_attribute_dtype(c, "output_dtype", TS_FLOAT32));
}

// Sets *length to the elements in a row of the matrix.
static ts_status measure_row(const ts_gguf_type *type, const ts_tensor *matrix, int64_t *length) {
    if (matrix->dtype != TS_UINT8 || matrix->shape.rank != 2 || matrix->shape.dims[1] % type->bytes)
        return ts_fail("its matrix must be uint8 with blocks of %d bytes in each row, not %s",
                       type->bytes, ts_tensor_describe(matrix).text);
    *length = matrix->shape.dims[1] / type->bytes * type->elements;
    return TS_OK;
}

static ts_tensor *gather_rows(ts_invocation *c) {
    const ts_tensor *matrix = c->in[0], *ids = c->in[1];
    const ts_gguf_type *type = read_type(c);
    ts_shape shape = ids->shape;
    int64_t length;
    if (!type || measure_row(type, matrix, &length) || ts_shape_append(&shape, length))
        return NULL;
    return ts_tensor_retain(decode(c, type, ts_keep(c, ts_take(matrix, ids, 0)), &shape));
}

enum { MATRIX = 1, BIAS };

// As (k, n), beside the input.
static const ts_tensor *expanded_matrix(ts_invocation *c, ts_coded_matrix m) {
    ts_tensor *known = ts_prepared_tensor(c->fusion.prepared);
    if (known)
        return ts_keep(c, known);
    const ts_tensor *rows = decode(c, m.gguf, m.codes, TS_SHAPE(m.codes->shape.dims[0], m.k));
    rows = ts_term_beside(&c->temps, rows, c->in[0]);
    return ts_keep(c, ts_prepared_keep(c->fusion.prepared, ts_transpose(rows, NULL)));
}

static ts_tensor *multiply(ts_invocation *c) {
    ts_coded_matrix m = {
        .codes = c->in[MATRIX], .gguf = read_type(c), .may_round_input = ts_may_round_input(c)};
    if (!m.gguf || measure_row(m.gguf, m.codes, &m.k))
        return NULL;
    ts_finish finish = {ts_input(c, BIAS), ts_input(c, TS_LAYER_ADDEND), c->fusion.activation};
    const ts_tensor *x = finish.addend ? c->in[0] : ts_rows_wanted(c);
    ts_prepared **kept = c->fusion.kept;
    if (!kept || !(c->fusion.constants & 1u << MATRIX) || !m.gguf->split || m.codes->size == 0) {
        ts_tensor *y = ts_matmul(x, expanded_matrix(c, m));
        return ts_finish_apart(y, finish);
    }
    if (!*kept) {
        *kept = ts_packed_base(c->device->packer->pack_coded_matrix(m));
        ts_constant_page_out(m.codes);
        c->fusion.packed_inputs = 1u << MATRIX;
    }
    return *kept ? ts_packed_product(x, (ts_packed *)*kept, finish) : NULL;
}

const ts_operator ts_gguf_operators[] = {
    {"DequantizePacked", 29, 1, 1, dequantize_blocks, .traits = TS_ON_HOST},
    {"tshell.GatherPacked", 1, 2, 2, gather_rows, .traits = TS_ON_HOST},
    {"tshell.MatMulPacked", 1, 2, 3, multiply},
    {0}};
