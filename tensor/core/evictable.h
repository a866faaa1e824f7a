// What keeps memory on a card between calls and can make it again, such as a model's weights.
#ifndef TS_EVICTABLE_H
#define TS_EVICTABLE_H

#include <pthread.h>

typedef struct ts_evictable {
    void (*evict)(void *owner);
    void *owner;
    struct ts_evictable *next;
} ts_evictable;

// Another thread may take a card's memory back, and holds this lock meanwhile. It is recursive.
extern pthread_mutex_t ts_eviction_lock;

void ts_evictable_add(ts_evictable *evictable);
void ts_evictable_remove(ts_evictable *evictable);

// Evicts and removes them all.
void ts_evict_all(void);

#endif
