#include "io/store/fetch.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/heap.h"
#include "io/store/bucket/service.h"

// `range` is a header, or NULL.
static ts_status ask(const char *url, const char *range, ts_http_answer *answer) {
    if (ts_is_bucket_url(url))
        return ts_bucket_send(&(ts_bucket_request){"GET", url, .range = range}, answer);
    ts_http_request request = {"GET",
                               url,
                               (const char *[]){range, NULL},
                               .retries = TS_HTTP_RETRIES,
                               .silent_seconds = TS_HTTP_SILENT_SECONDS,
                               .follows_redirects = true};
    return ts_http_send(&request, answer);
}

static bool is_compressed(const ts_http_answer *answer) {
    ts_header_value encoding = ts_http_header(answer, "content-encoding");
    return *encoding.text && strcasecmp(encoding.text, "identity") != 0;
}

// Part of an object that is stored compressed cannot be expanded, so then all of it is asked for.
// An empty object has no ranges at all.
static ts_status ask_for_range(const char *url, int64_t offset, int64_t size,
                               ts_http_answer *answer) {
    char range[80];
    if (offset < 0)
        snprintf(range, sizeof range, "Range: bytes=%" PRId64, offset);
    else if (size < 1)
        snprintf(range, sizeof range, "Range: bytes=%" PRId64 "-", offset);
    else
        snprintf(range, sizeof range, "Range: bytes=%" PRId64 "-%" PRIu64, offset,
                 (uint64_t)offset + (uint64_t)size - 1);
    TS_TRY(ask(url, offset == 0 && size < 0 ? NULL : range, answer));
    if (answer->status != 206 || !is_compressed(answer))
        return TS_OK;
    ts_http_answer_free(answer);
    return ask(url, NULL, answer);
}

// Gives the size of the whole file.
static ts_status require_as_asked(const ts_http_answer *answer, int64_t offset, int64_t size,
                                  int64_t *total) {
    ts_header_value header = ts_http_header(answer, "content-range");
    char *at = header.text + strcspn(header.text, "0123456789");
    int64_t first = strtoll(at, &at, 10);
    int64_t last = *at == '-' ? strtoll(at + 1, &at, 10) : -1;
    *total = *at == '/' ? strtoll(at + 1, NULL, 10) : 0;
    *total = TS_MAX(*total, 0);
    int64_t start = offset < 0 ? TS_MAX(*total + offset, 0) : offset;
    int64_t length = *total - start;
    if (offset >= 0 && size > 0)
        length = TS_MIN(length, size);
    if (is_compressed(answer) || length < 1 || first != start || last != start + length - 1 ||
        answer->body.size != (size_t)length)
        return ts_fail("the server sent another range than was asked for");
    return TS_OK;
}

static ts_status describe(const char *url, const ts_http_answer *answer, ts_http_file *file) {
    if (answer->status == 416)
        return ts_fail("the file is empty or cut off");
    if (answer->status != 200 && answer->status != 206) {
        file->is_denied = ts_bucket_may_hide_missing(answer);
        return ts_is_bucket_url(url) ? ts_bucket_fail(url, answer) : ts_http_fail(answer, "");
    }
    ts_header_value tag = ts_http_header(answer, "etag");
    file->has_tag = *tag.text != 0;
    if (!file->has_tag)
        tag = ts_http_header(answer, "last-modified");
    memcpy(file->edition, tag.text, sizeof file->edition);
    file->size = (int64_t)answer->body.size;
    file->modified = ts_http_time(answer, "last-modified");
    file->now = ts_http_time(answer, "date");
    return TS_OK;
}

ts_status ts_fetch(const char *url, int64_t offset, int64_t size, ts_bytes *bytes,
                   ts_http_file *file) {
    *bytes = (ts_bytes){0};
    *file = (ts_http_file){0};
    ts_http_answer answer;
    TS_TRY(ask_for_range(url, offset, size, &answer));
    bool is_missing = ts_is_bucket_url(url) ? ts_bucket_lacks_key(&answer) : answer.status == 404;
    ts_status status = is_missing ? TS_OK : describe(url, &answer, file);
    if (status == TS_OK && answer.status == 206)
        status = require_as_asked(&answer, offset, size, &file->size);
    if (status == TS_OK && !is_missing) {
        *bytes = answer.body;
        answer.body.data = NULL;
    }
    ts_http_answer_free(&answer);
    return status;
}
