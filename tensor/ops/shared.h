// Memory that the engine shares with a host, such as Python, which takes turns with it.
//
// Much depends on knowing of a write before it happens. Packed weights and copies on a card go
// stale, and snapshots and deferred results must first be given the old values. The host writes
// without telling, but only in its own turn. So the end of the engine's turn counts as a write to
// all shared memory, and everything else works as it always does.
//
// Memory gets shared in two ways. A tensor of the host is borrowed, and one of the engine is lent.
// Either way the host's side has a storage of its own over the same bytes, so the host can use and
// free its tensors on any thread while the engine works.
//
// Only the thread whose turn it is may call these functions, but for the last two.
#ifndef TS_SHARED_H
#define TS_SHARED_H

#include "tensor/core/tensor.h"

// The engine's tensor for one of the host, and the host's for one of the engine. Strings are
// copied, since their elements point into blocks that come and go.
ts_tensor *ts_shared_borrow(const ts_tensor *x);
ts_tensor *ts_shared_lend(const ts_tensor *x);

ts_status ts_shared_begin_turn(void);

// It must not be interrupted, since the host goes on either way.
ts_status ts_shared_end_turn(void);

// For when the engine has no tensors left.
void ts_shared_forget_all(void);

// Borrowed storages may overlap, so a write to one is also a write to those that it meets.
ts_status ts_shared_will_write(const ts_storage *storage);
bool ts_shared_is_overlapped(const ts_storage *storage);

#endif
