// What follows a layer's sums, which its kernel does while they are at hand.
#ifndef TS_FINISH_H
#define TS_FINISH_H

#include "tensor/ops/map.h"

// A row of the op table, with numbers for its operands after the first.
typedef struct {
    bool given;
    ts_op op;
    float operands[2];
    float step; // not 0 only for a clip, whose results are then rounded to multiples of it
} ts_activation;

// In this order. Either tensor may be NULL.
typedef struct {
    const ts_tensor *bias, *addend;
    ts_activation activation;
} ts_finish;

ts_tensor *ts_activate(const ts_tensor *x, ts_activation activation);

// The same in separate operations, on any device. Takes over `sums`.
ts_tensor *ts_finish_apart(ts_tensor *sums, ts_finish finish);

#endif
