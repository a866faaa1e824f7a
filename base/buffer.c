#include "base/buffer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/fault.h"
#include "base/heap.h"

// Twice this is the largest block that glibc learns from.
enum { LARGEST_KEPT = 15 << 20 };

// glibc gives the free end of a heap back to the system when that is twice the largest mapped block
// that has been freed: see M_MMAP_THRESHOLD in mallopt(3). A chunk goes through three buffers,
// whose pages would then be new each time. Freeing one larger block, which is never touched,
// prevents that.
static void keep_room_for(size_t size) {
    static _Atomic size_t largest;
    if (size <= largest || size > LARGEST_KEPT)
        return;
    largest = size;
    void *volatile block = malloc(2 * size);
    free(block);
}

char *ts_buffer_new(size_t size) {
    keep_room_for(size);
    char *bytes = ts_fault() ? NULL : malloc(TS_MAX(size, 1));
    return bytes ? bytes : ts_heap_exhausted(size, 1);
}
