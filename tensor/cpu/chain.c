#include "tensor/cpu/chain.h"

#include "tensor/cpu/kernels.h"

enum { BLOCK_BYTES = 2048, VALUES = TS_CHAIN_INPUTS + TS_CHAIN_STEPS };

typedef struct {
    _Alignas(64) char bytes[BLOCK_BYTES];
} buffer;

typedef struct {
    const ts_chain_plan *plan;
    const void *values[VALUES];
    buffer own[VALUES], spare[4];
} evaluation;

static void nest_of(ts_nest *nest, const ts_tensor *layout, const ts_tensor *x) {
    nest->rank = 0;
    for (int i = 0; i < layout->shape.rank; i++) {
        int own = i - (layout->shape.rank - x->shape.rank);
        int64_t stride =
            own >= 0 && x->shape.dims[own] != 1 ? x->strides[own] * ts_dtype_size(x->dtype) : 0;
        ts_nest_add(nest, (ts_walk_axis){layout->shape.dims[i], {layout->strides[i], stride}});
    }
    ts_nest_sort(nest);
    ts_nest_merge(nest, 2);
}

// A literal has one reader, and is cast for it once.
ts_status ts_chain_plan_init(ts_chain_plan *plan, const ts_chain *chain) {
    int widest = 1;
    plan->chain = chain;
    for (int i = 0, strided = 0; i < chain->input_count; i++) {
        plan->readings[i] = ts_chain_reading_of(chain, i);
        plan->dtypes[i] =
            plan->readings[i] == TS_READ_LITERAL ? TS_NO_DTYPE : chain->inputs[i]->dtype;
        widest = TS_MAX(widest,
                        plan->readings[i] == TS_READ_LITERAL ? 1 : ts_dtype_size(plan->dtypes[i]));
        if (plan->readings[i] == TS_READ_STRIDED)
            nest_of(&plan->nests[strided++], chain->layout, chain->inputs[i]);
    }
    for (const ts_chain_step *step = chain->steps; step < chain->steps + chain->step_count;
         step++) {
        plan->dtypes[TS_CHAIN_INPUTS + (step - chain->steps)] = step->dtype;
        widest =
            TS_MAX(widest, TS_MAX(ts_dtype_size(step->dtype), ts_dtype_size(step->how.loop_in)));
        for (const int *value = step->operands; value < step->operands + step->arity; value++)
            if (plan->dtypes[*value] == TS_NO_DTYPE)
                plan->dtypes[*value] = step->how.loop_in;
            else if (*value < TS_CHAIN_INPUTS && plan->dtypes[*value] != step->how.loop_in) {
                plan->dtypes[*value] = chain->inputs[*value]->dtype;
                widest = TS_MAX(widest, ts_dtype_size(plan->dtypes[*value]));
            }
    }
    plan->block = BLOCK_BYTES / widest;
    return (plan->loops = ts_cpu_loops()) ? TS_OK : TS_FAILED;
}

static void gather(const ts_loops *loops, const ts_nest *nest, const ts_tensor *x, int64_t first,
                   int64_t count, char *out) {
    const ts_walk_axis *across = &nest->axes[nest->rank - 1], *down = across - 1;
    while (count > 0) {
        int64_t offsets[TS_WALK_OPERANDS] = {0}, column = first % across->length;
        int64_t width = TS_MIN(count, across->length - column);
        int64_t rows =
            column ? 1
                   : TS_MIN(count / width, down->length - first / across->length % down->length);
        ts_nest_seek(nest, nest->rank, first, offsets);
        ts_plane to = ts_plane_dense(out, x->dtype, width);
        ts_plane_copy(
            loops, &to,
            &(ts_plane){x->data + offsets[1], down->strides[1], across->strides[1], x->dtype}, rows,
            width);
        first += rows * width;
        count -= rows * width;
        out += rows * to.row_stride;
    }
}

static void load_inputs(evaluation *e, int64_t first, int64_t count) {
    const ts_chain_plan *plan = e->plan;
    for (int i = 0, strided = 0; i < plan->chain->input_count; i++) {
        const ts_tensor *x = plan->chain->inputs[i];
        if (plan->readings[i] == TS_READ_STRIDED)
            gather(plan->loops, &plan->nests[strided++], x, first, count, e->own[i].bytes);
        e->values[i] = plan->readings[i] == TS_READ_DENSE
                           ? x->data + first * ts_dtype_size(x->dtype)
                           : e->own[i].bytes;
    }
}

static void run_step(evaluation *e, int number, int64_t count, void *out) {
    const ts_chain_step *step = &e->plan->chain->steps[number];
    const ts_loops *loops = e->plan->loops;
    const void *in[3] = {0};
    for (int k = 0; k < step->arity; k++) {
        ts_dtype held = e->plan->dtypes[step->operands[k]];
        in[k] = held == step->how.loop_in ? e->values[step->operands[k]] : e->spare[k].bytes;
        if (held != step->how.loop_in)
            ts_array_cast(loops, e->spare[k].bytes, step->how.loop_in, e->values[step->operands[k]],
                          held, count);
    }
    bool casts = step->how.op == TS_OP_CAST, rounds = step->dtype != step->how.loop_out;
    if (!casts)
        loops->map[step->how.loop_in][step->how.op](count, rounds ? e->spare[3].bytes : out, in);
    if (casts || rounds)
        ts_array_cast(loops, out, step->dtype, casts ? in[0] : e->spare[3].bytes,
                      step->how.loop_out, count);
    e->values[TS_CHAIN_INPUTS + number] = out;
}

static void repeat_literals(evaluation *e, int64_t count) {
    const ts_chain_plan *plan = e->plan;
    for (int i = 0; i < plan->chain->input_count; i++) {
        if (plan->readings[i] != TS_READ_LITERAL)
            continue;
        const ts_tensor *x = plan->chain->inputs[i];
        ts_plane to = ts_plane_dense(e->own[i].bytes, plan->dtypes[i], count);
        ts_array_cast(plan->loops, e->spare, to.dtype, x->data, x->dtype, 1);
        ts_plane_copy(plan->loops, &to, &(ts_plane){e->spare->bytes, 0, 0, to.dtype}, 1, count);
    }
}

void ts_chain_evaluate(const ts_chain_plan *plan, int64_t first, int64_t count, void *out,
                       ts_dtype dtype) {
    evaluation e; // too large to clear
    const ts_chain *chain = plan->chain;
    bool direct = dtype == chain->layout->dtype;
    e.plan = plan;
    repeat_literals(&e, TS_MIN(count, plan->block));
    for (int64_t done = 0; done < count; done += plan->block) {
        int64_t length = TS_MIN(plan->block, count - done);
        char *target = (char *)out + done * ts_dtype_size(dtype);
        int last = chain->step_count - 1;
        load_inputs(&e, first + done, length);
        for (int i = 0; i <= last; i++)
            run_step(&e, i, length,
                     i == last && direct ? target : e.own[TS_CHAIN_INPUTS + i].bytes);
        if (!direct)
            ts_array_cast(plan->loops, target, dtype, e.own[TS_CHAIN_INPUTS + last].bytes,
                          chain->layout->dtype, length);
    }
}

static ts_status evaluate_range(void *context, int64_t begin, int64_t end) {
    const ts_chain_plan *plan = context;
    const ts_tensor *out = plan->chain->layout;
    ts_chain_evaluate(plan, begin, end - begin, out->data + begin * ts_dtype_size(out->dtype),
                      out->dtype);
    return TS_OK;
}

ts_status ts_cpu_fused(const ts_call *call) {
    const ts_chain *chain = call->parameters;
    ts_chain_plan plan;
    TS_TRY(ts_chain_plan_init(&plan, chain));
    return chain->reduce ? ts_cpu_reduce_chain(&plan, call->out[0])
                         : ts_parallel_for(chain->layout->size, ts_grain(1), evaluate_range, &plan);
}
