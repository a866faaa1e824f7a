// Running statistics of an array that arrives in blocks, in float64, on the host.
#ifndef TS_TALLY_H
#define TS_TALLY_H

#include "tensor/core/tensor.h"

// A tally has three planes: the weight so far, and what these say.
typedef enum {
    TS_TALLY_SUM,     // the weighted sum
    TS_TALLY_MOMENTS, // the mean, and the weighted squares about it
    TS_TALLY_MIN,     // which starts at infinity
    TS_TALLY_MAX,
} ts_tally_kind;

// An element stands for element * scale + offset, or for NaN if it equals `fill`.
typedef struct {
    ts_tally_kind kind;
    bool skips_nan;
    double fill, scale, offset;
} ts_tally_rule;

typedef struct {
    const ts_tensor *x; // real numbers, whose last axis is dense
    const ts_tensor
        *weights; // NULL, or float64 of the same shape, whose last axis is dense or broadcast
    const ts_tensor *tally; // float64 (3, ...), of length 1 along each axis that is reduced
    const ts_tensor
        *groups; // NULL, or int64: for each place on `group_axis`, its place in the tally or -1
    int group_axis;
    ts_tally_rule rule;
} ts_tallying;

// Adds a block to the tally, whose last axis is dense. The result does not depend on the number of
// threads.
ts_status ts_tally(const ts_tallying *t);

#endif
