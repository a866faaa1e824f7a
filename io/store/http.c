// The http module: requests for ranges through libcurl, retried while a failure may pass.
#include <curl/curl.h>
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
#include "io/store/remote.h"

enum { RETRIES = 6, FIRST_WAIT_MS = 500, STALL_SECONDS = 60, MOST_WAIT_SECONDS = 60 };

typedef struct {
    ts_bytes body;
    size_t room;
    long long first, last, total; // from Content-Range, or -1
    bool is_encoded;
    char tag[TS_EDITION_BYTES], modified[TS_EDITION_BYTES], date[TS_EDITION_BYTES];
    char detail[CURL_ERROR_SIZE];
} reply;

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    reply *r = context;
    if (r->body.size + size >= r->room) {
        char *larger = realloc(r->body.data, r->room = 2 * (r->body.size + size) + one);
        if (!larger)
            return 0;
        r->body.data = larger;
    }
    memcpy(r->body.data + r->body.size, bytes, size);
    r->body.size += size;
    return size;
}

// What follows `label` at the start of the line, in any letter case; or NULL.
static const char *after(const char *line, const char *label) {
    return strncasecmp(line, label, strlen(label)) == 0
               ? line + strlen(label) + strspn(line + strlen(label), " \t")
               : NULL;
}

static void keep_value(const char *value, char *kept) {
    if (value)
        snprintf(kept, TS_EDITION_BYTES, "%.*s", (int)strcspn(value, "\r\n"), value);
}

// It also gets the headers of redirections, so each status line starts afresh.
static size_t take_header(char *bytes, size_t one, size_t size, void *context) {
    reply *r = context;
    char line[128], *dash;
    snprintf(line, sizeof line, "%.*s", (int)TS_MIN(size, sizeof line), bytes);
    const char *range = after(line, "content-range:"), *encoding = after(line, "content-encoding:");
    if (after(line, "HTTP/"))
        r->first = r->total = -1, r->is_encoded = false, *r->tag = *r->modified = *r->date = 0;
    keep_value(after(line, "etag:"), r->tag);
    keep_value(after(line, "last-modified:"), r->modified);
    keep_value(after(line, "date:"), r->date);
    if (encoding)
        r->is_encoded = !after(encoding, "identity");
    if (range && (range = after(range, "bytes")) && strchr(range, '/')) {
        r->first = strtoll(range, &dash, 10);
        r->last = strtoll(dash + 1, NULL, 10);
        r->total = strtoll(strchr(range, '/') + 1, NULL, 10);
    }
    return one * size;
}

static int poll_interrupt(void *unused, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)unused, (void)a, (void)b, (void)c, (void)d;
    return ts_interrupt_pending();
}

static pthread_key_t handles;

static void start(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    pthread_key_create(&handles, curl_easy_cleanup);
}

// Each thread keeps a handle, and with it its connections.
static CURL *own_handle(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    CURL *curl = pthread_getspecific(handles);
    if (curl || !(curl = curl_easy_init()))
        return curl;
    pthread_setspecific(handles, curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tshell/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    // Ranges count plain bytes. An object that is stored compressed comes so all the same, and is
    // expanded.
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, poll_interrupt);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return curl;
}

static bool may_pass(CURLcode code, long status) {
    static const CURLcode passing[] = {
        CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT, CURLE_PARTIAL_FILE, CURLE_GOT_NOTHING,
        CURLE_RECV_ERROR,      CURLE_SEND_ERROR,         CURLE_HTTP2,        CURLE_HTTP2_STREAM};
    for (int i = 0; i < TS_COUNT(passing); i++)
        if (code == passing[i])
            return true;
    return code == CURLE_OK && (status == 408 || status == 429 || (status >= 500 && status != 501));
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
    long first = chosen ? strtol(chosen, NULL, 10) : FIRST_WAIT_MS,
         ms = TS_MIN(TS_MAX(first, 0), 1000000) << retry;
    ms = TS_MAX(ms, 1000 * (long)TS_MIN(TS_MAX(asked, 0), MOST_WAIT_SECONDS));
    for (ms += ms * jitter / 1024; ms > 0 && !ts_interrupt_pending(); ms -= 20)
        nanosleep(&(struct timespec){0, TS_MIN(ms, 20) * 1000000}, NULL);
}

// With CURLOPT_NOSIGNAL, a TLS library that writes to a closed connection may raise SIGPIPE.
static CURLcode perform(CURL *curl) {
    sigset_t broken, before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    CURLcode code = curl_easy_perform(curl);
    sigtimedwait(&broken, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

static ts_status request(CURL *curl, reply *r, long *status) {
    for (int retry = 0;; retry++) {
        r->body.size = 0, r->is_encoded = false;
        CURLcode code = perform(curl);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
        TS_TRY(ts_interrupt_check());
        if (*status == 206 && r->is_encoded)
            return TS_OK; // which is of no use, however it ended
        if (code == CURLE_OK &&
            (*status == 200 || *status == 206 || *status == 404 || *status == 416))
            return TS_OK;
        code ? ts_error_set("%s", *r->detail ? r->detail : curl_easy_strerror(code))
             : ts_error_set("the server answered %ld", *status);
        if (!may_pass(code, *status) || retry == RETRIES)
            return retry ? ts_fail("%s, after %d retries", ts_error_message(), retry) : TS_FAILED;
        if (retry == 2)
            ts_notice("%s; still trying", ts_error_message());
        wait_before(curl, retry);
    }
}

// Part of an object that is stored compressed cannot be expanded, so then all of it is asked for.
static ts_status request_range(CURL *curl, const char *range, reply *r, long *status) {
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, r);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, r);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, r->detail);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    ts_status result = request(curl, r, status);
    if (result == TS_OK && *status == 206 && r->is_encoded) {
        curl_easy_setopt(curl, CURLOPT_RANGE, NULL);
        result = request(curl, r, status);
    }
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    return result;
}

// libcurl refuses the spaces that browsers let pass.
static ts_status set_url(CURL *curl, const char *url) {
    char *encoded = ts_heap_alloc(strlen(url) + 1, 3), *at = encoded;
    if (!encoded)
        return TS_FAILED;
    do
        at = *url == ' ' ? mempcpy(at, "%20", 3) : mempcpy(at, url, 1);
    while (*url++);
    CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, encoded);
    free(encoded);
    return code ? ts_fail("%s", curl_easy_strerror(code)) : TS_OK;
}

static bool is_as_asked(const reply *r, int64_t offset, int64_t size) {
    int64_t first = offset < 0 ? TS_MAX(r->total + offset, 0) : offset,
            length = offset < 0 || size < 1 ? r->total - first : TS_MIN(size, r->total - first);
    return !r->is_encoded && length > 0 && r->first == first && r->last == first + length - 1 &&
           r->body.size == (size_t)length;
}

static ts_status get(const char *url, int64_t offset, int64_t size, ts_bytes *bytes,
                     ts_http_file *file) {
    CURL *curl = own_handle();
    if (!curl)
        return ts_fail("libcurl cannot start");
    reply r = {0};
    long status = 0;
    char range[64];
    snprintf(range, sizeof range,
             offset < 0 ? "%" PRId64
             : size < 1 ? "%" PRId64 "-"
                        : "%" PRId64 "-%" PRIu64,
             offset, (uint64_t)offset + (uint64_t)size - 1);
    ts_status result =
        set_url(curl, url)
            ? TS_FAILED
            : request_range(curl, offset == 0 && size < 0 ? NULL : range, &r, &status);
    if (result == TS_OK && status == 416)
        result = ts_fail("the file is empty or cut off");
    if (result == TS_OK && status == 206 && (r.total < 1 || !is_as_asked(&r, offset, size)))
        result = ts_fail("the server sent another range than was asked for");
    if (result || status == 404) {
        free(r.body.data);
        return result;
    }
    *bytes = (ts_bytes){r.body.data ? r.body.data : calloc(1, 1), r.body.size};
    file->size = status == 206 ? r.total : (int64_t)r.body.size;
    keep_value(*r.tag ? r.tag : r.modified, file->edition);
    file->has_tag = *r.tag != 0;
    file->modified = TS_MAX(curl_getdate(r.modified, NULL), 0);
    file->now = TS_MAX(curl_getdate(r.date, NULL), 0);
    return bytes->data ? TS_OK : ts_fail("out of memory");
}

TS_MODULE_EXPORT(ts_http) = {get};
