// Host memory for tensors. Large blocks are mapped, and cached when freed: a page that has been
// touched before costs nothing, and a new one costs as much as a pass of arithmetic over it.
// Cached blocks are split and joined, so values whose lives do not overlap share their pages.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/machine.h"
#include "tensor/cpu/kernels.h"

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
    SLAB_BYTES = 16 << 20, // from which small blocks are cut, once as much is in use
};

typedef struct {
    char *base;
    size_t bytes;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block cache[CACHE_BLOCKS]; // oldest first
static int cache_count;

// Sixteen sizes to a doubling, so that a tensor that grows slowly still finds its last block.
static size_t size_class(size_t bytes) {
    size_t step = (size_t)1 << (59 - __builtin_clzll(bytes));
    step = TS_MAX(TS_MIN(step, (size_t)64 << 20), (size_t)sysconf(_SC_PAGESIZE));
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
        size_t excess =
            (device->cached - TS_MIN(device->cached, bytes)) / HUGE_PAGE * HUGE_PAGE + HUGE_PAGE;
        size_t length = cache_count > blocks ? cache[0].bytes : TS_MIN(cache[0].bytes, excess);
        munmap(cache[0].base + cache[0].bytes - length, length);
        cache[0].bytes -= length;
        device->cached -= length;
        if (!cache[0].bytes)
            take_out(device, 0);
    }
}

static void put_in(ts_device *device, block b) {
    cache[cache_count++] = b;
    device->cached += b.bytes;
}

// From the smallest block that is large enough; of several, the newest, which is the likeliest to
// be in the processor's cache.
static void *reuse(ts_device *device, size_t bytes) {
    char *base = NULL;
    pthread_mutex_lock(&lock);
    int best = -1;
    for (int i = 0; i < cache_count; i++)
        if (cache[i].bytes >= bytes && (best < 0 || cache[i].bytes <= cache[best].bytes))
            best = i;
    if (best >= 0) {
        size_t left = cache[best].bytes - bytes;
        base = take_out(device, best);
        if (left)
            put_in(device, (block){base + bytes, left});
    }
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

// A model's many small weights so get huge pages too, and are read a quarter faster. The rest of
// the slab takes no memory until it is used.
static void *cut_from_new_slab(ts_device *device, size_t bytes) {
    char *base = map(SLAB_BYTES);
    if (!base)
        return map(bytes);
    pthread_mutex_lock(&lock);
    shrink_cache(device, CACHE_BYTES, CACHE_BLOCKS - 2);
    put_in(device, (block){base + bytes, SLAB_BYTES - bytes});
    pthread_mutex_unlock(&lock);
    return base;
}

void *ts_cpu_allocate(ts_device *device, size_t bytes) {
    void *base;
    if (bytes < MAPPED_FROM)
        return posix_memalign(&base, 64, bytes) ? NULL : base;
    base = reuse(device, size_class(bytes));
    if (base)
        return base;
    if (size_class(bytes) < HUGE_PAGE && device->live >= SLAB_BYTES)
        return cut_from_new_slab(device, size_class(bytes));
    return map(size_class(bytes));
}

void ts_cpu_release(ts_device *device, void *base, size_t bytes) {
    if (bytes < MAPPED_FROM) {
        free(base);
        return;
    }
    pthread_mutex_lock(&lock);
    block freed = {base, size_class(bytes)};
    for (int i = cache_count - 1; i >= 0; i--)
        if (cache[i].base + cache[i].bytes == freed.base ||
            freed.base + freed.bytes == cache[i].base) {
            freed = (block){TS_MIN(freed.base, cache[i].base), freed.bytes + cache[i].bytes};
            take_out(device, i);
        }
    put_in(device, freed);
    shrink_cache(device, CACHE_BYTES, CACHE_BLOCKS - 1);
    pthread_mutex_unlock(&lock);
}

void ts_cpu_empty_cache(ts_device *device) {
    pthread_mutex_lock(&lock);
    shrink_cache(device, 0, 0);
    pthread_mutex_unlock(&lock);
}
