// Packed forms of tensors that are used as weights again and again, as those of a ts.nn layer are.
//
// Nothing tells a kernel that an operand is a weight, so it finds out. The operand's storage keeps
// a note of each view that was used, with the storage's version. When a view comes again at the
// same version, it is packed and the result is kept, until the storage is written or freed. So a
// training loop, which writes its weights after each use, keeps nothing.
#ifndef TS_PACKED_KEPT_H
#define TS_PACKED_KEPT_H

#include "tensor/cpu/packed/weights.h"

// One use of a tensor as weights. A storage's notes belong to that use until it ends, so another
// thread finds none meanwhile.
typedef struct {
    ts_storage *storage;
    struct ts_notes *notes;
    ts_packed *packed; // NULL if there is no kept form
} ts_weights_use;

// `groups` is a convolution's, and plays no part for a matrix. Unless it fails, the use must be
// ended.
ts_status ts_weights_begin_use(ts_weights_use *use, const ts_tensor *weights, int64_t groups);
void ts_weights_end_use(ts_weights_use *use);

#endif
