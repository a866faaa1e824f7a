// If, Loop, Scan, and calls of functions.
#include "base/heap.h"
#include "base/interrupt.h"
#include "graph/ops/terms.h"
#include "graph/run/body.h"
#include "tensor/ops/join.h"

static ts_status run_branch(ts_invocation *c, const ts_body *body) {
    if (body->output_count != c->output_count)
        return ts_fail("its branch has %d outputs, and it has %d", body->output_count,
                       c->output_count);
    TS_TRY(c->failed ? TS_FAILED : ts_body_run(body));
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = ts_tensor_retain(body->out[i]);
    return TS_OK;
}

static ts_tensor *branch(ts_invocation *c) {
    bool condition = ts_input_float(c, 0, 0) != 0;
    ts_attribute(c, condition ? "else_branch" : "then_branch", TS_ATTRIBUTE_GRAPH);
    return ts_with_body(c, condition ? "then_branch" : "else_branch", run_branch);
}

// The body has only the inputs and outputs that the node names.
static ts_status run_function(ts_invocation *c, const ts_body *body) {
    for (int i = 0, given = 0; i < c->node->proto->input_count; i++)
        if (c->in[i])
            body->in[given++] = ts_tensor_retain(c->in[i]);
    TS_TRY(ts_body_run(body));
    for (int i = 0, made = 0; i < c->output_count; i++)
        if (ts_wants(c, i))
            c->out[i] = ts_tensor_retain(body->out[made++]);
    return c->out[0] ? TS_OK : ts_tensor_replace(&c->out[0], ts_collection_new(TS_NOTHING, 0));
}

static ts_tensor *call(ts_invocation *c) {
    c->attributes_read = UINT64_MAX; // they are already in the body
    return ts_with_body(c, NULL, run_function);
}

// What one output of a body gave in each round.
typedef struct {
    ts_tensor **rounds;
    int count;
} record;

// A body that is run again and again. Its first `carried` outputs after `skipped` come back as
// inputs, and the rest are recorded.
typedef struct {
    ts_invocation *c;
    ts_body body;
    int carried, skipped, recorded;
    record *records;
} repetition;

static ts_status repetition_init(repetition *r, int skipped_inputs, int first_given) {
    r->recorded = r->c->output_count - r->carried;
    if (r->carried < 0 || r->recorded < 0 ||
        r->body.output_count != r->skipped + r->c->output_count ||
        r->body.input_count < skipped_inputs + r->carried)
        return ts_fail("its inputs and outputs do not match those of its body");
    for (int i = 0; i < r->carried; i++)
        r->body.in[skipped_inputs + i] = ts_tensor_retain(r->c->in[first_given + i]);
    return (r->records = ts_heap_zeros((size_t)r->recorded, sizeof *r->records)) ? TS_OK
                                                                                 : TS_FAILED;
}

static ts_status run_round(const repetition *r, int skipped_inputs) {
    TS_TRY(ts_interrupt_check());
    TS_TRY(ts_body_run(&r->body));
    ts_tensor *const *out = r->body.out + r->skipped;
    for (int i = 0; i < r->carried; i++)
        ts_tensor_replace(&r->body.in[skipped_inputs + i], ts_tensor_retain(out[i]));
    for (record *kept = r->records; kept < r->records + r->recorded; kept++) {
        if (ts_collection_in(out[r->carried + (kept - r->records)]))
            return ts_fail("only tensors can be stacked from round to round");
        ts_tensor **slot = ts_heap_append(&kept->rounds, &kept->count, sizeof(ts_tensor *));
        if (!slot || !(*slot = ts_expand_dims(out[r->carried + (kept - r->records)], TS_SHAPE(0))))
            return TS_FAILED;
        TS_TRY(ts_tensor_replace(slot, ts_to_device(*slot, r->c->device)));
    }
    return TS_OK;
}

// With no rounds, only the body's declaration tells the shape of one.
static ts_tensor *stack_rounds(const repetition *r, int index) {
    const record *kept = &r->records[index];
    if (kept->count > 0)
        return ts_concat((const ts_tensor *const *)kept->rounds, kept->count, 0);
    const ts_onnx_port *port = &r->body.model->graph->outputs[r->skipped + r->carried + index];
    ts_shape shape = *TS_SHAPE(0);
    for (int i = 0; i < port->shape.rank; i++)
        if (ts_shape_append(&shape, TS_MAX(port->shape.dims[i], 0)))
            return NULL;
    return port->dtype == TS_NO_DTYPE
               ? ts_fail_null("it ran no rounds, and '%s' has no declared dtype", port->name)
               : ts_tensor_new(&ts_cpu, port->dtype, &shape);
}

static ts_status deliver(const repetition *r, int skipped_inputs) {
    for (int i = 0; i < r->carried; i++)
        if (!(r->c->out[i] = ts_tensor_retain(r->body.in[skipped_inputs + i])))
            return ts_fail("the value that output %d carries is missing", i);
    for (int i = 0; i < r->recorded; i++)
        TS_TRY(ts_tensor_replace(&r->c->out[r->carried + i], stack_rounds(r, i)));
    return TS_OK;
}

static ts_tensor *repeat(ts_invocation *c, ts_status (*run)(repetition *r)) {
    repetition r = {c};
    if (ts_body_init(&r.body, c, "body") || run(&r))
        ts_tensor_replace(&c->out[0], NULL);
    for (int i = 0; r.records && i < r.recorded; i++) {
        while (r.records[i].count > 0)
            ts_tensor_release(r.records[i].rounds[--r.records[i].count]);
        free(r.records[i].rounds);
    }
    free(r.records);
    ts_body_clear(&r.body);
    return c->out[0];
}

static ts_status read_condition(const ts_tensor *x, bool *condition) {
    return x->size == 1
               ? ts_read(x, TS_BOOL, condition)
               : ts_fail("a condition must be one element, not %s", ts_tensor_describe(x).text);
}

// Some exporters declare the round and the condition as lists of one, and their bodies rely on it.
static ts_status set_counter(const ts_body *body, int index, ts_dtype dtype, const void *value) {
    bool listed = body->model->graph->inputs[index].shape.rank == 1;
    return ts_tensor_replace(&body->in[index],
                             ts_tensor_from(dtype, listed ? TS_SHAPE(1) : TS_SCALAR_SHAPE, value));
}

// The body takes the round and the condition before what is carried, and gives the condition.
static ts_status run_loop(repetition *r) {
    enum { ROUND, CONDITION, CARRIED };
    ts_invocation *c = r->c;
    r->carried = c->node->proto->input_count - CARRIED;
    r->skipped = 1;
    TS_TRY(repetition_init(r, CARRIED, CARRIED));
    int64_t rounds = ts_input_int(c, ROUND, INT64_MAX);
    bool goes_on = ts_input_int(c, CONDITION, 1);
    TS_TRY(set_counter(&r->body, CONDITION, TS_BOOL, &goes_on));
    for (int64_t round = 0; goes_on && round < rounds && !c->failed; round++) {
        TS_TRY(set_counter(&r->body, ROUND, TS_INT64, &round));
        TS_TRY(run_round(r, CARRIED));
        TS_TRY(c->in[CONDITION] || !c->in[ROUND] ? read_condition(r->body.out[0], &goes_on)
                                                 : TS_OK);
        ts_tensor_replace(&r->body.in[CONDITION], ts_tensor_retain(r->body.out[0]));
    }
    return deliver(r, CARRIED);
}

static int64_t entry(const ts_onnx_attribute *list, int index) {
    return list && index < list->count ? list->integers[index] : 0;
}

static ts_status set_scanned(const repetition *r, int64_t round, int64_t *rounds) {
    const ts_onnx_attribute *axes = ts_attribute(r->c, "scan_input_axes", TS_ATTRIBUTE_INTS),
                            *backward = ts_attribute(
                                r->c, r->c->opset < 9 ? "directions" : "scan_input_directions",
                                TS_ATTRIBUTE_INTS);
    for (int i = r->carried, axis; i < r->body.input_count; i++) {
        const ts_tensor *x = r->c->in[i + (r->c->opset < 9)];
        TS_TRY(ts_shape_axis(&x->shape, entry(axes, i - r->carried), &axis));
        if (i > r->carried && x->shape.dims[axis] != *rounds)
            return ts_fail("the scanned inputs differ in length");
        *rounds = x->shape.dims[axis];
        ts_temps t = {0};
        int64_t at = entry(backward, i - r->carried) ? *rounds - 1 - round : round;
        if (round < *rounds)
            TS_TRY(ts_temps_end_status(
                &t,
                ts_tensor_replace(&r->body.in[i], ts_tensor_retain(ts_term_at(&t, x, axis, at)))));
    }
    return TS_OK;
}

static ts_status run_scan(repetition *r) {
    ts_invocation *c = r->c;
    int64_t scanned = ts_attribute_needed_int(c, "num_scan_inputs"), rounds = 0;
    if (scanned < 1 || scanned > r->body.input_count ||
        r->body.input_count != c->node->proto->input_count - (c->opset < 9))
        return ts_fail("its inputs do not match those of its body");
    r->carried = r->body.input_count - (int)scanned;
    TS_TRY(repetition_init(r, 0, c->opset < 9));
    for (int64_t round = 0; round == 0 || round < rounds; round++) {
        TS_TRY(set_scanned(r, round, &rounds));
        TS_TRY(rounds ? run_round(r, 0) : TS_OK);
    }
    TS_TRY(deliver(r, 0));
    const ts_onnx_attribute *axes = ts_attribute(c, "scan_output_axes", TS_ATTRIBUTE_INTS),
                            *backward =
                                ts_attribute(c, "scan_output_directions", TS_ATTRIBUTE_INTS);
    for (int i = 0; i < r->recorded; i++) {
        ts_tensor **out = &c->out[r->carried + i];
        ts_tensor_replace(out, ts_slice_axis(*out, 0,
                                             (ts_slice){TS_SLICE_OPEN, TS_SLICE_OPEN,
                                                        entry(backward, i) ? -1 : 1}));
        TS_TRY(ts_tensor_replace(out, ts_move_axis(*out, 0, entry(axes, i))));
    }
    return TS_OK;
}

static ts_tensor *loop(ts_invocation *c) {
    return repeat(c, run_loop);
}

// In opset 8 the first input holds a length for each of a batch, and the rest have a batch axis.
// This scans one of them, and puts its results into `results`.
static ts_status scan_one(ts_invocation *c, int64_t at, int64_t length, int carried,
                          ts_collection *results) {
    ts_invocation one = *c;
    one.temps.count = 0;
    ts_tensor **in = results->items + c->output_count;
    for (int i = 1; i < c->input_count; i++) {
        bool own = i < c->node->proto->input_count;
        ts_tensor *x = own ? ts_narrow(c->in[i], 0, at, 1) : ts_tensor_retain(c->in[i]);
        if (own)
            ts_tensor_replace(&x, ts_squeeze(x, TS_SHAPE(0)));
        if (own && i > carried)
            ts_tensor_replace(&x, ts_narrow(x, 0, 0, length));
        TS_TRY(ts_tensor_replace(&in[i], x));
    }
    one.in = (const ts_tensor *const *)in;
    ts_status status = repeat(&one, run_scan) && !one.failed ? TS_OK : TS_FAILED;
    c->attributes_read = one.attributes_read;
    if (one.failed)
        ts_refuse(c, "%s", one.refusal);
    for (int i = 0; i < c->output_count; i++) {
        ts_tensor *part = ts_temp(&one.temps, ts_expand_dims(c->out[i], TS_SHAPE(0)));
        int64_t before[TS_MAX_RANK] = {0},
                after[TS_MAX_RANK] = {0,
                                      i < carried ? 0 : c->in[carried + 1]->shape.dims[1] - length};
        part = ts_temp(&one.temps, ts_pad(part, before, after, TS_PAD_CONSTANT, NULL));
        if (status == TS_OK)
            status = ts_tensor_replace(
                &results->items[i],
                at ? ts_concat((const ts_tensor *[]){results->items[i], part}, 2, 0)
                   : ts_tensor_retain(part));
        ts_tensor_replace(&c->out[i], ts_temps_end(&one.temps, NULL));
    }
    return status;
}

static ts_tensor *scan_batch(ts_invocation *c) {
    int64_t scanned = ts_attribute_needed_int(c, "num_scan_inputs");
    if (scanned < 1 || scanned >= c->node->proto->input_count)
        return ts_fail_null("it has fewer inputs than it scans");
    int carried = c->node->proto->input_count - 1 - (int)scanned;
    const ts_tensor *first = c->in[carried + 1],
                    *lengths = ts_term_host(&c->temps, c->in[0], TS_INT64);
    if (first->shape.rank < 2 || first->shape.dims[0] < 1 ||
        (c->in[0] && (!lengths || lengths->size != first->shape.dims[0])))
        return ts_fail_null("it needs a batch of sequences, and a length for each or for none");
    ts_collection *results = ts_collection_in(
        ts_keep(c, ts_collection_new(TS_SEQUENCE, (int64_t)c->output_count + c->input_count)));
    for (int64_t at = 0; at < first->shape.dims[0]; at++)
        if (!results ||
            scan_one(c, at, lengths ? TS_ELEMENTS(int64_t, lengths)[at] : first->shape.dims[1],
                     carried, results))
            return NULL;
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = ts_tensor_retain(results->items[i]);
    return c->out[0];
}

static ts_tensor *scan(ts_invocation *c) {
    for (int i = c->opset < 9; i < c->node->proto->input_count; i++)
        if (!c->in[i] || ts_collection_in(c->in[i]))
            return ts_fail_null("input %d must be a tensor", i);
    return c->opset < 9 ? scan_batch(c) : repeat(c, run_scan);
}

const ts_operator ts_function_operator = {"(function)", 0, 0, TS_ANY, call, .traits = TS_COLLECTS};

const ts_operator ts_control_operators[] = {{"If", 1, 1, 1, branch, .traits = TS_COLLECTS},
                                            {"Loop", 1, 0, TS_ANY, loop, .traits = TS_COLLECTS},
                                            {"Scan", 8, 0, TS_ANY, scan, .traits = TS_COLLECTS},
                                            {0}};
