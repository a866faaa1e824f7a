// A model: its values numbered, and its nodes in an order in which they can run.
#ifndef TS_MODEL_H
#define TS_MODEL_H

#include "graph/model/names.h"
#include "io/formats/onnx/collection.h"
#include "io/formats/onnx/proto.h"
#include "tensor/core/evictable.h"

// In place of a value's number, for an optional input or output that is left out.
enum { TS_NO_VALUE = -1 };

typedef struct ts_operator ts_operator;
typedef struct ts_model ts_model;
typedef struct ts_invocation ts_invocation;

typedef struct {
    const ts_onnx_node *proto;
    const char *name;      // its own, or one made from its operator and its place in the file
    const ts_operator *op; // NULL when tshell has none for it
    bool is_supplied;      // by the caller, in place of its operator or its function
    int opset;             // of its domain
    int input_count;       // its own, and then what each of its bodies captures
    int *inputs, *outputs;
    int body_count;
    ts_model **bodies; // for each attribute its graph or NULL; or just the body of its function
    ts_tensor **lists; // for each attribute: it as a tensor, once an operator has asked for that
} ts_node;

// A weight that is also an input is that input's default.
typedef struct {
    const char *name;
    const ts_node *producer;
    const ts_onnx_tensor *weight;
    const ts_onnx_port *input;
} ts_value;

enum { TS_KEPT_PLANS = 4 };

struct ts_plan;

// Runs the nodes that ts_model_supply has marked.
typedef struct {
    void *context;
    ts_status (*run)(void *context, ts_invocation *c);
} ts_supplier;

// The operators that a model's nodes are given.
typedef struct {
    const ts_operator *(*find)(const char *domain, const char *name, int opset);
    const ts_operator *function; // for a call of one of the model's functions
} ts_operator_set;

// A subgraph or a function's body is a model too, which borrows its file.
struct ts_model {
    const char *path;
    const ts_onnx_graph *graph;
    const ts_onnx_opsets *opsets;
    ts_model *root;
    const char *scope; // the nodes that it lies in, each followed by a slash
    int depth;         // how many those are
    int number;        // its place in the root's `graphs`
    int first_capture; // the values from this one on come from the graphs around it
    ts_onnx_model *file;
    const ts_operator_set *operators; // of the root
    bool optimize;
    int channel_block; // of the root: as the user gave it, or 0; see ops/blocked.c
    ts_device *device;
    int value_count, node_count;
    ts_value *values;
    ts_node *nodes;
    ts_names names;
    struct ts_plan *plans[TS_KEPT_PLANS]; // the latest first
    struct {
        struct ts_plan *plans[TS_KEPT_PLANS];
        ts_evictable evictable; // of the root
    } away; // for runs on a leased card; during one, these and the model's own change places
    const ts_supplier *supplier; // of the root, during a run
    int64_t all_nodes;           // of the root: with those of every body
    ts_model **graphs;           // of the root: itself, and then every body
    int graph_count;
};

// Makes the values and nodes from the graph, for ts_model_open.
ts_status ts_model_load(ts_model *model);

// Calls `action` on every body in the model, and then on the model.
void ts_model_for_each_graph(ts_model *model, void (*action)(ts_model *, void *), void *context);

bool ts_node_has_bodies(const ts_node *node);

// Whether the test holds for the node, or for any that runs inside it.
bool ts_node_any(const ts_node *node, bool (*test)(const ts_node *));

// `known` has a flag for each value. To those that are set, adds all that can be made from them.
void ts_model_reach(const ts_model *model, bool *known);
bool ts_node_can_run(const ts_node *node, const bool *known);

// The value's number, or TS_NO_VALUE.
int ts_model_find(const ts_model *model, const char *name);

// What the caller will do with a result, which may spare the run some work.
typedef enum {
    TS_PLAIN_RESULT,
    TS_STATE_RESULT,    // only read it or feed it back, so it may be a view: see append.h
    TS_LAST_ROW_RESULT, // of (batch, tokens, features), read the last token; the rest may be absent
} ts_purpose;

// Values by number, and their tensors.
typedef struct {
    int count;
    const int *values;
    ts_tensor **tensors;
    const ts_purpose *purposes; // of results; NULL if all are plain
} ts_bindings;

// `x`, a tensor or a collection, in the dtype that the input declares; fails if its shape does not
// fit or a value would be lost.
ts_tensor *ts_port_admit(const ts_onnx_port *port, const ts_tensor *x);

// "float32 (batch, 3, ?)"
typedef struct {
    char text[1024];
} ts_port_text;
ts_port_text ts_port_describe(const ts_onnx_port *port);

#endif
