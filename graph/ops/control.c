// If, Loop, Scan, and calls of functions. body.h tells how they are driven.
#include "base/heap.h"
#include "graph/ops/body.h"
#include "graph/ops/terms.h"
#include "tensor/ops/join.h"

static ts_status branch(ts_invocation *c, ts_body *body) {
    if (body->model) {
        for (int i = 0; i < c->output_count; i++)
            c->out[i] = ts_tensor_retain(body->out[i]);
        return TS_OK;
    }
    bool condition = ts_input_float(c, 0, 0) != 0;
    ts_attribute(c, condition ? "else_branch" : "then_branch", TS_ATTRIBUTE_GRAPH);
    TS_TRY(ts_body_choose(body, c, condition ? "then_branch" : "else_branch"));
    if (body->output_count != c->output_count)
        return ts_fail("its branch has %d outputs, and it has %d", body->output_count,
                       c->output_count);
    return ts_body_request(body);
}

// The body has only the inputs and outputs that the node names.
static ts_status call(ts_invocation *c, ts_body *body) {
    if (body->model) {
        for (int i = 0, made = 0; i < c->output_count; i++)
            if (ts_wants(c, i))
                c->out[i] = ts_tensor_retain(body->out[made++]);
        return TS_OK;
    }
    c->attributes_read = UINT64_MAX; // they are already in the body
    TS_TRY(ts_body_choose(body, c, NULL));
    for (int i = 0, given = 0; i < c->node->proto->input_count; i++)
        if (c->in[i])
            body->in[given++] = ts_tensor_retain(c->in[i]);
    return ts_body_request(body);
}

// The body of a Loop or a Scan is run again and again. Some of its outputs are carried: they come
// back as inputs of the next round. Those after them are recorded, and stacked at the end. This
// says where the carried ones start.
typedef struct {
    int input, output;
} carried_places;

// A Loop's body takes the round and the condition first, and gives the condition first.
enum { ROUND, CONDITION };
static const carried_places IN_LOOP = {2, 1}, IN_SCAN = {0, 0};

static ts_status start_repeating(ts_invocation *c, ts_body *body, carried_places first,
                                 int carried_count) {
    if (carried_count < 0 || carried_count > c->output_count ||
        body->output_count != first.output + c->output_count ||
        body->input_count < first.input + carried_count)
        return ts_fail("its inputs and outputs do not match those of its body");
    body->carried_count = carried_count;
    body->record_count = c->output_count - carried_count;
    body->records = ts_heap_zeros((size_t)body->record_count, sizeof *body->records);
    return body->records ? TS_OK : TS_FAILED;
}

static ts_status record_round(ts_record *record, const ts_tensor *x, ts_device *device) {
    if (ts_collection_in(x))
        return ts_fail("only tensors can be stacked from round to round");
    ts_tensor **slot = ts_heap_append(&record->rounds, &record->count, sizeof(ts_tensor *));
    if (!slot)
        return TS_FAILED;
    *slot = ts_expand_dims(x, TS_SHAPE(0));
    return ts_tensor_replace(slot, ts_to_device(*slot, device));
}

static ts_status end_round(const ts_invocation *c, ts_body *body, carried_places first) {
    ts_tensor *const *carried = body->out + first.output;
    for (int i = 0; i < body->carried_count; i++)
        ts_tensor_replace(&body->in[first.input + i], ts_tensor_retain(carried[i]));
    for (int i = 0; i < body->record_count; i++)
        TS_TRY(record_round(&body->records[i], carried[body->carried_count + i], c->device));
    body->round++;
    return TS_OK;
}

// With no rounds, only the body's declaration tells the shape of one.
static ts_tensor *stack_rounds(const ts_record *record, const ts_onnx_port *declared) {
    if (record->count > 0)
        return ts_concat((const ts_tensor *const *)record->rounds, record->count, 0);
    if (declared->dtype == TS_NO_DTYPE)
        return ts_fail_null("it ran no rounds, and '%s' has no declared dtype", declared->name);
    ts_shape shape = *TS_SHAPE(0);
    for (int i = 0; i < declared->shape.rank; i++)
        if (ts_shape_append(&shape, TS_MAX(declared->shape.dims[i], 0)))
            return NULL;
    return ts_tensor_new(ts_host(), declared->dtype, &shape);
}

// What the rounds have made for that output of the node.
static ts_tensor *outcome(const ts_body *body, carried_places first, int index) {
    if (index >= body->carried_count)
        return stack_rounds(&body->records[index - body->carried_count],
                            &body->model->graph->outputs[first.output + index]);
    if (!body->in[first.input + index])
        return ts_fail_null("the value that output %d carries is missing", index);
    return ts_tensor_retain(body->in[first.input + index]);
}

static ts_status read_condition(const ts_tensor *x, bool *condition) {
    if (x->size != 1)
        return ts_fail("a condition must be one element, not %s", ts_tensor_describe(x).text);
    return ts_read(x, TS_BOOL, condition);
}

// Some exporters declare the round and the condition as lists of one, and their bodies rely on it.
static ts_status set_counter(const ts_body *body, int index, ts_dtype dtype, const void *value) {
    bool listed = body->model->graph->inputs[index].shape.rank == 1;
    return ts_tensor_replace(&body->in[index],
                             ts_tensor_from(dtype, listed ? TS_SHAPE(1) : TS_SCALAR_SHAPE, value));
}

static ts_status start_loop(ts_invocation *c, ts_body *body, bool *goes_on) {
    TS_TRY(ts_body_choose(body, c, "body"));
    TS_TRY(start_repeating(c, body, IN_LOOP, c->node->proto->input_count - IN_LOOP.input));
    for (int i = IN_LOOP.input; i < IN_LOOP.input + body->carried_count; i++)
        body->in[i] = ts_tensor_retain(c->in[i]);
    body->round_count = ts_input_int(c, ROUND, INT64_MAX);
    *goes_on = ts_input_int(c, CONDITION, 1);
    return set_counter(body, CONDITION, TS_BOOL, goes_on);
}

// A loop that has a count and was given no condition ignores the one that its body gives.
static ts_status end_loop_round(const ts_invocation *c, ts_body *body, bool *goes_on) {
    TS_TRY(end_round(c, body, IN_LOOP));
    if (c->in[CONDITION] || !c->in[ROUND])
        TS_TRY(read_condition(body->out[0], goes_on));
    return ts_tensor_replace(&body->in[CONDITION], ts_tensor_retain(body->out[0]));
}

static ts_status loop(ts_invocation *c, ts_body *body) {
    bool goes_on = true;
    TS_TRY(body->model ? end_loop_round(c, body, &goes_on) : start_loop(c, body, &goes_on));
    if (goes_on && body->round < body->round_count) {
        TS_TRY(set_counter(body, ROUND, TS_INT64, &body->round));
        return ts_body_request(body);
    }
    for (int i = 0; i < c->output_count; i++)
        TS_TRY(ts_tensor_replace(&c->out[i], outcome(body, IN_LOOP, i)));
    return TS_OK;
}

// In opset 8, Scan runs over a batch of sequences. Its first input holds a length for each, and the
// rest have a batch axis.
static bool scans_batch(const ts_invocation *c) {
    return c->opset < 9;
}

static const ts_tensor *first_scanned_of_batch(const ts_invocation *c, const ts_body *body) {
    return c->in[1 + body->carried_count];
}

static int64_t entry(const ts_onnx_attribute *list, int index) {
    return list && index < list->count ? list->integers[index] : 0;
}

// The node's input for that input of the body, for the sequence that is being scanned. Borrowed.
static const ts_tensor *scan_input(const ts_invocation *c, const ts_body *body, int index,
                                   ts_temps *t) {
    return scans_batch(c) ? ts_term_at(t, c->in[1 + index], 0, body->sequence) : c->in[index];
}

static ts_status scanned_axis(ts_invocation *c, const ts_body *body, int index, const ts_tensor *x,
                              int *axis) {
    const ts_onnx_attribute *axes = ts_attribute(c, "scan_input_axes", TS_ATTRIBUTE_INTS);
    return x ? ts_shape_axis(&x->shape, entry(axes, index - body->carried_count), axis) : TS_FAILED;
}

static const ts_onnx_attribute *input_directions(ts_invocation *c) {
    return ts_attribute(c, scans_batch(c) ? "directions" : "scan_input_directions",
                        TS_ATTRIBUTE_INTS);
}

// A carried input gets its first value, and a scanned one tells the number of rounds.
static ts_status start_input(ts_invocation *c, ts_body *body, int index, ts_temps *t) {
    const ts_tensor *x = scan_input(c, body, index, t);
    if (index < body->carried_count)
        return ts_tensor_replace(&body->in[index], ts_tensor_retain(x));
    int axis;
    TS_TRY(scanned_axis(c, body, index, x, &axis));
    if (index > body->carried_count && x->shape.dims[axis] != body->round_count)
        return ts_fail("the scanned inputs differ in length");
    body->round_count = x->shape.dims[axis];
    return TS_OK;
}

static ts_status start_sequence(ts_invocation *c, ts_body *body) {
    body->round = 0;
    for (int i = 0; i < body->input_count; i++) {
        ts_temps t = {0};
        TS_TRY(ts_temps_end_status(&t, start_input(c, body, i, &t)));
    }
    if (!scans_batch(c) || !c->in[0])
        return TS_OK;
    int64_t length = 0;
    ts_temps t = {0};
    const ts_tensor *own = ts_term_at(&t, c->in[0], 0, body->sequence);
    TS_TRY(ts_temps_end_status(&t, own ? ts_read(own, TS_INT64, &length) : TS_FAILED));
    if (length < 0 || length > body->round_count)
        return ts_fail("a sequence of %" PRId64 " cannot have the length %" PRId64,
                       body->round_count, length);
    body->round_count = length;
    return TS_OK;
}

static ts_status require_batch(const ts_invocation *c, const ts_body *body) {
    const ts_tensor *first = first_scanned_of_batch(c, body), *lengths = c->in[0];
    if (first->shape.rank < 2 || first->shape.dims[0] < 1 ||
        (lengths && (lengths->shape.rank != 1 || lengths->size != first->shape.dims[0])))
        return ts_fail("it needs a batch of sequences, and a length for each or for none");
    return TS_OK;
}

static ts_status start_scan(ts_invocation *c, ts_body *body) {
    int first = scans_batch(c) ? 1 : 0, given = c->node->proto->input_count - first;
    for (int i = first; i < first + given; i++)
        if (!c->in[i] || ts_collection_in(c->in[i]))
            return ts_fail("input %d must be a tensor", i);
    TS_TRY(ts_body_choose(body, c, "body"));
    int64_t scanned = ts_attribute_needed_int(c, "num_scan_inputs");
    if (scanned < 1 || scanned > given || body->input_count != given)
        return ts_fail("its inputs do not match those of its body");
    TS_TRY(start_repeating(c, body, IN_SCAN, given - (int)scanned));
    input_directions(c); // it counts as understood even if there are no rounds
    if (scans_batch(c))
        TS_TRY(require_batch(c, body));
    return start_sequence(c, body);
}

static ts_status set_scanned(ts_invocation *c, const ts_body *body, int index, ts_temps *t) {
    const ts_tensor *x = scan_input(c, body, index, t);
    int axis;
    TS_TRY(scanned_axis(c, body, index, x, &axis));
    bool is_backward = entry(input_directions(c), index - body->carried_count);
    int64_t at = is_backward ? body->round_count - 1 - body->round : body->round;
    return ts_tensor_replace(&body->in[index], ts_tensor_retain(ts_term_at(t, x, axis, at)));
}

// Puts the rounds of a recorded output in the order, and on the axis, that the node asks for.
static ts_status arrange_rounds(ts_invocation *c, int record, ts_tensor **x) {
    const ts_onnx_attribute *axes = ts_attribute(c, "scan_output_axes", TS_ATTRIBUTE_INTS);
    const ts_onnx_attribute *backward =
        ts_attribute(c, "scan_output_directions", TS_ATTRIBUTE_INTS);
    ts_slice order = {TS_SLICE_OPEN, TS_SLICE_OPEN, entry(backward, record) ? -1 : 1};
    ts_tensor_replace(x, ts_slice_axis(*x, 0, order));
    return ts_tensor_replace(x, ts_move_axis(*x, 0, entry(axes, record)));
}

// Adds one sequence's output to those of the batch. A short one is padded with zeros.
static ts_status add_to_batch(ts_invocation *c, const ts_body *body, int index, ts_tensor **x) {
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    if (index >= body->carried_count)
        after[1] = first_scanned_of_batch(c, body)->shape.dims[1] - body->round_count;
    ts_tensor_replace(x, ts_expand_dims(*x, TS_SHAPE(0)));
    TS_TRY(ts_tensor_replace(x, ts_pad(*x, before, after, TS_PAD_CONSTANT, NULL)));
    if (body->sequence == 0)
        return TS_OK;
    return ts_tensor_replace(x, ts_concat((const ts_tensor *[]){c->out[index], *x}, 2, 0));
}

static ts_status end_sequence(ts_invocation *c, ts_body *body) {
    ts_attribute(c, "scan_output_axes", TS_ATTRIBUTE_INTS); // also with nothing recorded
    ts_attribute(c, "scan_output_directions", TS_ATTRIBUTE_INTS);
    for (int i = 0; i < c->output_count; i++) {
        ts_tensor *x = outcome(body, IN_SCAN, i);
        if (x && i >= body->carried_count) {
            ts_record_clear(&body->records[i - body->carried_count]);
            arrange_rounds(c, i - body->carried_count, &x);
        }
        if (x && scans_batch(c))
            add_to_batch(c, body, i, &x);
        TS_TRY(ts_tensor_replace(&c->out[i], x)); // after any failure, x is NULL
    }
    body->sequence++;
    return TS_OK;
}

static ts_status scan(ts_invocation *c, ts_body *body) {
    TS_TRY(body->model ? end_round(c, body, IN_SCAN) : start_scan(c, body));
    while (body->round == body->round_count) {
        TS_TRY(end_sequence(c, body));
        if (!scans_batch(c) || body->sequence == first_scanned_of_batch(c, body)->shape.dims[0])
            return TS_OK;
        TS_TRY(start_sequence(c, body));
    }
    for (int i = body->carried_count; i < body->input_count; i++) {
        ts_temps t = {0};
        TS_TRY(ts_temps_end_status(&t, set_scanned(c, body, i, &t)));
    }
    return ts_body_request(body);
}

const ts_operator ts_function_operator = {"(function)",   0, 0, TS_ANY, .traits = TS_COLLECTS,
                                          .advance = call};

const ts_operator ts_control_operators[] = {
    {"If", 1, 1, 1, .traits = TS_COLLECTS, .advance = branch},
    {"Loop", 1, 0, TS_ANY, .traits = TS_COLLECTS, .advance = loop},
    {"Scan", 8, 0, TS_ANY, .traits = TS_COLLECTS, .advance = scan},
    {0}};
