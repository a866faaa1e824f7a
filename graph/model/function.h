// A model's own functions.
#ifndef TS_FUNCTION_H
#define TS_FUNCTION_H

#include "io/formats/onnx/proto.h"

// The function that a node calls, or NULL.
const ts_onnx_function *ts_function_for(const ts_onnx_model *file, const ts_onnx_node *call);

// The function's body as a graph for this one call, with its attributes filled in. Its inputs and
// outputs are those that the call names, in order.
ts_onnx_graph *ts_function_body(ts_arena *arena, const ts_onnx_function *function,
                                const ts_onnx_node *call);

#endif
