// Host memory for tensors. Large blocks are mapped, and cached when freed: a page that has been
// touched before costs nothing, and a new one costs as much as a pass of arithmetic over it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tensor/cpu/kernels.h"
#include "tensor/machine.h"

#ifdef TS_SANITIZE // AddressSanitizer sees overruns only of what comes from malloc
#define MAPPED_FROM ((size_t)1 << 28)
#else
#define MAPPED_FROM ((size_t)1 << 16)
#endif

enum {
    HUGE_PAGE = 2 << 20,
    CACHE_BLOCKS = 256,
    CACHE_BYTES = 512 << 20, // the most that is kept for reuse
    SPARE_BYTES = 32 << 20,  // what may stay cached while the process has to grow
    CHECKED_FROM = 256 << 20,
};

typedef struct {
    void *base;
    size_t bytes;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block cache[CACHE_BLOCKS]; // oldest first
static int cache_count;

// Sixteen sizes to a doubling, so that a tensor that grows slowly still finds its last block.
static size_t size_class(size_t bytes) {
    size_t step = (size_t)1 << (59 - __builtin_clzll(bytes));
    step = TS_MIN(step, (size_t)64 << 20);
    return (bytes + step - 1) / step * step;
}

static void *take_out(ts_device *device, int at) {
    block taken = cache[at];
    device->cached -= taken.bytes;
    memmove(&cache[at], &cache[at + 1], (size_t)(--cache_count - at) * sizeof *cache);
    return taken.base;
}

static void shrink_cache(ts_device *device, size_t bytes, int blocks) {
    while (device->cached > bytes || cache_count > blocks) {
        size_t length = cache[0].bytes;
        munmap(take_out(device, 0), length);
    }
}

// The newest block of that size, which is the likeliest to be in the processor's cache.
static void *reuse(ts_device *device, size_t bytes) {
    void *base = NULL;
    pthread_mutex_lock(&lock);
    for (int i = cache_count - 1; i >= 0 && !base; i--)
        if (cache[i].bytes == bytes)
            base = take_out(device, i);
    size_t cached = device->cached;
    if (!base)
        shrink_cache(device, TS_MAX(cached - TS_MIN(cached, bytes), SPARE_BYTES), CACHE_BLOCKS);
    pthread_mutex_unlock(&lock);
    return base;
}

static void *map(size_t bytes) {
    // Linux grants more than it has, and kills the process when the pages are touched.
    if (bytes >= CHECKED_FROM && bytes > ts_machine_free_memory())
        return NULL;
    size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || !slack)
        return start == MAP_FAILED ? NULL : start;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped)
        munmap(start, skipped);
    munmap(start + skipped + bytes, slack - skipped);
    madvise(start + skipped, bytes, MADV_HUGEPAGE);
    return start + skipped;
}

void *ts_cpu_allocate(ts_device *device, size_t bytes) {
    void *base;
    if (bytes < MAPPED_FROM)
        return posix_memalign(&base, 64, bytes) ? NULL : base;
    base = reuse(device, size_class(bytes));
    return base ? base : map(size_class(bytes));
}

void ts_cpu_release(ts_device *device, void *base, size_t bytes) {
    if (bytes < MAPPED_FROM) {
        free(base);
        return;
    }
    pthread_mutex_lock(&lock);
    cache[cache_count++] = (block){base, size_class(bytes)};
    device->cached += size_class(bytes);
    shrink_cache(device, CACHE_BYTES, CACHE_BLOCKS - 1);
    pthread_mutex_unlock(&lock);
}

void ts_cpu_empty_cache(ts_device *device) {
    pthread_mutex_lock(&lock);
    shrink_cache(device, 0, 0);
    pthread_mutex_unlock(&lock);
}
