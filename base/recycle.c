#include "base/recycle.h"

#include <pthread.h>

// A thread's value is the first of its recyclers.
static pthread_key_t recyclers;
static bool has_key;

// They are left without room, since other destructors of the thread may still free tensors.
static void empty_all(void *first) {
    for (ts_recycler *r = first; r; r = r->next) {
        while (r->first) {
            void *block = r->first;
            r->first = *(void **)block;
            free(block);
        }
        r->room = 0;
    }
}

__attribute__((constructor)) static void make_key(void) {
    has_key = pthread_key_create(&recyclers, empty_all) == 0;
}

// A thread that outlives this library must not call into it.
__attribute__((destructor)) static void delete_key(void) {
    if (has_key)
        pthread_key_delete(recyclers);
}

void ts_recycler_refuse(ts_recycler *r, void *block) {
    free(block);
    if (r->started || !has_key)
        return;
    r->started = true;
    r->next = pthread_getspecific(recyclers);
    if (pthread_setspecific(recyclers, r) == 0)
        r->room = TS_RECYCLED_BLOCKS;
}
