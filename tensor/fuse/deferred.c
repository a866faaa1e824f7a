#include "tensor/fuse/deferred.h"

#include <sys/queue.h>

#include "base/heap.h"
#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"

// Running results that nobody wants costs more than looking for them, from this many bytes on.
enum { WORTH_COLLECTING = 1 << 20 };

typedef struct ts_deferred {
    ts_promise base;
    LIST_ENTRY(ts_deferred) of_all;
    ts_tensor *result; // which owns this
    ts_map_parameters how;
    int arity; // 0 once it has been abandoned
    ts_tensor *operands[3];
} record;

static _Thread_local void (*watching)(const ts_chain *chain);

static record *record_of(const ts_tensor *x) {
    return (record *)x->deferred;
}

void ts_deferred_watch(void (*watcher)(const ts_chain *chain)) {
    watching = watcher;
}

typedef struct {
    ts_chain chain;
    const ts_tensor *results[TS_CHAIN_STEPS];
    int tensors;
} builder;

// The number of the value, which is added if it is new; -1 if there is no room.
static int number_of(builder *b, const ts_tensor *x);

static int number_of_input(builder *b, const ts_tensor *x) {
    ts_chain *chain = &b->chain;
    for (int i = 0; i < chain->input_count; i++)
        if (chain->inputs[i] == x)
            return i;
    b->tensors += !ts_tensor_is_literal(x);
    if (chain->input_count == TS_CHAIN_INPUTS || b->tensors > TS_CHAIN_TENSORS)
        return -1;
    chain->inputs[chain->input_count] = x;
    return chain->input_count++;
}

static int number_of_step(builder *b, const ts_tensor *x) {
    ts_chain *chain = &b->chain;
    const record *r = record_of(x);
    for (int i = 0; i < chain->step_count; i++)
        if (b->results[i] == x)
            return TS_CHAIN_INPUTS + i;
    ts_chain_step step = {.dtype = x->dtype, .how = r->how, .arity = r->arity};
    for (int k = 0; k < step.arity; k++) {
        step.operands[k] = number_of(b, r->operands[k]);
        if (step.operands[k] < 0)
            return -1;
    }
    if (chain->step_count == TS_CHAIN_STEPS || step.arity == 0)
        return -1;
    chain->steps[chain->step_count] = step;
    b->results[chain->step_count] = x;
    return TS_CHAIN_INPUTS + chain->step_count++;
}

static int number_of(builder *b, const ts_tensor *x) {
    return x->deferred ? number_of_step(b, x) : number_of_input(b, x);
}

static bool build(builder *b, const ts_tensor *x) {
    b->chain.input_count = b->chain.step_count = b->tensors = 0;
    b->chain.layout = x;
    b->chain.reduce = NULL;
    return number_of(b, x) >= 0;
}

// A chain that was built once may no longer fit, since an inner result that has been run is one
// more input.
static ts_status make_fit(builder *b, const ts_tensor *x) {
    if (record_of(x)->arity == 0)
        return ts_fail("the tensor was lost, when its GPU function could not finish it");
    for (int k = 0; !build(b, x) && k < record_of(x)->arity; k++)
        TS_TRY(ts_deferred_run(record_of(x)->operands[k]));
    return TS_OK;
}

static ts_status launch(builder *b, const ts_tensor *out) {
    if (watching)
        watching(&b->chain);
    // A tracer heard of each step when it was recorded.
    bool was_tracing = ts_trace_pause();
    ts_status status =
        ts_call_run(&(ts_call){TS_KERNEL_FUSED, .out = {out}, .parameters = &b->chain});
    ts_trace_resume(was_tracing);
    return status;
}

static void drop_operands(record *r) {
    if (r->arity)
        LIST_REMOVE(r, of_all);
    while (r->arity > 0) {
        r->operands[--r->arity]->storage->watchers--;
        ts_tensor_release(r->operands[r->arity]);
    }
}

static void forget(ts_tensor *x) {
    drop_operands(record_of(x));
    free(x->deferred);
    x->deferred = NULL;
}

ts_status ts_deferred_run(const ts_tensor *x) {
    builder b;
    if (!x->deferred)
        return TS_OK;
    ts_tensor *result = record_of(x)->result;
    TS_TRY(make_fit(&b, x));
    TS_TRY(result->data ? TS_OK : ts_storage_fill(result->storage));
    result->data = result->storage->base;
    TS_TRY(launch(&b, x));
    forget(result);
    return TS_OK;
}

ts_status ts_deferred_reduce(const ts_tensor *x, const ts_reduce_parameters *p,
                             const ts_tensor *out) {
    builder b;
    TS_TRY(make_fit(&b, x));
    b.chain.reduce = p;
    return launch(&b, out);
}

// Newest first: a result that has been run lets go of the inner ones, which then need not be.
ts_status ts_deferred_run_all(void) {
    size_t bytes = 0;
    for (const record *r = LIST_FIRST(&ts_context.deferred); r; r = LIST_NEXT(r, of_all))
        bytes += ts_tensor_bytes(r->result);
    if (bytes >= WORTH_COLLECTING)
        ts_storage_collect();
    while (!LIST_EMPTY(&ts_context.deferred)) {
        ts_tensor *x = ts_tensor_retain(LIST_FIRST(&ts_context.deferred)->result);
        ts_status status = ts_deferred_run(x);
        ts_tensor_release(x);
        TS_TRY(status);
    }
    return TS_OK;
}

void ts_deferred_abandon(const ts_device *card) {
    for (record *r = LIST_FIRST(&ts_context.deferred); r;) {
        bool leaves = ts_tensor_device(r->result) == card;
        if (leaves)
            drop_operands(r);
        r = leaves ? LIST_FIRST(&ts_context.deferred) : LIST_NEXT(r, of_all);
    }
}

// An operand that is broadcast would be computed again for each of its uses.
ts_tensor *ts_deferred_record(ts_tensor *unfilled, ts_map_parameters how,
                              const ts_tensor *const *in, int arity) {
    for (int k = 0; unfilled && k < arity; k++)
        unfilled = ts_tensor_checked(unfilled,
                                     in[k]->size < unfilled->size ? ts_deferred_run(in[k]) : TS_OK);
    record *r = unfilled ? ts_heap_zeros(1, sizeof *r) : NULL;
    if (!r)
        return ts_tensor_checked(unfilled, TS_FAILED);
    *r = (record){.base = {forget}, .result = unfilled, how, arity};
    for (int k = 0; k < arity; k++)
        (r->operands[k] = ts_tensor_retain(in[k]))->storage->watchers++;
    LIST_INSERT_HEAD(&ts_context.deferred, r, of_all);
    unfilled->deferred = &r->base;
    builder b;
    return ts_tensor_checked(unfilled, make_fit(&b, unfilled));
}

static ts_tensor *cast_later(const ts_tensor *x, ts_dtype dtype) {
    if (!x->deferred || x->dtype == dtype || !ts_dtype_is_number(dtype))
        return x->dtype != dtype && ts_deferred_run(x) ? NULL : ts_cast(x, dtype);
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    ts_dtype loop = ts_dtype_computed(x->dtype);
    return ts_deferred_record(ts_tensor_new_unfilled(ts_tensor_device(x), dtype, &x->shape, order),
                              (ts_map_parameters){TS_OP_CAST, loop, loop}, &x, 1);
}

ts_tensor *ts_cast_deferred(const ts_tensor *x, ts_dtype dtype) {
    return TS_OPERATION(cast_later(x, dtype), "cast", TS_INPUTS(x));
}
