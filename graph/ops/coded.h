// Weights that are stored as codes of a few bits. Results are owned by `t`.
#ifndef TS_CODED_H
#define TS_CODED_H

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

// The numbers of `bits` bits in each of `rows` rows of bytes, lowest first, as (rows, count).
ts_tensor *ts_unpack_codes(ts_temps *t, const ts_tensor *bytes, int64_t rows, int64_t bits);

// Zero points in the shape of the `scales`, which is (rows, blocks). Bytes hold them as codes.
ts_tensor *ts_block_zeros(ts_temps *t, const ts_tensor *zeros, const ts_tensor *scales,
                          int64_t bits);

// As (k, n), in the dtype of the scales.
ts_tensor *ts_expand_codes(ts_temps *t, ts_coded_matrix m);

// Whether a packer takes it.
bool ts_codes_suit_packing(ts_coded_matrix m);

// Reads the node's accuracy_level, of which 4 asks for a product in 8 bits.
bool ts_may_round_input(ts_invocation *c);

#endif
