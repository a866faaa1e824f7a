// Tensors that follow a GPU function to its card, and back.
//
// A host tensor that is used there gets a twin: a copy of the bytes that it spans, which stays on
// the card for later calls. The tensor is then pointed at a stand-in storage over that copy. When
// the call ends, what was written is copied back, and stand-ins retire: each only remembers its
// home, and a tensor is pointed there when it is next placed. What was made on the card gets a new
// home in the same way.
//
// The lease's keeper calls in from its own thread, so all of this is under one lock.
#ifndef TS_RESIDENCE_H
#define TS_RESIDENCE_H

#include <pthread.h>

#include "tensor/device.h"

extern struct ts_visit {
    ts_device *card;      // where work goes now; NULL outside a GPU function
    uint32_t epoch;       // of that call. New storages get it, and host ones with it stay put
    uint32_t retirements; // when it changes, tensors that were placed before must be placed again
} ts_visit;

// It is recursive.
extern pthread_mutex_t ts_residence_lock;

// Points *x to where it is to be used now: the card during a visit, and otherwise the host.
ts_status ts_residence_place(ts_tensor **x);

// Notes that the user holds a tensor that may have been made on the card during this visit.
ts_status ts_residence_adopt(const ts_tensor *x);

// Must come before each write to a storage that has a link.
ts_status ts_residence_will_write(ts_storage *storage);

// For a storage with a link that is being freed.
void ts_residence_forget(ts_storage *storage);

// What settling would copy to new homes, with a share for each copy's own cost.
size_t ts_residence_guest_bytes(void);

// Brings everything home. What cannot be brought stays on the card, and the call fails.
ts_status ts_residence_settle(void);

// Frees what is kept on the card and not in use.
void ts_residence_evict(void);

// Something else that keeps memory on the card between calls, and can make it again.
typedef struct ts_resident {
    void (*evict)(void *owner);
    void *owner;
    struct ts_resident *next;
} ts_resident;

void ts_resident_add(ts_resident *resident);
void ts_resident_remove(ts_resident *resident);

#endif
