// The elements of a tensor as they were at one moment, by copy on write.
//
// A snapshot starts as a view of the tensor's memory. Just before anything writes to that storage,
// the snapshot moves to a copy. It is the snapshot that moves and not the writer, since tensors
// hold plain pointers into their storage, and nothing knows all the tensors that do.
#ifndef TS_SNAPSHOT_H
#define TS_SNAPSHOT_H

#include "tensor/core/tensor.h"

typedef struct ts_snapshot ts_snapshot;

// `x` must not be deferred, or be on a card only for the time of a GPU function.
ts_snapshot *ts_snapshot_new(const ts_tensor *x);
void ts_snapshot_free(ts_snapshot *snapshot);

// A view for reading at once. It does not move with the snapshot, so it must not be kept.
ts_tensor *ts_snapshot_view(const ts_snapshot *snapshot);

// Moves the snapshots of a storage to copies. Must come before each write to it.
ts_status ts_snapshot_detach(ts_storage *storage);

#endif
