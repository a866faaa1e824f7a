// Tensors that follow a GPU function to its card, and back.
//
// The user's tensors live on the host, since the card is only borrowed. A host tensor that is used
// inside a GPU function gets a replica: a copy on the card of the bytes that it spans, which is
// kept for later calls. The tensor is then pointed at a proxy, a storage that stands over that
// replica and remembers its home on the host. When the call ends, what was written is copied home.
//
// Nothing knows all the tensors that point at a storage. So a proxy is never taken from them: it
// retires, and each tensor is pointed home when it is next placed. These are a storage's states:
//
//                      used on the card                  its replica is dropped
//     HOST  - - - - - - - - - - - - - - - - >  PROXY  --------------------------->  STALE
//                                               ^  |                                  |
//                 used on the host, or the      |  | the call ends                    | the call
//                 ends call ends: it gets a home     |  v                                  |
//     CARD_RESULT  -----------------------------+  RETIRED  <-------------------------+
//
// The dashed arrow makes a new storage, and the host's stays as it is. A stale proxy still holds
// its memory, since it may be an operand of the operation at hand.
//
// The lease's keeper calls in from its own thread, so all of this is under ts_eviction_lock.
#ifndef TS_RESIDENCE_H
#define TS_RESIDENCE_H

#include "tensor/core/device.h"

// Points *x to where it is to be used now: the card inside a GPU function, and otherwise the host.
ts_status ts_residence_place(ts_tensor **x);

// When it has changed, tensors that were placed before must be placed again.
uint32_t ts_residence_stale_count(void);

// Notes that the user holds a tensor that may have been made on the card during this call.
ts_status ts_residence_adopt(const ts_tensor *x);

// What settling would copy to new homes, with a share for each copy's own cost.
size_t ts_residence_result_bytes(void);

// Brings everything home. What cannot be brought stays on the card, and the call fails.
ts_status ts_residence_settle(void);

// Frees what is kept on the card and not in use.
void ts_residence_evict(void);

#endif
