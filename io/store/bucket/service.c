#include "io/store/bucket/service.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/heap.h"
#include "io/store/bucket/signature.h"
#include "io/store/bucket/xml.h"

enum { SCHEME_BYTES = sizeof "s3://" - 1, MOST_KEY_BYTES = 1024, KNOWN_BUCKETS = 64 };

bool ts_is_bucket_url(const char *location) {
    return strncasecmp(location, "s3://", SCHEME_BYTES) == 0 ||
           strncasecmp(location, "gs://", SCHEME_BYTES) == 0;
}

static ts_service service_of(const char *url) {
    return *url == 's' || *url == 'S' ? TS_SERVICE_S3 : TS_SERVICE_GOOGLE;
}

// All that is known before a request is made.
typedef struct {
    ts_bucket_settings settings;
    char bucket[256];
    const char *key;
} target;

// The regions that buckets have turned out to be in.
static struct {
    pthread_mutex_t turn;
    unsigned count;
    struct {
        char bucket[256], region[64];
    } rows[KNOWN_BUCKETS];
} regions = {PTHREAD_MUTEX_INITIALIZER};

static void recall_region(target *t) {
    pthread_mutex_lock(&regions.turn);
    for (int i = 0; i < KNOWN_BUCKETS; i++)
        if (strcmp(regions.rows[i].bucket, t->bucket) == 0)
            memcpy(t->settings.region, regions.rows[i].region, sizeof t->settings.region);
    pthread_mutex_unlock(&regions.turn);
}

static void remember_region(const target *t) {
    pthread_mutex_lock(&regions.turn);
    unsigned row = 0;
    while (row < KNOWN_BUCKETS && strcmp(regions.rows[row].bucket, t->bucket) != 0)
        row++;
    if (row == KNOWN_BUCKETS)
        row = regions.count++ % KNOWN_BUCKETS;
    memcpy(regions.rows[row].bucket, t->bucket, sizeof t->bucket);
    memcpy(regions.rows[row].region, t->settings.region, sizeof t->settings.region);
    pthread_mutex_unlock(&regions.turn);
}

static ts_status find_target(const char *url, target *t) {
    const char *name = url + SCHEME_BYTES;
    size_t length = strcspn(name, "/");
    if (length >= sizeof t->bucket || !ts_is_plain_word(name, length, "-._") || *name == '.')
        return ts_fail("a bucket's name has only letters, digits, dots, hyphens and underscores");
    snprintf(t->bucket, sizeof t->bucket, "%.*s", (int)length, name);
    t->key = name + length + (name[length] == '/');
    if (strlen(t->key) > MOST_KEY_BYTES)
        return ts_fail("a key has at most %d bytes", MOST_KEY_BYTES);
    TS_TRY(ts_bucket_settings_get(service_of(url), &t->settings));
    if (t->settings.service == TS_SERVICE_S3)
        recall_region(t);
    return TS_OK;
}

// Amazon wants the bucket in the host's name, but its certificate covers only plain ones.
static char *address_of(const target *t, const char *query) {
    const ts_bucket_settings *s = &t->settings;
    const char *domain = strncmp(s->region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    char bucket[sizeof s->endpoint + sizeof t->bucket + 2];
    if (*s->endpoint)
        snprintf(bucket, sizeof bucket, "%s/%s", s->endpoint, t->bucket);
    else if (s->service == TS_SERVICE_GOOGLE)
        snprintf(bucket, sizeof bucket, "https://storage.googleapis.com/%s", t->bucket);
    else if (t->bucket[strspn(t->bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        snprintf(bucket, sizeof bucket, "https://s3.%s.%s/%s", s->region, domain, t->bucket);
    else
        snprintf(bucket, sizeof bucket, "https://%s.s3.%s.%s", t->bucket, s->region, domain);
    char *key = ts_http_escape(t->key, "/");
    char *address = key ? ts_heap_format("%s/%s%s%s", bucket, key, *query ? "?" : "", query) : NULL;
    free(key);
    return address;
}

char *ts_bucket_address(const char *url) {
    target t;
    return find_target(url, &t) ? NULL : address_of(&t, "");
}

// With HMAC keys, Google takes either dialect, but no mixture. Amazon's is the one that other tools
// use there. Only Google's own has conditions, and the versions for those.
static const ts_dialect *dialect_for(const target *t, const ts_bucket_request *r) {
    bool needs_own = *t->settings.token || r->condition || strcmp(r->method, "HEAD") == 0;
    if (t->settings.service == TS_SERVICE_GOOGLE && needs_own)
        return &ts_google_dialect;
    return &ts_amazon_dialect;
}

static char *condition_header(const target *t, const char *version) {
    if (t->settings.service == TS_SERVICE_GOOGLE)
        return ts_heap_format("x-goog-if-generation-match:%s", *version ? version : "0");
    return *version ? ts_heap_format("if-match:%s", version) : ts_heap_format("if-none-match:*");
}

static char *copy_header(const ts_dialect *dialect, const char *url) {
    char *source = ts_http_escape(url + SCHEME_BYTES, "/");
    char *line = source ? ts_heap_format("%scopy-source:/%s", dialect->prefix, source) : NULL;
    free(source);
    return line;
}

static ts_status add_signed_headers(const target *t, const ts_bucket_request *r,
                                    const char *address, ts_headers *headers) {
    const ts_dialect *dialect = dialect_for(t, r);
    const char *host = strstr(address, "://") + 3, *path = strchr(host, '/');
    TS_TRY(ts_headers_add(headers, ts_heap_format("host:%.*s", (int)(path - host), host)));
    if (r->condition)
        TS_TRY(ts_headers_add(headers, condition_header(t, r->condition)));
    if (r->mark)
        TS_TRY(
            ts_headers_add(headers, ts_heap_format("%smeta-tshell:%s", dialect->prefix, r->mark)));
    if (r->copy_source)
        TS_TRY(ts_headers_add(headers, copy_header(dialect, r->copy_source)));
    if (t->settings.pays)
        TS_TRY(ts_headers_add(headers, ts_heap_format("x-amz-request-payer:requester")));
    if (!*t->settings.key && !*t->settings.token)
        return TS_OK;
    if (!*t->settings.key)
        return ts_headers_add(headers,
                              ts_heap_format("Authorization: Bearer %s", t->settings.token));
    char *bare_path = ts_heap_text(path, strcspn(path, "?"));
    ts_signed_parts parts = {r->method, bare_path, r->query ? r->query : "", r->body};
    ts_status status = bare_path ? ts_sign(&t->settings, dialect, &parts, headers) : TS_FAILED;
    free(bare_path);
    return status;
}

static ts_status add_plain_headers(const ts_bucket_request *r, ts_headers *headers) {
    if (r->range)
        TS_TRY(ts_headers_add(headers, ts_heap_format("%s", r->range)));
    if (*r->method != 'P')
        return TS_OK;
    TS_TRY(ts_headers_add(headers, ts_heap_format("Content-Type: application/octet-stream")));
    return ts_headers_add(headers, ts_heap_format("Expect:")); // or libcurl would ask first
}

typedef struct {
    char text[64];
} error_code;

static error_code code_of(const ts_http_answer *answer) {
    error_code code = {{0}};
    ts_bytes rest = answer->body, error;
    if (ts_xml_next(&rest, "Error", &error))
        ts_xml_text(error, "Code", code.text, sizeof code.text);
    return code;
}

static bool has_code(const ts_http_answer *answer, const char *code) {
    return strcmp(code_of(answer).text, code) == 0;
}

bool ts_bucket_has_succeeded(const ts_http_answer *answer) {
    return answer->status / 100 == 2 && !*code_of(answer).text;
}

bool ts_bucket_lacks_key(const ts_http_answer *answer) {
    return answer->status == 404 && !has_code(answer, "NoSuchBucket");
}

// A denial that names what is lacking is about an object that is there.
bool ts_bucket_may_hide_missing(const ts_http_answer *answer) {
    return answer->status == 403 && (has_code(answer, "") || has_code(answer, "AccessDenied")) &&
           !strstr(answer->body.data, "kms:") && !strstr(answer->body.data, "s3:GetObject");
}

// For a request that does not give an object's own bytes.
static bool may_pass(const ts_http_answer *answer) {
    static const char *const passing[] = {"RequestTimeout", "InternalError", "SlowDown",
                                          "OperationAborted", "ConditionalRequestConflict"};
    for (int i = 0; i < TS_COUNT(passing); i++)
        if (has_code(answer, passing[i]))
            return true;
    return false;
}

static ts_status send_once(const target *t, const ts_bucket_request *r, ts_http_answer *answer) {
    char *address = address_of(t, r->query ? r->query : "");
    ts_headers headers = {0};
    ts_http_request request = {r->method,
                               address,
                               (const char *const *)headers.lines,
                               r->body,
                               TS_HTTP_RETRIES,
                               TS_HTTP_SILENT_SECONDS,
                               .is_literal = true,
                               .is_urgent = r->is_urgent};
    if (*t->settings.certificates)
        request.certificates = t->settings.certificates;
    if (r->query || strcmp(r->method, "GET") != 0)
        request.may_pass = may_pass;
    bool is_ready = address && add_signed_headers(t, r, address, &headers) == TS_OK &&
                    add_plain_headers(r, &headers) == TS_OK;
    ts_status status = is_ready ? ts_http_send(&request, answer) : TS_FAILED;
    ts_headers_free(&headers);
    free(address);
    return status;
}

// S3 answers a request to the wrong region by naming the right one.
static bool learn_region(target *t, const ts_http_answer *answer) {
    bool is_misplaced = answer->status == 301 || answer->status == 307 || answer->status == 400;
    if (t->settings.service != TS_SERVICE_S3 || !is_misplaced)
        return false;
    ts_header_value region = ts_http_header(answer, "x-amz-bucket-region");
    if (!*region.text)
        ts_xml_text(answer->body, "Region", region.text, sizeof region.text);
    size_t length = strlen(region.text);
    if (length >= sizeof t->settings.region || !ts_is_plain_word(region.text, length, "-") ||
        strcmp(region.text, t->settings.region) == 0)
        return false;
    memcpy(t->settings.region, region.text, length + 1);
    remember_region(t);
    return true;
}

// To anywhere else, a read goes on without credentials, and a write not at all.
static ts_status follow_redirect(const ts_bucket_request *r, ts_http_answer *answer) {
    const char *line = strcasestr(answer->headers.data, "\nlocation:");
    if (answer->status / 100 != 3 || !line || strcmp(r->method, "GET") != 0)
        return TS_OK;
    line += strlen("\nlocation:");
    line += strspn(line, " \t");
    if (strncmp(line, "http://", 7) != 0 && strncmp(line, "https://", 8) != 0)
        return TS_OK;
    char *location = ts_heap_text(line, strcspn(line, "\r\n"));
    ts_http_answer_free(answer);
    ts_http_request request = {"GET",
                               location,
                               (const char *[]){r->range, NULL},
                               .retries = TS_HTTP_RETRIES,
                               .silent_seconds = TS_HTTP_SILENT_SECONDS,
                               .follows_redirects = true};
    ts_status status = location ? ts_http_send(&request, answer) : TS_FAILED;
    free(location);
    return status;
}

ts_status ts_bucket_send(const ts_bucket_request *request, ts_http_answer *answer) {
    target t;
    *answer = (ts_http_answer){0};
    TS_TRY(find_target(request->url, &t));
    TS_TRY(send_once(&t, request, answer));
    if (learn_region(&t, answer)) {
        ts_http_answer_free(answer);
        TS_TRY(send_once(&t, request, answer));
    }
    return follow_redirect(request, answer);
}

ts_header_value ts_bucket_version(const char *url, const ts_http_answer *answer) {
    ts_header_value generation = ts_http_header(answer, "x-goog-generation");
    if (service_of(url) == TS_SERVICE_GOOGLE && *generation.text)
        return generation;
    return ts_http_header(answer, "etag");
}

ts_header_value ts_bucket_mark(const ts_http_answer *answer) {
    ts_header_value mark = ts_http_header(answer, "x-amz-meta-tshell");
    return *mark.text ? mark : ts_http_header(answer, "x-goog-meta-tshell");
}

static const char *advice_for(const ts_bucket_settings *s, const ts_http_answer *answer) {
    bool is_anonymous = !*s->key && !*s->token;
    if (answer->status / 100 == 3)
        return "; credentials and data are not sent on to another address";
    if (answer->status == 501)
        return "; the service may lack the conditional requests that a safe write needs";
    if (answer->status != 401 && answer->status != 403)
        return "";
    if (s->needs_other_program)
        return "; the profile has no keys: set them with aws configure export-credentials";
    if (is_anonymous)
        return "; no credentials are set, and a bucket may also answer so for a missing key";
    if (ts_bucket_may_hide_missing(answer))
        return "; the credentials do not allow it, or the key is missing";
    return "; check the credentials";
}

// Some services repeat what they were sent.
static bool shows_secret(const ts_bucket_settings *s, const char *text) {
    const char *const secrets[] = {s->key, s->secret, s->token};
    for (int i = 0; i < TS_COUNT(secrets); i++)
        if (*secrets[i] && memmem(text, strlen(text), secrets[i], strnlen(secrets[i], 32)))
            return true;
    return strstr(text, "Signature=") != NULL;
}

ts_status ts_bucket_fail(const char *url, const ts_http_answer *answer) {
    target t;
    TS_TRY(find_target(url, &t));
    error_code code = code_of(answer);
    if (strcmp(code.text, "NoSuchBucket") == 0)
        return ts_fail("there is no bucket named '%s' (404 NoSuchBucket)", t.bucket);
    char message[400], said[640];
    if (!ts_xml_text(answer->body, "Message", message, sizeof message) ||
        shows_secret(&t.settings, message))
        *message = 0;
    snprintf(said, sizeof said, "%s%s%s%s%s", *code.text ? " " : "", code.text,
             *message ? ": " : "", message, advice_for(&t.settings, answer));
    for (char *at = said; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 127)
            *at = ' ';
    return ts_http_fail(answer, said);
}
