// Running a node's subgraph.
#ifndef TS_BODY_H
#define TS_BODY_H

#include "graph/ops/operator.h"

typedef struct ts_body {
    ts_model *model;
    int input_count, output_count;
    ts_tensor **in;  // owned; the graph's inputs, and then what it captures
    ts_tensor **out; // owned
    int *values;     // the numbers of all those
} ts_body;

// For the graph in that attribute, or with NULL for the node's function. The body must be cleared
// afterwards, also after a failure.
ts_status ts_body_init(ts_body *body, ts_invocation *c, const char *attribute);
void ts_body_clear(ts_body *body);

// For an operator whose `work` sets all its outputs with one body. Gives the first.
ts_tensor *ts_with_body(ts_invocation *c, const char *attribute,
                        ts_status (*work)(ts_invocation *c, const ts_body *body));

// Replaces the outputs. Every input must have been set.
ts_status ts_body_run(const ts_body *body);

#endif
