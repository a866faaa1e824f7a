// Shape inference: a run on tensors that have no data. Only weights as small as shapes are read.
#ifndef TS_INFER_H
#define TS_INFER_H

#include "graph/model/model.h"

// For where an operator cannot tell a shape, and the file declares it.
typedef struct {
    int count;
    const char **symbols;
    const int64_t *lengths;
    int64_t guess; // stands for any other length, and for one that depends on values
} ts_sizes;

typedef struct {
    const ts_node *node;
    const char *scope; // with the branch of each If
    ts_tensor *result; // the first; NULL if it is not known
    double multiply_adds;
    int64_t parameters; // the elements of the weights that it is the first to read
} ts_inferred_node;

typedef struct {
    int value_count, node_count;
    ts_tensor **values;      // of the model's own graph
    ts_inferred_node *nodes; // each followed by those inside it
    int failures;
    bool guessed;
    ts_tensor *metas[61]; // recent ones, which values of the same shape share
    ts_arena arena;
} ts_inference;

// The feeds give only their dtypes and shapes.
ts_inference *ts_infer(ts_model *model, ts_bindings feeds, const ts_sizes *sizes);
void ts_inference_free(ts_inference *inference);

#endif
