// The store of remote.h.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/xxh64.h"
#include "io/store/bucket/redo.h"
#include "io/store/flight.h"
#include "io/store/remote.h"
#include "io/store/stamp.h"

static const int64_t SECOND = 1000000000;

// What a server answers for a key that has no object.
typedef enum { UNTRIED, NOT_FOUND, FORBIDDEN } absence;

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
    bool has_turn, is_confirmed;
    _Atomic absence absence;
    atomic_bool has_told_of_denials;
    int early_count;
    answer *early;
    char url[];
} remote_store;

// The keys in a bucket's URL stand as they are.
static char *url_of(const remote_store *s, const char *key) {
    bool is_bucket = ts_is_bucket_url(s->url);
    const char *query = s->url + strcspn(s->url, is_bucket ? "" : "?"), *end = query;
    while (end > s->url && end[-1] == '/')
        end--;
    char *escaped = is_bucket ? ts_heap_format("%s", key) : ts_http_escape(key, "/");
    char *url = NULL;
    if (escaped)
        url = ts_heap_format("%.*s/%s%s", (int)(end - s->url), s->url, escaped, query);
    free(escaped);
    return url;
}

// A bucket answers 403 for a missing key to those who may not list it. A key that cannot exist
// shows whether this is such a server. It leaves the thread's message alone.
static bool forbids_missing_keys(remote_store *s) {
    if (s->absence == UNTRIED) {
        char message[TS_MESSAGE_SIZE];
        snprintf(message, sizeof message, "%s", ts_error_message());
        char *url = url_of(s, ts_unique_word_new().text);
        ts_bytes bytes = {0};
        ts_http_file file = {0};
        if (url && (ts_fetch(url, 0, 1, &bytes, &file) == TS_OK || file.is_denied))
            s->absence = file.is_denied ? FORBIDDEN : NOT_FOUND;
        free(bytes.data);
        free(url);
        ts_error_set("%s", message);
    }
    return s->absence == FORBIDDEN;
}

static ts_status fetch(remote_store *s, const answer *a, ts_bytes *bytes, ts_http_file *file) {
    if (ts_fetch(a->url, a->offset, a->size, bytes, file) == TS_OK)
        return TS_OK;
    return file->is_denied && forbids_missing_keys(s) ? TS_OK : TS_FAILED;
}

static uint64_t hash_of(const ts_bytes *bytes) {
    return bytes->data ? ts_xxh64(bytes->data, bytes->size) | 1 : 0;
}

static ts_status require_same_answer(remote_store *s, const answer *a, ts_http_file *file) {
    ts_bytes bytes;
    TS_TRY(fetch(s, a, &bytes, file));
    bool is_same = hash_of(&bytes) == a->hash;
    free(bytes.data);
    return is_same ? TS_OK : ts_remote_fail_changed("store");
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

static ts_status confirm_answer(void *store, int64_t number) {
    remote_store *s = store;
    ts_http_file file;
    TS_TRY(require_same_answer(s, &s->early[number], &file));
    // A server that makes its answers on demand calls each of them new, which tells nothing.
    if (number == 0 && s->first.modified == s->first.now && file.modified == file.now) {
        s->first.now = 0;
        if (!file.has_tag)
            s->first.edition[0] = 0;
    }
    return TS_OK;
}

static ts_status confirm_second(remote_store *s) {
    TS_TRY(ts_remote_wait_out_second(s->opened_at));
    TS_TRY(ts_in_flight(s->early_count, 0, confirm_answer, s));
    s->is_confirmed = true;
    return TS_OK;
}

// With the store's turn. `asked_at` is when the request was sent. An early answer that has come too
// late to be confirmed with the others `is_due` for that by itself.
static ts_status require_as_opened(remote_store *s, const char *key, answer a,
                                   const ts_bytes *bytes, const ts_http_file *file,
                                   int64_t asked_at, bool *is_due) {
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
    if (bytes->data && (is_first ? !ts_remote_is_unchanged(file, &s->first) : is_newer))
        return ts_remote_fail_changed("store");
    if (has_times && asked_at < s->opened_at + SECOND) {
        *is_due = s->is_confirmed;
        if (!s->is_confirmed)
            TS_TRY(keep_answer(s, a));
    }
    if (has_times && !s->is_confirmed && file->modified == s->first.now)
        return confirm_second(s);
    return TS_OK;
}

// The top's metadata has been read, so a denial of that is no absence: the permission has ended.
static ts_status check_denial(remote_store *s, const char *key) {
    pthread_mutex_lock(&s->turn);
    bool is_first = s->first_key == ts_hash_text(key);
    pthread_mutex_unlock(&s->turn);
    if (is_first)
        return TS_FAILED;
    bool is_chunk = !ts_key_is_document(key) && !strstr(key, ".tshell-");
    if (is_chunk && !atomic_exchange(&s->has_told_of_denials, true))
        ts_notice("the server answers 403 for missing keys too, so chunks that it denies are taken "
                  "as never written");
    return TS_OK;
}

static ts_status get_checked(remote_store *s, const char *key, answer a, ts_bytes *bytes,
                             ts_http_file *file) {
    int64_t asked_at = ts_clock_now();
    TS_TRY(fetch(s, &a, bytes, file));
    bool is_listing = !*key || key[strlen(key) - 1] == '/';
    if (is_listing || s->has_turn)
        return TS_OK;
    if (file->is_denied)
        TS_TRY(check_denial(s, key));
    bool is_due = false;
    a.hash = hash_of(bytes);
    pthread_mutex_lock(&s->turn);
    ts_status status = require_as_opened(s, key, a, bytes, file, asked_at, &is_due);
    pthread_mutex_unlock(&s->turn);
    TS_TRY(status);
    return is_due ? require_same_answer(s, &a, &(ts_http_file){0}) : TS_OK;
}

static ts_status get_object(ts_store *store, const char *key, int64_t offset, int64_t size,
                            ts_bytes *bytes) {
    remote_store *s = (remote_store *)store;
    char *url = url_of(s, key);
    ts_http_file file;
    *bytes = (ts_bytes){0};
    ts_status status = TS_FAILED;
    if (url)
        status = get_checked(s, key, (answer){url, offset, size}, bytes, &file);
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
    if (offset > 0)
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

ts_store *ts_remote_store_open(const char *url, bool has_turn) {
    remote_store *s = ts_heap_zeros(1, sizeof *s + strlen(url) + 1);
    if (!s)
        return NULL;
    s->base = (ts_store){1, get_object, .destroy = destroy_store, .is_remote = true};
    s->has_turn = has_turn;
    s->turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memcpy(s->url, url, strlen(url));
    return &s->base;
}
