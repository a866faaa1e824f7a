// What the operators of classical machine learning share. They work on the host.
#ifndef TS_ML_H
#define TS_ML_H

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

// What ts_key_find needs to know about a vector of numbers or strings.
ts_tensor *ts_key_index(const ts_tensor *keys);

// For each element, the place of the last key that equals it, or the number of keys. NaN is a key
// like any other.
ts_tensor *ts_key_find(ts_temps *t, const ts_tensor *index, const ts_tensor *x);

// The first input as a contiguous matrix with a row for each sample.
ts_tensor *ts_samples(ts_invocation *c, ts_dtype dtype);

// In the order of TreeEnsemble's numbers for them.
typedef enum {
    TS_AS_THEY_ARE,
    TS_SOFTMAX_OF,
    TS_LOGISTIC_OF,
    TS_SOFTMAX_OF_NONZERO,
    TS_PROBIT_OF
} ts_transform;

ts_transform ts_read_transform(ts_invocation *c);

// Rows of scores, transformed. `c` owns the result.
const ts_tensor *ts_transform_scores(ts_invocation *c, const ts_tensor *scores,
                                     ts_transform transform);

// A column that scores the second of two classes, with one for the first before it: `total` less
// it.
const ts_tensor *ts_both_scores(ts_invocation *c, const ts_tensor *second, double total);

// The node's labels. It is refused if it has none.
const ts_tensor *ts_class_labels(ts_invocation *c);

// A classifier's outputs: gives the label of the most `votes` in each row, and sets the scores.
ts_tensor *ts_classify(ts_invocation *c, const ts_tensor *votes, const ts_tensor *scores);

#define TS_ML_OPERATOR(name, ...) \
    { "ai.onnx.ml." name, 1, 1, 1, __VA_ARGS__, .traits = TS_ON_HOST }

#endif
