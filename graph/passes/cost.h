// How much arithmetic a node is, for summaries and profiles.
#ifndef TS_COST_H
#define TS_COST_H

#include "graph/ops/operator.h"

// Of products, convolutions, recurrent layers and attention; 0 for other nodes. It reads only the
// shapes of a run that has succeeded.
double ts_multiply_adds(const ts_invocation *c);

// The same for weights that are the softmax of `query` times `key_columns`, and give `result`.
double ts_attention_multiply_adds(const ts_tensor *query, const ts_tensor *key_columns,
                                  const ts_tensor *result);

#endif
