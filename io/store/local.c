#include "io/store/local.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/store/recover.h"

typedef struct local_blob {
    ts_blob base;
    ts_place place;
    struct stat identity;
    ts_stamp stamp; // that the file has while it, with the old pages, gives what was opened
    ts_pages old;   // `file` is the file itself, and `keeper` -1 until it is needed
    struct local_blob *next;
} local_blob;

static local_blob *all;
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t reading = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// The second look is for a change that has been given up since the first.
static bool is_unchanged(const local_blob *b) {
    ts_stamp now;
    if (ts_stamp_read(b->old.file, &now) == TS_OK && ts_stamp_equal(now, b->stamp))
        return true;
    if (!ts_patch_is_pending(&b->place, b->old.file, &now) && ts_stamp_read(b->old.file, &now))
        return false;
    return ts_stamp_equal(now, b->stamp);
}

// A write sets the file's time before its bytes, so bytes that pass the check afterwards are old.
static ts_status read_local(ts_blob *blob, int64_t offset, void *bytes, size_t size) {
    const local_blob *b = (local_blob *)blob;
    pthread_rwlock_rdlock(&reading);
    ts_status status = ts_pages_read(&b->old, offset, bytes, size);
    long mishaps = ts_mishap_count();
    if (!is_unchanged(b))
        status = ts_mishap_count() == mishaps ? ts_file_fail_changed("file") : TS_FAILED;
    pthread_rwlock_unlock(&reading);
    return status;
}

static void destroy_local(ts_blob *blob) {
    local_blob *b = (local_blob *)blob, **link = &all;
    pthread_mutex_lock(&listing);
    while (*link && *link != b)
        link = &(*link)->next;
    if (*link)
        *link = b->next;
    pthread_mutex_unlock(&listing);
    if (b->old.file >= 0)
        close(b->old.file);
    if (b->old.keeper >= 0)
        close(b->old.keeper);
    ts_pages_free(&b->old);
    free(b);
}

// The stamp must be from a moment between two commits, so it is the same before and after settling.
// Two files that were written in one tick of the clock may have the same stamp.
ts_version ts_local_version(ts_stamp stamp, uint64_t inode) {
    ts_version version;
    snprintf(version.text, sizeof version.text, "%" PRId64 ":%" PRId64 ":%" PRIu64, stamp.size,
             stamp.modified, inode);
    return version;
}

static ts_status take_stamp(local_blob *b) {
    for (;;) {
        ts_stamp first;
        TS_TRY(ts_stamp_read(b->old.file, &first));
        ts_place in_use = ts_patch_journal_place(&b->place, b->old.file);
        TS_TRY(ts_settle_place(&in_use));
        if (ts_patch_is_pending(&b->place, b->old.file, &b->stamp))
            return TS_OK;
        TS_TRY(ts_stamp_read(b->old.file, &b->stamp));
        if (ts_stamp_equal(first, b->stamp) ||
            !ts_path_exists(ts_place_side(&in_use, "journal").text))
            return TS_OK;
    }
}

static ts_status open_into(local_blob *b, const char *path) {
    TS_TRY(ts_place_find(&b->place, path));
    TS_TRY(ts_settle_place(&b->place)); // first, since undoing may put another file there
    b->old.file = ts_file_open(path, &b->identity);
    if (b->old.file < 0)
        return TS_FAILED;
    TS_TRY(take_stamp(b));
    ts_clock_note(b->stamp.modified);
    b->base.size = b->old.size = b->stamp.size;
    b->base.version = ts_local_version(b->stamp, b->identity.st_ino);
    return ts_file_require_content(b->base.size);
}

ts_blob *ts_local_open(const char *path) {
    local_blob *b = ts_heap_zeros(1, sizeof *b);
    if (!b)
        return NULL;
    b->base = (ts_blob){1, .read = read_local, .destroy = destroy_local};
    b->old.file = b->old.keeper = -1;
    if (open_into(b, path)) {
        destroy_local(&b->base);
        return NULL;
    }
    pthread_mutex_lock(&listing);
    b->next = all;
    all = b;
    pthread_mutex_unlock(&listing);
    return &b->base;
}

void ts_local_stop_readers(void) {
    pthread_rwlock_wrlock(&reading);
    pthread_mutex_lock(&listing);
}

void ts_local_resume_readers(void) {
    pthread_mutex_unlock(&listing);
    pthread_rwlock_unlock(&reading);
}

// One that another process has left behind stays so.
static bool is_current_reader(const local_blob *b, const ts_patch *patch) {
    return ts_file_is_same(&b->identity, &patch->before) &&
           ts_stamp_equal(b->stamp, ts_stamp_of(&patch->before));
}

ts_status ts_local_keep_old_pages(const ts_patch *patch) {
    for (local_blob *b = all; b; b = b->next) {
        if (!is_current_reader(b, patch))
            continue;
        if (b->old.keeper < 0)
            b->old.keeper = ts_place_scratch(&patch->place);
        if (b->old.keeper < 0)
            return TS_FAILED;
        for (int i = 0; i < patch->pages.count; i++)
            TS_TRY(ts_pages_keep(&b->old, patch->pages.numbers[i]));
    }
    return TS_OK;
}

void ts_local_restamp(const ts_patch *patch, ts_stamp stamp) {
    for (local_blob *b = all; b; b = b->next)
        if (is_current_reader(b, patch))
            b->stamp = stamp;
}
