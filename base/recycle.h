// Small blocks, kept for reuse by the thread that frees them. The collector frees thousands of
// tensors at once, which overflows malloc's own caches and makes each new one slow.
#ifndef TS_RECYCLE_H
#define TS_RECYCLE_H

#include <stdlib.h>

#include "base/fault.h"

#ifdef TS_SANITIZE // AddressSanitizer must see every free
enum { TS_RECYCLED_BLOCKS = 0 };
#else
enum { TS_RECYCLED_BLOCKS = 4096 };
#endif

// Of blocks of one size, which is at least that of a pointer. It is thread-local, starts as zeros,
// and is emptied when its thread ends.
typedef struct ts_recycler {
    void *first;
    int room; // for more blocks; none until it has started
    bool started;
    struct ts_recycler *next; // of the same thread
} ts_recycler;

// Frees a block for which there is no room. The first call starts the recycler.
void ts_recycler_refuse(ts_recycler *r, void *block);

static inline void *ts_recycler_take(ts_recycler *r, size_t size) {
    void *block = r->first;
    if (ts_fault())
        return NULL;
    if (!block)
        return malloc(size);
    r->first = *(void **)block;
    r->room++;
    return block;
}

static inline void ts_recycler_give(ts_recycler *r, void *block) {
    if (r->room == 0) {
        ts_recycler_refuse(r, block);
        return;
    }
    *(void **)block = r->first;
    r->first = block;
    r->room--;
}

#endif
