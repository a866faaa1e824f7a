#include "io/store/remote.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/module.h"
#include "base/xxh64.h"
#include "io/store/stamp.h"

// Metadata is read in many small pieces, so those come from a few blocks that are kept.
enum { BLOCK_BYTES = 64 << 10, KEPT_BLOCKS = 64 };

typedef struct {
    ts_blob base;
    char *url;
    ts_http_file file;
    pthread_mutex_t turn;
    struct block {
        int64_t start;
        ts_bytes bytes;
    } blocks[KEPT_BLOCKS];
    int next;
} remote_blob;

static ts_status get(const char *url, int64_t offset, int64_t size, ts_bytes *bytes,
                     ts_http_file *file) {
    static ts_module module = {.name = "http", .package = "libcurl4-openssl-dev"};
    const ts_http *http = ts_module_load(&module);
    *bytes = (ts_bytes){0};
    *file = (ts_http_file){0};
    return http ? http->get(url, offset, size, bytes, file) : TS_FAILED;
}

static ts_status fail_changed(const char *what) {
    ts_file_fail_changed(what);
    ts_error_set("the %s has changed on its server since it was opened: open it again", what);
    ts_error_set_code(TS_ERROR_CHANGED);
    return TS_FAILED;
}

static const int64_t SECOND = 1000000000;

// HTTP gives times in whole seconds. So what was modified in the server's current second can be
// modified again and keep its time, until that second is over.
static ts_status wait_out_second(int64_t answered_at) {
    double waited = 0;
    for (int64_t now = ts_clock_now(); now >= answered_at && now < answered_at + SECOND;
         now = ts_clock_now())
        TS_TRY(ts_pause(&waited));
    return TS_OK;
}

static bool is_unchanged(const ts_http_file *a, const ts_http_file *b) {
    return a->size == b->size &&
           (!*a->edition || !*b->edition || strcmp(a->edition, b->edition) == 0);
}

static ts_status get_part(const remote_blob *b, int64_t offset, int64_t size, ts_bytes *bytes) {
    ts_http_file file;
    ts_status status = get(b->url, offset, size, bytes, &file);
    if (status == TS_OK && bytes->data && is_unchanged(&file, &b->file) &&
        (int64_t)bytes->size == TS_MIN(size, file.size - offset))
        return TS_OK;
    ts_bytes_discard(bytes);
    ts_mishap_add(); // or a reader might take the part for one that is damaged, and do without it
    return status ? TS_FAILED : fail_changed("file");
}

static ts_status read_from_blocks(remote_blob *b, int64_t offset, char *bytes, size_t size) {
    while (size > 0) {
        struct block *k = b->blocks;
        while (k < b->blocks + KEPT_BLOCKS &&
               (offset < k->start || offset - k->start >= (int64_t)k->bytes.size))
            k++;
        if (k == b->blocks + KEPT_BLOCKS) {
            k = &b->blocks[b->next++ % KEPT_BLOCKS];
            free(k->bytes.data);
            TS_TRY(get_part(b, k->start = offset - offset % BLOCK_BYTES, BLOCK_BYTES, &k->bytes));
        }
        size_t taken = TS_MIN(size, k->bytes.size - (size_t)(offset - k->start));
        memcpy(bytes, k->bytes.data + (offset - k->start), taken);
        bytes += taken;
        offset += (int64_t)taken;
        size -= taken;
    }
    return TS_OK;
}

static ts_status read_remote(ts_blob *blob, int64_t offset, void *bytes, size_t size) {
    remote_blob *b = (remote_blob *)blob;
    if (size <= BLOCK_BYTES) {
        pthread_mutex_lock(&b->turn);
        ts_status status = read_from_blocks(b, offset, bytes, size);
        pthread_mutex_unlock(&b->turn);
        return status;
    }
    for (size_t done = 0, piece = (size_t)256 * BLOCK_BYTES; done < size; done += piece) {
        ts_bytes part;
        TS_TRY(get_part(b, offset + (int64_t)done, (int64_t)TS_MIN(piece, size - done), &part));
        memcpy((char *)bytes + done, part.data, part.size);
        free(part.data);
    }
    return TS_OK;
}

static void destroy_remote(ts_blob *blob) {
    remote_blob *b = (remote_blob *)blob;
    for (int i = 0; i < KEPT_BLOCKS; i++)
        free(b->blocks[i].bytes.data);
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
    *b = (remote_blob){{1, file.size, .read = read_remote, .destroy = destroy_remote},
                       copy,
                       file,
                       PTHREAD_MUTEX_INITIALIZER,
                       {{0, first}},
                       1};
    return &b->base;
}

static ts_status get_first_block(const char *url, ts_bytes *first, ts_http_file *file) {
    TS_TRY(get(url, 0, BLOCK_BYTES, first, file));
    bool needs_more = first->data && (int64_t)first->size < file->size;
    if (!needs_more || file->has_tag || file->now == 0 || file->modified != file->now)
        return TS_OK;
    ts_bytes_discard(first);
    TS_TRY(wait_out_second(ts_clock_now()));
    return get(url, 0, BLOCK_BYTES, first, file);
}

ts_blob *ts_remote_blob_open(const char *url) {
    ts_bytes first;
    ts_http_file file;
    if (get_first_block(url, &first, &file))
        return NULL;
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

// What a request for a range of an object gave.
typedef struct {
    char *url;
    int64_t offset, size;
    uint64_t hash; // 0 if there was no such object
} answer;

// A store shows the objects as they were at the end of the second in which it was opened. One with
// an earlier time is as it was then, and one with a later time has changed.
//
// One with that very second may be newer than what was fetched just before it. So the answers of
// that second are kept. If such an object turns up, they are asked for again once the second is
// over, and must be the same. From then on the second is `confirmed`.
typedef struct {
    ts_store base;
    pthread_mutex_t turn;
    uint64_t first_key; // a hash; of the metadata at its top, which is asked for again and again
    ts_http_file first;
    int64_t opened_at; // by our clock
    bool is_confirmed;
    int early_count;
    answer *early;
    char url[];
} remote_store;

static char *url_of(const remote_store *s, const char *key) {
    const char *query = s->url + strcspn(s->url, "?"), *end = query;
    while (end > s->url && end[-1] == '/')
        end--;
    char *url = ts_heap_alloc(strlen(s->url) + 3 * strlen(key) + 2, 1);
    if (!url)
        return NULL;
    char *at = mempcpy(url, s->url, (size_t)(end - s->url));
    *at++ = '/';
    for (const unsigned char *byte = (const unsigned char *)key; *byte; byte++) {
        bool is_plain = (*byte < 128 && isalnum(*byte)) || strchr("/._~-", *byte);
        at += snprintf(at, sizeof "%FF", is_plain ? "%c" : "%%%02X", *byte);
    }
    memcpy(at, query, strlen(query) + 1);
    return url;
}

static uint64_t hash_of(const ts_bytes *bytes) {
    return bytes->data ? ts_xxh64(bytes->data, bytes->size) | 1 : 0;
}

static ts_status require_same_answer(const answer *a, ts_http_file *file) {
    ts_bytes bytes;
    TS_TRY(get(a->url, a->offset, a->size, &bytes, file));
    bool is_same = hash_of(&bytes) == a->hash;
    free(bytes.data);
    return is_same ? TS_OK : fail_changed("store");
}

static ts_status keep_answer(remote_store *s, answer a) {
    a.url = ts_heap_format("%s", a.url);
    answer *kept = a.url ? TS_APPEND(s->early, s->early_count) : NULL;
    if (!kept) {
        free(a.url);
        return TS_FAILED;
    }
    *kept = a;
    return TS_OK;
}

static ts_status confirm_second(remote_store *s) {
    TS_TRY(wait_out_second(s->opened_at));
    for (int i = 0; i < s->early_count; i++) {
        ts_http_file file;
        TS_TRY(require_same_answer(&s->early[i], &file));
        // A server that makes its answers on demand calls each of them new, which tells nothing.
        if (i == 0 && s->first.modified == s->first.now && file.modified == file.now) {
            s->first.now = 0;
            if (!file.has_tag)
                s->first.edition[0] = 0;
        }
    }
    s->is_confirmed = true;
    return TS_OK;
}

// With the store's turn. `asked_at` is when the request was sent.
static ts_status require_as_opened(remote_store *s, const char *key, answer a,
                                   const ts_bytes *bytes, const ts_http_file *file,
                                   int64_t asked_at) {
    if (!s->first_key && !bytes->data)
        return TS_OK;
    if (!s->first_key) {
        s->first_key = ts_hash_text(key);
        s->first = *file;
        s->opened_at = ts_clock_now();
    }
    bool has_times = s->first.now > 0 && s->first.modified > 0;
    bool is_newer =
        s->first.now > 0 && file->modified > s->first.now && file->modified <= file->now;
    bool is_first = s->first_key == ts_hash_text(key);
    if (bytes->data && (is_first ? !is_unchanged(file, &s->first) : is_newer))
        return fail_changed("store");
    if (has_times && asked_at < s->opened_at + SECOND) {
        a.hash = hash_of(bytes);
        TS_TRY(s->is_confirmed ? require_same_answer(&a, &(ts_http_file){0}) : keep_answer(s, a));
    }
    if (has_times && !s->is_confirmed && file->modified == s->first.now)
        return confirm_second(s);
    return TS_OK;
}

static ts_status get_object(ts_store *store, const char *key, int64_t offset, int64_t size,
                            ts_bytes *bytes) {
    remote_store *s = (remote_store *)store;
    char *url = url_of(s, key);
    ts_http_file file;
    *bytes = (ts_bytes){0};
    int64_t asked_at = ts_clock_now();
    ts_status status = url ? get(url, offset, size, bytes, &file) : TS_FAILED;
    bool is_listing = !*key || key[strlen(key) - 1] == '/';
    if (status == TS_OK && !is_listing) {
        pthread_mutex_lock(&s->turn);
        status = require_as_opened(s, key, (answer){url, offset, size}, bytes, &file, asked_at);
        pthread_mutex_unlock(&s->turn);
    }
    free(url);
    if (status)
        return ts_bytes_discard(bytes);
    if (!bytes->data)
        return TS_OK;
    bool is_whole = (int64_t)bytes->size == file.size;
    if (!is_whole)
        offset = 0;
    if (ts_range_resolve((int64_t)bytes->size, &offset, &size))
        return ts_bytes_discard(bytes);
    memmove(bytes->data, bytes->data + offset, (size_t)size);
    bytes->size = (size_t)size;
    return TS_OK;
}

static void destroy_store(ts_store *store) {
    remote_store *s = (remote_store *)store;
    for (int i = 0; i < s->early_count; i++)
        free(s->early[i].url);
    free(s->early);
    free(s);
}

ts_store *ts_remote_store_open(const char *url) {
    remote_store *s = ts_heap_zeros(1, sizeof *s + strlen(url) + 1);
    if (!s)
        return NULL;
    s->base = (ts_store){1, get_object, .destroy = destroy_store};
    s->turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memcpy(s->url, url, strlen(url));
    return &s->base;
}
