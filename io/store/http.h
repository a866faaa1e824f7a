// One HTTP request, which is tried again while its failure may pass. All of this is for any thread.
#ifndef TS_HTTP_H
#define TS_HTTP_H

#include "io/store/blob.h"

enum { TS_HTTP_RETRIES = 6, TS_HTTP_SILENT_SECONDS = 60 };
enum { TS_EDITION_BYTES = 128, TS_SHA256_BYTES = 32 };

typedef struct {
    long status;
    int retries;            // that it took
    ts_bytes body, headers; // each with a zero after it; the headers as their lines came
} ts_http_answer;

typedef struct {
    const char *method, *url;
    const char *const *headers; // lines, and then NULL
    ts_bytes body;              // of a PUT or a POST
    int retries, silent_seconds;
    bool follows_redirects;
    bool is_literal;          // dots in its path are names
    bool is_urgent;           // it does not wait for others to land
    const char *certificates; // a file to trust in place of the system's, or NULL
    // Or NULL. Tells of other answers that may pass than 408, 429 and 5xx.
    bool (*may_pass)(const ts_http_answer *answer);
    // Or NULL. Takes the body of a 2xx answer in pieces. Once it has had any, there is no retry.
    ts_status (*sink)(void *context, ts_bytes piece, long status);
    void *context;
} ts_http_request;

// Any status is an answer. After a failure there is nothing to free.
ts_status ts_http_send(const ts_http_request *request, ts_http_answer *answer);
void ts_http_answer_free(ts_http_answer *answer);

// Fails with the status, and what the server has said about it, which may be empty.
ts_status ts_http_fail(const ts_http_answer *answer, const char *explanation);

typedef struct {
    char text[TS_EDITION_BYTES];
} ts_header_value;

// Empty if there is no such header.
ts_header_value ts_http_header(const ts_http_answer *answer, const char *name);

// A header's time in seconds since 1970, or 0.
int64_t ts_http_time(const ts_http_answer *answer, const char *name);

// Percent-encodes all but letters, digits, -._~ and the characters in `kept`. It goes to free().
char *ts_http_escape(const char *text, const char *kept);

// The table of the http module.
typedef struct {
    ts_status (*send)(const ts_http_request *request, ts_http_answer *answer);
    int64_t (*parse_time)(const char *text);
    void (*sha256)(ts_bytes bytes, uint8_t *digest);
    void (*hmac_sha256)(ts_bytes key, const char *text, uint8_t *digest);
} ts_http;

const ts_http *ts_http_load(void);

#endif
