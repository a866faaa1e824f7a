// Runs a fused chain over blocks that stay in the first-level cache.
#ifndef TS_CPU_CHAIN_H
#define TS_CPU_CHAIN_H

#include "tensor/cpu/walk.h"
#include "tensor/fuse/fused.h"

typedef struct {
    const ts_chain *chain;
    const ts_loops *loops;
    int64_t block;                                     // in elements
    ts_dtype dtypes[TS_CHAIN_INPUTS + TS_CHAIN_STEPS]; // in which each value is held
    ts_chain_reading readings[TS_CHAIN_INPUTS];
    ts_nest nests[TS_CHAIN_TENSORS]; // of the strided inputs, in the layout's order of memory
} ts_chain_plan;

ts_status ts_chain_plan_init(ts_chain_plan *plan, const ts_chain *chain);

// Writes `count` elements of the result, from place `first` of its memory on, to an array of
// `dtype`.
void ts_chain_evaluate(const ts_chain_plan *plan, int64_t first, int64_t count, void *out,
                       ts_dtype dtype);

ts_status ts_cpu_reduce_chain(const ts_chain_plan *plan, const ts_tensor *out);

#endif
