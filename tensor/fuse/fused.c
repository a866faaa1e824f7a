#include "tensor/fuse/fused.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/heap.h"

const char *ts_op_expression(ts_op op, ts_dtype dtype) {
    static const char *const expressions[TS_OP_COUNT][TS_KIND_COMPLEX + 1] = {
#define OP(name, arity, rule, on_bool, on_integer, on_float, on_complex, help) \
    {#on_bool, #on_integer, #on_integer, #on_float, #on_complex},
#include "tensor/ops/ops.def"
#undef OP
    };
    return expressions[op][ts_dtype_kind(dtype)];
}

ts_chain_reading ts_chain_reading_of(const ts_chain *chain, int input) {
    const ts_tensor *x = chain->inputs[input], *layout = chain->layout;
    bool dense = ts_shape_equal(&x->shape, &layout->shape);
    for (int i = 0; dense && i < x->shape.rank; i++)
        dense = x->shape.dims[i] == 1 || x->strides[i] == layout->strides[i];
    if (ts_tensor_is_literal(x))
        return TS_READ_LITERAL;
    return dense ? TS_READ_DENSE : TS_READ_STRIDED;
}

static void write_inputs(FILE *out, const ts_chain *chain) {
    for (int i = 0, strided = 0; i < chain->input_count; i++) {
        const char *type = ts_dtype_name(chain->inputs[i]->dtype);
        ts_chain_reading reading = ts_chain_reading_of(chain, i);
        fprintf(out, "    const %s x%d = ", type, i);
        if (reading == TS_READ_LITERAL)
            fprintf(out, "number<%s>(p, %d);\n", type, i);
        else
            fprintf(out,
                    reading == TS_READ_DENSE ? "element<%s>(p, %d, i);\n"
                                             : "element<%s>(p, %d, place<%d>(p, i));\n",
                    type, i, strided);
        strided += reading == TS_READ_STRIDED;
    }
}

// Separate kernels round a product before the next one adds to it, and so does this.
static const char *expression_of(ts_map_parameters how) {
    if (how.op == TS_OP_CAST)
        return "a";
    if (ts_dtype_kind(how.loop_in) == TS_KIND_FLOAT &&
        (how.op == TS_OP_multiply || how.op == TS_OP_square))
        return how.op == TS_OP_square ? "rounded_product(a, a)" : "rounded_product(a, b)";
    return ts_op_expression(how.op, how.loop_in);
}

static void write_step(FILE *out, const ts_chain_step *step, int number) {
    fprintf(out, "    STEP(%s, y%d, %s, %s, %s", ts_dtype_name(step->dtype), number,
            ts_dtype_name(step->how.loop_in), ts_dtype_name(step->how.loop_out),
            expression_of(step->how));
    for (int k = 0; k < step->arity; k++)
        fprintf(out, ", %c%d", step->operands[k] < TS_CHAIN_INPUTS ? 'x' : 'y',
                step->operands[k] % TS_CHAIN_INPUTS);
    fprintf(out, "); // %s\n", step->how.op == TS_OP_CAST ? "cast" : ts_ops[step->how.op].name);
}

char *ts_chain_source(const ts_chain *chain) {
    _Static_assert(TS_CHAIN_STEPS <= TS_CHAIN_INPUTS, "a step's number is a remainder");
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return ts_heap_exhausted(BUFSIZ, 1);
    if (chain->reduce)
        fprintf(out, "// reduced by %s\n", ts_reductions[chain->reduce->reduction].name);
    fprintf(out, "inline %s chain(const ts_gpu_chain &p, int64 i) {\n",
            ts_dtype_name(chain->layout->dtype));
    write_inputs(out, chain);
    for (int i = 0; i < chain->step_count; i++)
        write_step(out, &chain->steps[i], i);
    fprintf(out, "    return y%d;\n}\n", chain->step_count - 1);
    if (fclose(out) == 0)
        return text;
    free(text);
    return ts_heap_exhausted(BUFSIZ, 1);
}
