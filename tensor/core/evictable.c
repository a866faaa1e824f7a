#include "tensor/core/evictable.h"

pthread_mutex_t ts_eviction_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static ts_evictable *all;

void ts_evictable_remove(ts_evictable *evictable) {
    pthread_mutex_lock(&ts_eviction_lock);
    ts_evictable **at = &all;
    while (*at && *at != evictable)
        at = &(*at)->next;
    if (*at)
        *at = evictable->next;
    pthread_mutex_unlock(&ts_eviction_lock);
}

void ts_evictable_add(ts_evictable *evictable) {
    pthread_mutex_lock(&ts_eviction_lock);
    ts_evictable_remove(evictable);
    evictable->next = all;
    all = evictable;
    pthread_mutex_unlock(&ts_eviction_lock);
}

void ts_evict_all(void) {
    pthread_mutex_lock(&ts_eviction_lock);
    for (; all; all = all->next)
        all->evict(all->owner);
    pthread_mutex_unlock(&ts_eviction_lock);
}
