// The http module: requests through libcurl, and libcrypto's hashes for signing them.
#include <curl/curl.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <time.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/module.h"
#include "io/store/flight.h"
#include "io/store/http.h"

enum { FIRST_WAIT_MS = 500, MOST_WAIT_SECONDS = 60, MOST_IDLE = 256, MOST_FORESEEN = 64 << 20 };

enum { HURRIED_SECONDS = 10 };

// A handle keeps its connections, so those that are not in use wait here for the next request.
static struct {
    pthread_mutex_t turn;
    pthread_cond_t has_landed;
    int in_flight, idle_count;
    CURL *idle[MOST_IDLE];
} handles = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

// The names that were looked up, and TLS sessions, serve all handles.
static CURLSH *shared;
static pthread_mutex_t shared_turns[CURL_LOCK_DATA_LAST];

static void lock_shared(CURL *curl, curl_lock_data what, curl_lock_access how, void *context) {
    (void)curl, (void)how, (void)context;
    pthread_mutex_lock(&shared_turns[what]);
}

static void unlock_shared(CURL *curl, curl_lock_data what, void *context) {
    (void)curl, (void)context;
    pthread_mutex_unlock(&shared_turns[what]);
}

static void start(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    for (int i = 0; i < TS_COUNT(shared_turns); i++)
        pthread_mutex_init(&shared_turns[i], NULL);
    shared = curl_share_init();
    curl_share_setopt(shared, CURLSHOPT_LOCKFUNC, lock_shared);
    curl_share_setopt(shared, CURLSHOPT_UNLOCKFUNC, unlock_shared);
    curl_share_setopt(shared, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS);
    curl_share_setopt(shared, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
}

// Give it back also if it is NULL.
static CURL *take_handle(bool is_urgent) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    pthread_mutex_lock(&handles.turn);
    while (!is_urgent && handles.in_flight >= ts_flight_limit())
        pthread_cond_wait(&handles.has_landed, &handles.turn);
    handles.in_flight++;
    CURL *curl = handles.idle_count > 0 ? handles.idle[--handles.idle_count] : NULL;
    pthread_mutex_unlock(&handles.turn);
    return curl ? curl : curl_easy_init();
}

static void give_back(CURL *curl) {
    if (curl)
        curl_easy_reset(curl);
    pthread_mutex_lock(&handles.turn);
    handles.in_flight--;
    if (curl && handles.idle_count < MOST_IDLE)
        handles.idle[handles.idle_count++] = curl;
    else
        curl_easy_cleanup(curl);
    pthread_cond_signal(&handles.has_landed);
    pthread_mutex_unlock(&handles.turn);
}

typedef struct {
    CURL *curl;
    const ts_http_request *request;
    ts_http_answer *answer;
    size_t body_room, headers_room;
    time_t sent_at;
    bool has_sunk, sink_has_failed;
    char detail[CURL_ERROR_SIZE];
} transfer;

static bool append(ts_bytes *to, size_t *room, size_t foreseen, const char *bytes, size_t size) {
    if (to->size + size >= *room) {
        size_t wanted = (to->size + size <= foreseen ? foreseen : 2 * (to->size + size)) + 1;
        char *larger = realloc(to->data, wanted);
        if (!larger)
            return false;
        to->data = larger;
        *room = wanted;
    }
    memcpy(to->data + to->size, bytes, size);
    to->size += size;
    to->data[to->size] = 0;
    return true;
}

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    transfer *t = context;
    long status = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &status);
    if (t->request->sink && status / 100 == 2) {
        t->has_sunk = true;
        t->sink_has_failed = t->request->sink(t->request->context, (ts_bytes){bytes, size}, status);
        return t->sink_has_failed ? 0 : one * size;
    }
    curl_off_t length = 0;
    curl_easy_getinfo(t->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    size_t foreseen = (size_t)TS_MIN(TS_MAX(length, 0), MOST_FORESEEN);
    return append(&t->answer->body, &t->body_room, foreseen, bytes, size) ? one * size : 0;
}

// It also gets the headers of redirections, so each status line starts afresh.
static size_t take_header(char *bytes, size_t one, size_t size, void *context) {
    transfer *t = context;
    if (size > 5 && memcmp(bytes, "HTTP/", 5) == 0)
        t->answer->headers.size = 0;
    return append(&t->answer->headers, &t->headers_room, 1024, bytes, size) ? one * size : 0;
}

// A commit or a clearing up goes on after Ctrl-C, but then waits for no server that is in trouble.
static bool is_user_waiting(void) {
    bool was_masked = ts_interrupt_mask(false), is_pending = ts_interrupt_pending();
    ts_interrupt_mask(was_masked);
    return is_pending;
}

static int poll_interrupt(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    const transfer *t = context;
    return ts_interrupt_pending() ||
           (time(NULL) - t->sent_at > HURRIED_SECONDS && is_user_waiting());
}

// Each handle would parse the system's whole bundle, which takes longer than a request. A folder of
// the same certificates is read only as far as needed.
static void set_trust(CURL *curl, const char *certificates) {
    char *folder = NULL;
    curl_easy_getinfo(curl, CURLINFO_CAPATH, &folder);
    if (certificates || folder)
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    if (certificates)
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
}

static void set_method(CURL *curl, const ts_http_request *r) {
    if (strcmp(r->method, "HEAD") == 0) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    } else if (strcmp(r->method, "GET") != 0) {
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, r->method);
    }
    if (strcmp(r->method, "PUT") == 0 || strcmp(r->method, "POST") == 0) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)r->body.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, r->body.data ? r->body.data : "");
    }
}

static void set_options(transfer *t) {
    CURL *curl = t->curl;
    const ts_http_request *r = t->request;
    curl_easy_setopt(curl, CURLOPT_SHARE, shared);
    curl_easy_setopt(curl, CURLOPT_MAXCONNECTS, 2L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tshell/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, (long)r->follows_redirects);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, (long)r->is_literal);
    // Ranges count plain bytes. An object that is stored compressed comes so all the same, and is
    // expanded.
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)r->silent_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)r->silent_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, poll_interrupt);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, t->detail);
    set_trust(curl, r->certificates);
    set_method(curl, r);
}

// libcurl refuses the spaces that browsers let pass.
static ts_status set_url(CURL *curl, const char *url) {
    char *encoded = ts_heap_zeros(strlen(url) + 1, 3), *at = encoded;
    if (!encoded)
        return TS_FAILED;
    for (; *url; url++)
        at = *url == ' ' ? mempcpy(at, "%20", 3) : mempcpy(at, url, 1);
    CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, encoded);
    free(encoded);
    return code ? ts_fail("%s", curl_easy_strerror(code)) : TS_OK;
}

static ts_status set_headers(CURL *curl, const char *const *lines, struct curl_slist **list) {
    for (; lines && *lines; lines++) {
        if (strpbrk(*lines, "\r\n"))
            return ts_fail("a header cannot have a line break in it");
        struct curl_slist *longer = curl_slist_append(*list, *lines);
        if (!longer)
            return ts_fail("out of memory");
        *list = longer;
    }
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, *list);
    return TS_OK;
}

static bool may_pass(const transfer *t, CURLcode code) {
    static const CURLcode passing[] = {
        CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT, CURLE_PARTIAL_FILE, CURLE_GOT_NOTHING,
        CURLE_RECV_ERROR,      CURLE_SEND_ERROR,         CURLE_HTTP2,        CURLE_HTTP2_STREAM};
    if (t->has_sunk)
        return false;
    for (int i = 0; i < TS_COUNT(passing); i++)
        if (code == passing[i])
            return true;
    long status = t->answer->status;
    if (code != CURLE_OK)
        return false;
    if (status == 408 || status == 429 || (status >= 500 && status != 501))
        return true;
    return t->request->may_pass && t->request->may_pass(t->answer);
}

// At least as long as the server asks. Up to a quarter longer, at random, so that many clients do
// not all come back at once.
static void wait_before(CURL *curl, int retry) {
    curl_off_t asked = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &asked);
    const char *chosen = getenv("TSHELL_RETRY_MS");
    uint8_t jitter = 0;
    if (getrandom(&jitter, 1, 0) < 0)
        jitter = 0;
    long first = chosen ? strtol(chosen, NULL, 10) : FIRST_WAIT_MS;
    long ms = TS_MIN(TS_MAX(first, 0), 1000000) << TS_MIN(retry, TS_HTTP_RETRIES);
    ms = TS_MAX(ms, 1000 * (long)TS_MIN(TS_MAX(asked, 0), MOST_WAIT_SECONDS));
    for (ms += ms * jitter / 1024; ms > 0 && !is_user_waiting(); ms -= 20)
        nanosleep(&(struct timespec){0, TS_MIN(ms, 20) * 1000000}, NULL);
}

// Dozens of requests may be in the same trouble, and one notice does for them all.
static void note_trouble(void) {
    static _Atomic time_t last;
    time_t now = time(NULL), before = last;
    if (now - before >= 10 && atomic_compare_exchange_strong(&last, &before, now))
        ts_notice("%s; still trying", ts_error_message());
}

// With CURLOPT_NOSIGNAL, a TLS library that writes to a closed connection may raise SIGPIPE.
static CURLcode perform(transfer *t) {
    t->sent_at = time(NULL);
    t->answer->body.size = 0;
    t->answer->headers.size = 0;
    if (!append(&t->answer->body, &t->body_room, 0, "", 0) ||
        !append(&t->answer->headers, &t->headers_room, 0, "", 0))
        return CURLE_OUT_OF_MEMORY;
    sigset_t broken, before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    CURLcode code = curl_easy_perform(t->curl);
    sigtimedwait(&broken, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &t->answer->status);
    return code;
}

// Part of an object that is stored compressed cannot be expanded. The caller sees that from the
// headers, and asks for all of it.
static bool is_part_of_compressed(const ts_http_answer *answer) {
    ts_header_value encoding = ts_http_header(answer, "content-encoding");
    return answer->status == 206 && *encoding.text && strcasecmp(encoding.text, "identity") != 0;
}

static ts_status perform_with_retries(transfer *t) {
    for (int retry = 0;; retry++) {
        CURLcode code = perform(t);
        t->answer->retries = retry;
        TS_TRY(ts_interrupt_check());
        if (t->sink_has_failed)
            return TS_FAILED;
        bool is_last = retry >= t->request->retries || !may_pass(t, code) || is_user_waiting();
        if ((code == CURLE_OK && is_last) || (!t->has_sunk && is_part_of_compressed(t->answer)))
            return TS_OK;
        if (code == CURLE_OK)
            ts_error_set("the server answered %ld", t->answer->status);
        else
            ts_error_set("%s", *t->detail ? t->detail : curl_easy_strerror(code));
        if (is_last)
            return retry ? ts_fail("%s, after %d retries", ts_error_message(), retry) : TS_FAILED;
        if (retry == 2)
            note_trouble();
        wait_before(t->curl, retry);
    }
}

static ts_status send_request(const ts_http_request *request, ts_http_answer *answer) {
    transfer t = {take_handle(request->is_urgent), request, answer};
    struct curl_slist *headers = NULL;
    ts_status status = t.curl ? ts_interrupt_check() : ts_fail("libcurl cannot start");
    if (status == TS_OK) {
        set_options(&t);
        if (set_url(t.curl, request->url) || set_headers(t.curl, request->headers, &headers))
            status = TS_FAILED;
        else
            status = perform_with_retries(&t);
    }
    give_back(t.curl);
    curl_slist_free_all(headers);
    return status;
}

static int64_t parse_time(const char *text) {
    time_t seconds = curl_getdate(text, NULL);
    return TS_MAX(seconds, 0);
}

static void sha256(ts_bytes bytes, uint8_t *digest) {
    SHA256((const uint8_t *)bytes.data, bytes.size, digest);
}

static void hmac_sha256(ts_bytes key, const char *text, uint8_t *digest) {
    HMAC(EVP_sha256(), key.data, (int)key.size, (const uint8_t *)text, strlen(text), digest, NULL);
}

TS_MODULE_EXPORT(ts_http) = {send_request, parse_time, sha256, hmac_sha256};
