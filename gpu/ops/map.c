// Elementwise operations and copies.
#include <string.h>

#include "gpu/ops/ops.h"
#include "tensor/cpu/plane.h"

enum { VECTOR_BYTES = 16, LEAST_TRANSPOSED = 16 };

typedef struct {
    int count;                                  // of operands, the output first
    const ts_tensor *operands[TS_GPU_OPERANDS]; // NULL for a literal
    ts_dtype dtypes[TS_GPU_OPERANDS];
    ts_gpu_map arguments;
    const char *name, *activation; // of a kernel that is no row of the op table
} mapping;

// A literal is cast here, and travels among the arguments.
static ts_status mapping_init(mapping *m, const ts_call *call, int count, ts_dtype for_literals) {
    m->count = count;
    for (int k = 0; k < TS_GPU_OPERANDS; k++) {
        const ts_tensor *x = NULL;
        if (k == 0)
            x = call->out[0];
        else if (k < count)
            x = call->in[k - 1];
        bool literal = x && ts_tensor_device(x) == &ts_cpu;
        if (literal && !ts_cpu_loops())
            return TS_FAILED;
        if (literal)
            ts_array_cast(ts_cpu_loops(), m->arguments.numbers[k], for_literals, x->data, x->dtype,
                          1);
        m->operands[k] = literal ? NULL : x;
        m->dtypes[k] = m->operands[k] ? x->dtype : for_literals;
        m->arguments.data[k] = ts_gpu_data(m->operands[k]);
    }
    m->arguments.size = call->out[0]->size;
    ts_gpu_nest_init(&m->arguments.nest, m->operands, count, ~0U, true);
    return TS_OK;
}

// As many elements as give the widest operand accesses of 16 bytes, if each runs along the
// innermost axis or stays put.
static int choose_vector(const mapping *m) {
    const ts_gpu_nest *nest = &m->arguments.nest;
    int vector = VECTOR_BYTES;
    for (int k = 0; k < m->count; k++)
        if (m->operands[k])
            vector = TS_MIN(vector, VECTOR_BYTES / ts_dtype_size(m->dtypes[k]));
    bool fits =
        nest->axes[0].strides[0] == 1 && (nest->rank == 1 || nest->axes[0].length % vector == 0);
    for (int k = 0; fits && k < m->count; k++)
        fits = nest->axes[0].strides[k] == 0 ||
               (nest->axes[0].strides[k] == 1 &&
                ts_gpu_nest_aligned(nest, 1, k, m->operands[k], vector));
    return fits ? vector : 1;
}

// Without an expression, it copies. `types` are those of the operands, the loop and its result.
static ts_status launch(mapping *m, const char *const *types, const char *expression) {
    int vector = choose_vector(m);
    ts_gpu_nest_vectorize(&m->arguments.nest, vector);
    ts_gpu_kernel kernel = {"map.cu",
                            {{"OUT", types[0]},
                             {"IN0", types[1]},
                             {"IN1", types[2]},
                             {"IN2", types[3]},
                             {"LOOP", types[4]},
                             {"RESULT", types[5]},
                             {"EXPRESSION", expression},
                             {"ARITY", ts_gpu_number(m->count - 1)},
                             {"VECTOR", ts_gpu_number(vector)},
                             {"ACTIVATION", m->activation}},
                            .entry = m->name};
    return TS_LAUNCH(ts_card_of(m->operands[0]), kernel, ts_gpu_threads(m->arguments.nest.size),
                     m->arguments);
}

ts_status ts_gpu_run_map(const ts_call *call) {
    const ts_map_parameters *p = call->parameters;
    mapping m = {0};
    TS_TRY(mapping_init(&m, call, 1 + ts_ops[p->op].arity, p->loop_in));
    const char *types[] = {ts_gpu_type(m.dtypes[0]), ts_gpu_type(m.dtypes[1]),
                           ts_gpu_type(m.dtypes[2]), ts_gpu_type(m.dtypes[3]),
                           ts_gpu_type(p->loop_in),  ts_gpu_type(p->loop_out)};
    return launch(&m, types, ts_op_expression(p->op, p->loop_in));
}

ts_status ts_gpu_run_formula(const ts_tensor *out, const ts_gpu_formula *formula) {
    ts_call call = {TS_KERNEL_MAP, {out}, {formula->in[0], formula->in[1], formula->in[2]}};
    ts_dtype loop = out->dtype == TS_FLOAT64 ? TS_FLOAT64 : TS_FLOAT32;
    int count = 1;
    while (call.in[count - 1])
        count++;
    mapping m = {.name = formula->name, .activation = formula->activation};
    TS_TRY(mapping_init(&m, &call, count, loop));
    memcpy(m.arguments.constants, formula->constants, sizeof formula->constants);
    m.arguments.table = formula->table;
    const char *types[] = {ts_gpu_type(m.dtypes[0]), ts_gpu_type(m.dtypes[1]),
                           ts_gpu_type(m.dtypes[2]), ts_gpu_type(m.dtypes[3]),
                           ts_gpu_type(loop),        ts_gpu_type(loop)};
    return out->size ? launch(&m, types, formula->expression) : TS_OK;
}

const char *ts_gpu_activation(ts_activation activation, float *numbers) {
    numbers[0] = activation.operands[0];
    numbers[1] = activation.operands[1];
    numbers[2] = activation.step;
    return activation.given ? ts_op_expression(activation.op, TS_FLOAT32) : NULL;
}

ts_status ts_gpu_finish_in_place(const ts_tensor *sums, ts_finish finish) {
    static const char *const expressions[] = {"activate(a, p.constants)",
                                              "activate(a + b, p.constants)",
                                              "activate(a + b + c, p.constants)"};
    ts_gpu_formula formula = {"finish", .in = {sums}};
    int terms = 0;
    if (finish.bias)
        formula.in[++terms] = finish.bias;
    if (finish.addend)
        formula.in[++terms] = finish.addend;
    formula.expression = expressions[terms];
    formula.activation = ts_gpu_activation(finish.activation, formula.constants);
    return terms > 0 || formula.activation ? ts_gpu_run_formula(sums, &formula) : TS_OK;
}

// The axis along which the input runs, if that is another than the output's and both are long.
static int transposed_axis(const ts_gpu_nest *nest) {
    for (int i = 1; i < nest->rank && nest->axes[0].strides[0] == 1 && nest->axes[0].strides[1] > 1;
         i++)
        if (nest->axes[i].strides[1] == 1 &&
            TS_MIN(nest->axes[0].length, nest->axes[i].length) >= LEAST_TRANSPOSED)
            return i;
    return 0;
}

static ts_status transpose(const mapping *m, int axis) {
    const ts_gpu_axis *across = &m->arguments.nest.axes[0], *down = &m->arguments.nest.axes[axis];
    ts_gpu_transpose p = {m->arguments.data[0], m->arguments.data[1], down->length,
                          across->length,       down->strides[0],     across->strides[1],
                          m->arguments.nest};
    p.nest.axes[0].length = p.nest.axes[axis].length = 1;
    ts_gpu_nest_finish(&p.nest);
    ts_gpu_kernel kernel = {"transpose.cu", {{"WORD", ts_gpu_word(ts_dtype_size(m->dtypes[0]))}}};
    ts_gpu_grid grid = {
        p.nest.size * ts_divide_up(p.rows, TS_GPU_TILE) * ts_divide_up(p.columns, TS_GPU_TILE), 1};
    return TS_LAUNCH(ts_card_of(m->operands[0]), kernel, grid, p);
}

ts_status ts_gpu_run_copy(const ts_call *call) {
    const ts_tensor *out = call->out[0];
    mapping m = {0};
    TS_TRY(mapping_init(&m, call, 2, out->dtype));
    const ts_gpu_nest *nest = &m.arguments.nest;
    bool casts = m.dtypes[1] != out->dtype;
    if (!casts && nest->rank == 1 && nest->axes[0].strides[0] == 1 && nest->axes[0].strides[1] == 1)
        return ts_card_copy(ts_card_of(out), out->data, call->in[0]->data, ts_tensor_bytes(out));
    if (!casts && transposed_axis(nest))
        return transpose(&m, transposed_axis(nest));
    m.name = casts ? "cast" : "copy";
    const char *word = ts_gpu_word(ts_dtype_size(out->dtype)),
               *from = casts ? ts_gpu_type(m.dtypes[1]) : word;
    return launch(
        &m, (const char *[]){casts ? ts_gpu_type(out->dtype) : word, from, from, from, from, NULL},
        NULL);
}
