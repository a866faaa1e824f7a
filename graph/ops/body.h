// Operators that have a subgraph: If, Loop, Scan, SequenceMap, and the call of a function.
//
// Such an operator never runs its subgraph, which is called its body. If it did, a run could not
// stop inside a loop. Its `advance` is called once at the start, and again after each round of the
// body. Each time it either sets the body's inputs and calls ts_body_request, or sets the node's
// outputs. All that it must remember in between is kept here.
#ifndef TS_BODY_H
#define TS_BODY_H

#include "graph/ops/operator.h"

// What one output of a body gave in each round.
typedef struct {
    ts_tensor **rounds;
    int count;
} ts_record;

typedef struct ts_body {
    const ts_operator *op;
    ts_model *model; // NULL at the first `advance`
    int input_count, output_count;
    int feed_count;     // the inputs, and then what the body captures from the graph around it
    ts_tensor **in;     // the feeds, owned
    ts_tensor **out;    // the outputs of the last round, owned
    int *values;        // the numbers of the feeds, and then of the outputs
    int first_captured; // among the node's inputs
    bool is_due;        // the operator wants another round

    // For the operator.
    int64_t round, round_count;
    int64_t sequence; // of the batch, in the Scan of opset 8
    int carried_count, record_count;
    ts_record *records;
} ts_body;

// Takes the node's operator one step on. Afterwards either the body is due, or the outputs are set.
// The body starts as zeros, and must be cleared at the end, also after a failure.
ts_status ts_body_advance(ts_body *body, ts_invocation *c);
void ts_body_clear(ts_body *body);

static inline ts_bindings ts_body_feeds(const ts_body *body) {
    return (ts_bindings){body->feed_count, body->values, body->in};
}

static inline ts_bindings ts_body_results(const ts_body *body) {
    return (ts_bindings){body->output_count, body->values + body->feed_count, body->out};
}

// The rest is for operators.

// Makes the graph in that attribute the body, or with NULL the node's function.
ts_status ts_body_choose(ts_body *body, ts_invocation *c, const char *attribute);

// Asks for a round. Every input must have been set.
ts_status ts_body_request(ts_body *body);

void ts_record_clear(ts_record *record);

#endif
