#include "io/store/remote.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/threads.h"
#include "io/store/flight.h"
#include "io/store/stamp.h"

// Metadata is read in many small pieces, so those come from blocks that are kept. While the pieces
// follow one another, each block is twice as large as the last.
enum { SMALL_READ = 16 << 10, BLOCK_BYTES = 64 << 10, LARGEST_BLOCK = 4 << 20 };
enum { KEPT_BLOCKS = 128, MOST_KEPT_BYTES = 8 << 20 };

// Thousands of joined files may be open. Once all together keep this much, each keeps little.
enum { CROWDED_BYTES = 128 << 20 };
static _Atomic size_t kept_by_all;

// A large read is many requests, since one connection is slower than many.
enum { PIECE_BYTES = 8 << 20 };

typedef struct {
    ts_blob base;
    char *url;
    ts_http_file file;
    pthread_mutex_t turn; // for the fields below
    struct block {
        int64_t start;
        ts_bytes bytes;
    } blocks[KEPT_BLOCKS];
    int newest, in_flight;
} remote_blob;

ts_status ts_remote_fail_changed(const char *what) {
    ts_file_fail_changed(what);
    ts_error_set("the %s has changed on its server since it was opened: open it again", what);
    ts_error_set_code(TS_ERROR_CHANGED);
    return TS_FAILED;
}

static const int64_t SECOND = 1000000000;

ts_status ts_remote_wait_out_second(int64_t answered_at) {
    double waited = 0;
    for (int64_t now = ts_clock_now(); now >= answered_at && now < answered_at + SECOND;
         now = ts_clock_now())
        TS_TRY(ts_pause(&waited));
    return TS_OK;
}

bool ts_remote_is_unchanged(const ts_http_file *a, const ts_http_file *b) {
    return a->size == b->size &&
           (!*a->edition || !*b->edition || strcmp(a->edition, b->edition) == 0);
}

static ts_status get_part(const remote_blob *b, int64_t offset, int64_t size, ts_bytes *bytes) {
    ts_http_file file;
    ts_status status = ts_fetch(b->url, offset, size, bytes, &file);
    if (status == TS_OK && bytes->data && ts_remote_is_unchanged(&file, &b->file) &&
        (int64_t)bytes->size == TS_MIN(size, file.size - offset))
        return TS_OK;
    ts_bytes_discard(bytes);
    ts_mishap_add(); // or a reader might take the part for one that is damaged, and do without it
    return status ? TS_FAILED : ts_remote_fail_changed("file");
}

// With the blob's turn. Gives how many of the first bytes were kept.
static size_t copy_kept(const remote_blob *b, int64_t offset, char *bytes, size_t size) {
    size_t done = 0;
    for (int i = 0; i < KEPT_BLOCKS && done < size; i++) {
        const struct block *k = &b->blocks[i];
        int64_t at = offset + (int64_t)done - k->start;
        if (at < 0 || at >= (int64_t)k->bytes.size)
            continue;
        size_t taken = TS_MIN(size - done, k->bytes.size - (size_t)at);
        memcpy(bytes + done, k->bytes.data + at, taken);
        done += taken;
        i = -1;
    }
    return done;
}

// With the blob's turn. Reads that are in flight together are no sign of what comes next.
static int64_t next_block_size(const remote_blob *b, int64_t start) {
    const struct block *last = &b->blocks[b->newest];
    int64_t size = (int64_t)last->bytes.size, gap = start - last->start - size;
    if (kept_by_all > CROWDED_BYTES || b->in_flight > 0 || gap < -SMALL_READ || gap > size)
        return BLOCK_BYTES;
    return TS_MAX(TS_MIN(2 * size, LARGEST_BLOCK), BLOCK_BYTES);
}

static void drop_block(struct block *block) {
    kept_by_all -= block->bytes.size;
    ts_bytes_discard(&block->bytes);
}

// With the blob's turn. The oldest make room.
static void keep_block(remote_blob *b, struct block block) {
    b->newest = (b->newest + 1) % KEPT_BLOCKS;
    drop_block(&b->blocks[b->newest]);
    b->blocks[b->newest] = block;
    kept_by_all += block.bytes.size;
    size_t total = 0, most = kept_by_all > CROWDED_BYTES ? 4 * BLOCK_BYTES : MOST_KEPT_BYTES;
    for (int age = 0; age < KEPT_BLOCKS; age++) {
        struct block *older = &b->blocks[(b->newest + KEPT_BLOCKS - age) % KEPT_BLOCKS];
        total += older->bytes.size;
        if (total > most)
            drop_block(older);
    }
}

static ts_status read_through_block(remote_blob *b, int64_t offset, char *bytes, size_t size) {
    struct block block = {offset - offset % SMALL_READ};
    pthread_mutex_lock(&b->turn);
    int64_t block_size = next_block_size(b, block.start);
    b->in_flight++;
    pthread_mutex_unlock(&b->turn);
    ts_status status = get_part(b, block.start, block_size, &block.bytes);
    pthread_mutex_lock(&b->turn);
    b->in_flight--;
    if (status == TS_OK) {
        memcpy(bytes, block.bytes.data + (offset - block.start), size);
        keep_block(b, block);
    }
    pthread_mutex_unlock(&b->turn);
    return status;
}

typedef struct {
    const remote_blob *blob;
    int64_t offset, size;
    char *bytes;
} large_read;

static ts_status read_piece(void *context, int64_t number) {
    const large_read *r = context;
    int64_t done = number * PIECE_BYTES;
    ts_bytes part;
    TS_TRY(get_part(r->blob, r->offset + done, TS_MIN(PIECE_BYTES, r->size - done), &part));
    memcpy(r->bytes + done, part.data, part.size);
    free(part.data);
    return TS_OK;
}

static ts_status read_remote(ts_blob *blob, int64_t offset, void *bytes, size_t size) {
    remote_blob *b = (remote_blob *)blob;
    pthread_mutex_lock(&b->turn);
    size_t kept = copy_kept(b, offset, bytes, size);
    pthread_mutex_unlock(&b->turn);
    large_read rest = {b, offset + (int64_t)kept, (int64_t)(size - kept), (char *)bytes + kept};
    if (rest.size == 0)
        return TS_OK;
    if (size <= SMALL_READ)
        return read_through_block(b, rest.offset, rest.bytes, (size_t)rest.size);
    return ts_in_flight(ts_divide_up(rest.size, PIECE_BYTES), PIECE_BYTES, read_piece, &rest);
}

static void destroy_remote(ts_blob *blob) {
    remote_blob *b = (remote_blob *)blob;
    for (int i = 0; i < KEPT_BLOCKS; i++)
        drop_block(&b->blocks[i]);
    pthread_mutex_destroy(&b->turn);
    free(b->url);
    free(b);
}

static ts_blob *new_remote(const char *url, ts_http_file file, ts_bytes first) {
    remote_blob *b = ts_heap_zeros(1, sizeof *b);
    char *copy = b ? ts_heap_format("%s", url) : NULL;
    if (!copy) {
        free(b);
        free(first.data);
        return NULL;
    }
    *b = (remote_blob){.url = copy, file, PTHREAD_MUTEX_INITIALIZER, {{0, first}}};
    b->base =
        (ts_blob){1, file.size, .read = read_remote, .destroy = destroy_remote, .is_remote = true};
    kept_by_all += first.size;
    return &b->base;
}

static ts_status get_first_block(const char *url, ts_bytes *first, ts_http_file *file) {
    TS_TRY(ts_fetch(url, 0, BLOCK_BYTES, first, file));
    bool needs_more = first->data && (int64_t)first->size < file->size;
    if (!needs_more || file->has_tag || file->now == 0 || file->modified != file->now)
        return TS_OK;
    ts_bytes_discard(first);
    TS_TRY(ts_remote_wait_out_second(ts_clock_now()));
    return ts_fetch(url, 0, BLOCK_BYTES, first, file);
}

ts_blob *ts_remote_blob_open(const char *url) {
    ts_bytes first;
    ts_http_file file;
    if (get_first_block(url, &first, &file)) {
        if (file.is_denied)
            ts_error_set_code(TS_ERROR_MISSING); // for all that anyone can tell
        return NULL;
    }
    if (!first.data) {
        ts_error_set("the server has no such file (404)");
        ts_error_set_code(TS_ERROR_MISSING);
        return NULL;
    }
    // A time has whole seconds, so the first bytes count too.
    ts_version version;
    snprintf(version.text, sizeof version.text, "%" PRId64 ":%" PRIx64 ":%s", file.size,
             ts_hash(first.data, TS_MIN(first.size, BLOCK_BYTES)), file.edition);
    ts_blob *blob =
        (int64_t)first.size == file.size ? ts_blob_over(first) : new_remote(url, file, first);
    if (blob)
        blob->version = version;
    return blob;
}
