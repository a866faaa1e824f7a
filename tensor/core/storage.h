// A run of bytes on a device, shared by the tensors that view it, and the policy that keeps a
// garbage collector abreast of bytes that it cannot see.
#ifndef TS_STORAGE_H
#define TS_STORAGE_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

typedef struct ts_device ts_device;
typedef struct ts_text_owner ts_text_owner;

typedef struct ts_storage ts_storage;

// What a higher layer has attached to a storage, such as a copy of it on a card.
typedef struct {
    ts_status (*will_write)(ts_storage *storage);
    void (*forget)(ts_storage *storage); // as it is freed
} ts_link;

// What a kernel worked out from constant operands and may use again, such as packed weights.
typedef struct ts_prepared {
    void (*destroy)(struct ts_prepared *prepared);
} ts_prepared;

static inline void ts_prepared_destroy(ts_prepared *prepared) {
    if (prepared)
        prepared->destroy(prepared);
}

struct ts_storage {
    atomic_int references;
    bool read_only, recycled;
    bool literal;       // a weak scalar has been viewed
    bool has_snapshots; // or has had: see snapshot.h
    ts_device *device;
    char *base;
    size_t bytes;
    void (*destroy)(struct ts_storage *storage);
    ts_text_owner *text; // for strings: what the elements point into
    ts_link *link;
    uint32_t epoch;   // of the GPU function in which it was made, or 0
    int watchers;     // the deferred results that read it
    uint64_t version; // goes up before each write, so a change can be told without a copy
    uint64_t serial;  // what tracers know it by; 0 until one asks
    ts_prepared *_Atomic prepared; // what its device has made of it, such as packed weights
};

// New memory, not cleared. When the device is full: collects, empties the cache, and tries again.
ts_storage *ts_storage_new(ts_device *device, size_t bytes);

// The same in two steps. Until the second, its base is NULL.
ts_storage *ts_storage_new_unfilled(ts_device *device, size_t bytes);
ts_status ts_storage_fill(ts_storage *storage);

// Frees all tensors that are unreachable.
void ts_storage_collect(void);
// Makes full collections come sooner than they usually do.
void ts_storage_limit_garbage(size_t bytes);

// Read-only host memory that belongs to something else, such as a mapped file.
ts_storage *ts_storage_wrap(void *base, size_t bytes, void (*destroy)(ts_storage *storage));

ts_storage *ts_storage_retain(ts_storage *storage);
void ts_storage_release(ts_storage *storage);

// A collector frees unreachable tensors. It is called with the bytes made since it last ran, and
// returns false if those are too few to be worth a collection; when `full` it must collect all.
typedef bool (*ts_collector)(void *context, size_t debt, bool full);

// Sets the collector for allocations made on this thread.
void ts_storage_set_collector(ts_collector collector, void *context);

#endif
