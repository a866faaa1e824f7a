// Decision trees, as one array of nodes.
#ifndef TS_FOREST_H
#define TS_FOREST_H

#include "base/arena.h"
#include "graph/ops/ml.h"

// In the order of TreeEnsemble's numbers for them.
typedef enum {
    TS_AT_MOST,
    TS_BELOW,
    TS_AT_LEAST,
    TS_ABOVE,
    TS_SAME,
    TS_OTHER,
    TS_AMONG,
    TS_LEAF
} ts_tree_test;

typedef struct {
    double threshold;
    int32_t feature;
    int32_t next[2];      // when the test fails, and when it holds
    int32_t first, count; // a leaf's votes, or the members of a set
    uint8_t test;         // a ts_tree_test
    bool missing_passes;
} ts_tree_node;

typedef struct {
    double value;
    int32_t target;
} ts_tree_vote;

// Every path from a root ends at a leaf.
typedef struct {
    ts_prepared base;
    ts_arena arena;
    int32_t node_count, vote_count, tree_count;
    int64_t features, targets; // one more than the highest that is named
    ts_tree_node *nodes;
    ts_tree_vote *votes;
    double *members;
    int32_t *roots;
} ts_forest;

// From the attributes of TreeEnsemble, or with its variant set, of the two that it replaced.
ts_prepared *ts_forest_new(ts_invocation *c);

enum { TS_ENSEMBLE, TS_CLASSIFIER, TS_REGRESSOR };

#endif
