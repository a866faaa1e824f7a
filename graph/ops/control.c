// If, Loop and Scan.
#include "graph/body.h"
#include "graph/ops/terms.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/join.h"

static ts_tensor *branch(ts_invocation *c) {
    bool condition = ts_input_float(c, 0, 0) != 0;
    ts_attribute(c, condition ? "else_branch" : "then_branch", TS_ATTRIBUTE_GRAPH);
    ts_body body;
    ts_status status = ts_body_init(&body, c, condition ? "then_branch" : "else_branch");
    if (status == TS_OK && body.output_count != c->output_count)
        status =
            ts_fail("its branch has %d outputs, and it has %d", body.output_count, c->output_count);
    status = status || c->failed ? TS_FAILED : ts_body_run(&body);
    for (int i = 0; status == TS_OK && i < c->output_count; i++)
        c->out[i] = ts_tensor_retain(body.out[i]);
    ts_body_clear(&body);
    return c->out[0];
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

// The body takes the round and the condition before what is carried, and gives the condition.
static ts_status run_loop(repetition *r) {
    enum { ROUND, CONDITION, CARRIED };
    ts_invocation *c = r->c;
    r->carried = c->node->proto->input_count - CARRIED, r->skipped = 1;
    TS_TRY(repetition_init(r, CARRIED, CARRIED));
    int64_t rounds = ts_input_int(c, ROUND, INT64_MAX);
    bool goes_on = ts_input_int(c, CONDITION, 1);
    TS_TRY(ts_tensor_replace(&r->body.in[CONDITION],
                             c->in[CONDITION]
                                 ? ts_tensor_retain(c->in[CONDITION])
                                 : ts_tensor_from(TS_BOOL, TS_SCALAR_SHAPE, &goes_on)));
    for (int64_t round = 0; goes_on && round < rounds && !c->failed; round++) {
        TS_TRY(ts_tensor_replace(&r->body.in[ROUND],
                                 ts_tensor_from(TS_INT64, TS_SCALAR_SHAPE, &round)));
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
                            *backward =
                                ts_attribute(r->c, "scan_input_directions", TS_ATTRIBUTE_INTS);
    for (int i = r->carried, axis; i < r->body.input_count; i++) {
        const ts_tensor *x = r->c->in[i];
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
        r->body.input_count != c->node->proto->input_count)
        return ts_fail("its inputs do not match those of its body");
    r->carried = r->body.input_count - (int)scanned;
    TS_TRY(repetition_init(r, 0, 0));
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

static ts_tensor *scan(ts_invocation *c) {
    return repeat(c, run_scan);
}

const ts_operator ts_control_operators[] = {
    {"If", 1, 1, 1, branch}, {"Loop", 1, 0, TS_ANY, loop}, {"Scan", 9, 1, TS_MANY, scan}, {0}};
