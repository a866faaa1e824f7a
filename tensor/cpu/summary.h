// The statistics that stand for a large tensor when it is printed. They take no memory of its size.
#ifndef TS_CPU_SUMMARY_H
#define TS_CPU_SUMMARY_H

#include "tensor/core/tensor.h"

enum { TS_SUMMARY_BINS = 10 };

// All but the two counts are of the finite elements.
typedef struct {
    int64_t finite, nan, infinite;
    double least, most, mean, deviation;
    int64_t bins[TS_SUMMARY_BINS]; // evenly from least to most
} ts_summary;

// `x` is a host tensor of real numbers.
ts_status ts_summarize(const ts_tensor *x, ts_summary *summary);

#endif
