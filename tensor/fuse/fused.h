// A chain of elementwise operations, and perhaps a reduction of its result, as one kernel.
//
// TS_KERNEL_FUSED: out[0] is what the chain in its parameters makes. It has no other operands.
#ifndef TS_FUSED_H
#define TS_FUSED_H

#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"

enum { TS_CHAIN_STEPS = 24, TS_CHAIN_INPUTS = 24, TS_CHAIN_TENSORS = 6 };

// In place of an operation, for a step that only casts.
#define TS_OP_CAST TS_OP_COUNT

// Values are numbered: the inputs, and from TS_CHAIN_INPUTS on the steps.
typedef struct {
    ts_map_parameters how;
    ts_dtype dtype; // to which the loop's result is rounded
    int arity, operands[3];
} ts_chain_step;

typedef struct {
    int input_count, step_count;
    const ts_tensor *inputs[TS_CHAIN_INPUTS]; // all but TS_CHAIN_TENSORS of them are literals
    ts_chain_step steps[TS_CHAIN_STEPS];
    // The last step's shape, dtype and dense layout, but no data. The inputs broadcast to it.
    const ts_tensor *layout;
    const ts_reduce_parameters *reduce; // or NULL
} ts_chain;

// How an input is found from a place in the layout.
typedef enum { TS_READ_LITERAL, TS_READ_DENSE, TS_READ_STRIDED } ts_chain_reading;
ts_chain_reading ts_chain_reading_of(const ts_chain *chain, int input);

// The chain as a function in CUDA C++, for free(). It depends on no length and no number.
char *ts_chain_source(const ts_chain *chain);

// The op table's expression for a dtype, as text.
const char *ts_op_expression(ts_op op, ts_dtype dtype);

#endif
