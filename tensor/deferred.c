#include "tensor/deferred.h"

#include <sys/queue.h>

#include "tensor/copy.h"
#include "tensor/heap.h"
#include "tensor/layout.h"

// Running results that nobody wants costs more than looking for them, from this many bytes on.
enum { WORTH_COLLECTING = 1 << 20 };

typedef struct ts_deferred {
    LIST_ENTRY(ts_deferred) of_all;
    ts_tensor *result; // which owns this
    ts_map_parameters how;
    int arity; // 0 once it has been abandoned
    ts_tensor *operands[3];
} record;

static _Thread_local LIST_HEAD(, ts_deferred) records; // the newest first
static _Thread_local void (*watching)(const ts_chain *chain);

void ts_deferred_watch(void (*watcher)(const ts_chain *chain)) {
    watching = watcher;
}

typedef struct {
    ts_chain chain;
    const ts_tensor *results[TS_CHAIN_STEPS];
    int tensors;
} builder;

// The number of the value, which is added if it is new; -1 if there is no room.
static int number_of(builder *b, const ts_tensor *x) {
    ts_chain *chain = &b->chain;
    const ts_tensor **known = x->deferred ? b->results : chain->inputs;
    int *count = x->deferred ? &chain->step_count : &chain->input_count,
        first = x->deferred ? TS_CHAIN_INPUTS : 0;
    for (int i = 0; i < *count; i++)
        if (known[i] == x)
            return first + i;
    ts_chain_step step = {.dtype = x->dtype};
    if (x->deferred)
        step.how = x->deferred->how, step.arity = x->deferred->arity;
    for (int k = 0; k < step.arity; k++)
        if ((step.operands[k] = number_of(b, x->deferred->operands[k])) < 0)
            return -1;
    b->tensors += !x->deferred && !ts_tensor_is_literal(x);
    if (*count == (x->deferred ? TS_CHAIN_STEPS : TS_CHAIN_INPUTS) ||
        b->tensors > TS_CHAIN_TENSORS || (x->deferred && !step.arity))
        return -1;
    if (x->deferred)
        chain->steps[*count] = step;
    known[*count] = x;
    return first + (*count)++;
}

static bool build(builder *b, const ts_tensor *x) {
    b->chain.input_count = b->chain.step_count = b->tensors = 0;
    b->chain.outline = x, b->chain.reduce = NULL;
    return number_of(b, x) >= 0;
}

// A chain that was built once may no longer fit, since an inner result that has been run is one
// more input.
static ts_status make_fit(builder *b, const ts_tensor *x) {
    if (x->deferred->arity == 0)
        return ts_fail("the tensor was lost, when its GPU function could not finish it");
    for (int k = 0; !build(b, x) && k < x->deferred->arity; k++)
        TS_TRY(ts_deferred_run(x->deferred->operands[k]));
    return TS_OK;
}

static ts_status launch(builder *b, const ts_tensor *out) {
    if (watching)
        watching(&b->chain);
    return ts_call_run(&(ts_call){TS_KERNEL_FUSED, .out = {out}, .parameters = &b->chain});
}

static void drop_operands(record *r) {
    if (r->arity)
        LIST_REMOVE(r, of_all);
    while (r->arity > 0) {
        r->operands[--r->arity]->storage->watchers--;
        ts_tensor_release(r->operands[r->arity]);
    }
}

void ts_deferred_forget(ts_tensor *x) {
    drop_operands(x->deferred);
    free(x->deferred);
    x->deferred = NULL;
}

ts_status ts_deferred_run(const ts_tensor *x) {
    builder b;
    if (!x->deferred)
        return TS_OK;
    ts_tensor *result = x->deferred->result;
    TS_TRY(make_fit(&b, x));
    TS_TRY(result->data ? TS_OK : ts_storage_fill(result->storage));
    result->data = result->storage->base;
    TS_TRY(launch(&b, x));
    ts_deferred_forget(result);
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
    for (const record *r = LIST_FIRST(&records); r; r = LIST_NEXT(r, of_all))
        bytes += ts_tensor_bytes(r->result);
    if (bytes >= WORTH_COLLECTING)
        ts_storage_collect();
    while (!LIST_EMPTY(&records)) {
        ts_tensor *x = ts_tensor_retain(LIST_FIRST(&records)->result);
        ts_status status = ts_deferred_run(x);
        ts_tensor_release(x);
        TS_TRY(status);
    }
    return TS_OK;
}

void ts_deferred_abandon(const ts_device *card) {
    for (record *r = LIST_FIRST(&records); r;) {
        bool leaves = ts_tensor_device(r->result) == card;
        if (leaves)
            drop_operands(r);
        r = leaves ? LIST_FIRST(&records) : LIST_NEXT(r, of_all);
    }
}

// An operand that is broadcast would be computed again for each of its uses.
ts_tensor *ts_deferred_record(ts_tensor *outline, ts_map_parameters how, const ts_tensor *const *in,
                              int arity) {
    for (int k = 0; outline && k < arity; k++)
        outline = ts_tensor_checked(outline,
                                    in[k]->size < outline->size ? ts_deferred_run(in[k]) : TS_OK);
    record *r = outline ? ts_heap_zeros(1, sizeof *r) : NULL;
    if (!r)
        return ts_tensor_checked(outline, TS_FAILED);
    *r = (record){.result = outline, how, arity};
    for (int k = 0; k < arity; k++)
        (r->operands[k] = ts_tensor_retain(in[k]))->storage->watchers++;
    LIST_INSERT_HEAD(&records, r, of_all);
    outline->deferred = r;
    builder b;
    return ts_tensor_checked(outline, make_fit(&b, outline));
}

ts_tensor *ts_cast_deferred(const ts_tensor *x, ts_dtype dtype) {
    if (!x->deferred || x->dtype == dtype || !ts_dtype_is_number(dtype))
        return x->dtype != dtype && ts_deferred_run(x) ? NULL : ts_cast(x, dtype);
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    ts_dtype loop = ts_dtype_computed(x->dtype);
    return ts_deferred_record(ts_tensor_new_unfilled(ts_tensor_device(x), dtype, &x->shape, order),
                              (ts_map_parameters){TS_OP_CAST, loop, loop}, &x, 1);
}
