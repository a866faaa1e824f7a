#include "io/store/mapping.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/store/recover.h"
#include "io/store/stamp.h"

enum { MAPPED_FROM = 1 << 20, NANOSECONDS_BETWEEN_LOOKS = 1000000 };

// The list only grows and its entries are used again, so that a signal handler can walk it.
typedef struct mapping {
    struct mapping *next;
    char *_Atomic base; // NULL while the entry is free
    atomic_size_t bytes;
    atomic_bool changed;
    _Atomic int64_t looked_at;
    struct stat first;
    char *path;
} mapping;

static mapping *_Atomic mappings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier_action;

static mapping *holding(const char *address) {
    mapping *m = mappings;
    while (m && !(m->base && address >= m->base && address < m->base + m->bytes))
        m = m->next;
    return m;
}

// By its base alone: other threads reuse other entries meanwhile, so their sizes mean nothing.
static mapping *entry_of(const ts_storage *storage) {
    mapping *m = mappings;
    while (m && m->base != storage->base)
        m = m->next;
    return m;
}

// Zeros take the file's place, so that the work can end and its result be refused. Any other fault
// happens again, for whoever handled it before.
static void on_bus_error(int signal, siginfo_t *info, void *context) {
    mapping *m = info->si_code > 0 ? holding(info->si_addr) : NULL;
    (void)context;
    if (m)
        m->changed = true;
    if (m && mmap(m->base, m->bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
                 MAP_FAILED)
        return;
    sigaction(signal, &earlier_action, NULL);
    if (info->si_code <= 0)
        raise(signal);
}

// The caller holds the lock.
static mapping *free_entry(void) {
    mapping *m = mappings;
    while (m && m->base)
        m = m->next;
    if (!m && (m = ts_heap_zeros(1, sizeof *m))) {
        if (!mappings)
            sigaction(SIGBUS,
                      &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
                      &earlier_action);
        m->next = mappings;
        mappings = m;
    }
    return m;
}

static ts_status watch(const ts_storage *storage, const struct stat *info, const char *path) {
    char *own = ts_heap_format("%s", path);
    pthread_mutex_lock(&lock);
    mapping *m = own ? free_entry() : NULL;
    if (m) {
        m->first = *info;
        m->path = own;
        m->bytes = storage->bytes;
        m->changed = false;
        m->base = storage->base;
    }
    pthread_mutex_unlock(&lock);
    if (!m)
        free(own);
    return m ? TS_OK : TS_FAILED;
}

static void unmap(ts_storage *storage) {
    pthread_mutex_lock(&lock);
    mapping *m = entry_of(storage);
    if (m)
        free(m->path), m->base = NULL;
    pthread_mutex_unlock(&lock);
    munmap(storage->base, storage->bytes);
}

static ts_storage *map_whole(int descriptor, const struct stat *info, const char *path) {
    size_t size = (size_t)info->st_size;
    void *base = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (base == MAP_FAILED)
        return ts_file_fail_system(), NULL;
    ts_storage *storage = ts_storage_wrap(base, size, unmap);
    if (storage && watch(storage, info, path) == TS_OK)
        return storage;
    storage ? ts_storage_release(storage) : (void)munmap(base, size);
    return NULL;
}

static void free_copy(ts_storage *storage) {
    free(storage->base);
}

static ts_status read_unchanged(int descriptor, const struct stat *info, void *bytes) {
    ts_stamp after;
    TS_TRY(ts_file_read(descriptor, 0, bytes, (size_t)info->st_size));
    TS_TRY(ts_stamp_read(descriptor, &after));
    return ts_stamp_equal(after, ts_stamp_of(info)) ? TS_OK : ts_file_fail_changed("file");
}

static ts_storage *read_whole(int descriptor, const struct stat *info) {
    void *bytes = ts_heap_alloc((size_t)info->st_size, 1);
    ts_storage *storage = NULL;
    if (bytes && read_unchanged(descriptor, info, bytes) == TS_OK)
        storage = ts_storage_wrap(bytes, (size_t)info->st_size, free_copy);
    if (!storage)
        free(bytes);
    return storage;
}

ts_storage *ts_file_map(const char *path, struct stat *info) {
    int descriptor = ts_settle_path(path) ? -1 : ts_file_open(path, info);
    if (descriptor < 0)
        return NULL;
    ts_storage *storage = NULL;
    if (ts_file_require_content(info->st_size) == TS_OK)
        storage = info->st_size < MAPPED_FROM ? read_whole(descriptor, info)
                                              : map_whole(descriptor, info, path);
    ts_clock_note(ts_stamp_of(info).modified);
    close(descriptor);
    return storage;
}

static mapping *mapping_of(const ts_storage *storage) {
    return storage->destroy == unmap ? entry_of(storage) : NULL;
}

static ts_status require_unchanged(mapping *m, bool looks) {
    struct stat now;
    if (looks && stat(m->path, &now) == 0 && ts_file_is_same(&now, &m->first) &&
        !ts_stamp_equal(ts_stamp_of(&now), ts_stamp_of(&m->first)))
        m->changed = true;
    if (!m->changed)
        return TS_OK;
    ts_error_set("%s has changed since it was opened: open it again", m->path);
    ts_error_set_code(TS_ERROR_CHANGED);
    return TS_FAILED;
}

ts_status ts_file_require_unchanged(const ts_storage *storage) {
    mapping *m = mapping_of(storage);
    return m ? require_unchanged(m, true) : TS_OK;
}

ts_status ts_file_require_lately_unchanged(const ts_storage *storage) {
    mapping *m = mapping_of(storage);
    struct timespec clock;
    if (!m || clock_gettime(CLOCK_MONOTONIC, &clock))
        return TS_OK;
    bool is_due = ts_nanoseconds(clock) - m->looked_at >= NANOSECONDS_BETWEEN_LOOKS;
    if (is_due)
        m->looked_at = ts_nanoseconds(clock);
    return require_unchanged(m, is_due);
}

void ts_file_forget(const ts_storage *file, const void *start, size_t size) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)start % page;
    if (file->destroy == unmap && size >= page)
        madvise((char *)start - before, size + before, MADV_DONTNEED);
}
