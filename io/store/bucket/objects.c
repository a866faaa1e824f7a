#include "io/store/bucket/objects.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/threads.h"
#include "io/store/bucket/xml.h"
#include "io/store/flight.h"
#include "io/store/stamp.h"

enum { PART_BYTES = 8 << 20, MOST_PARTS = 10000, MOST_TOKEN_BYTES = 4096 };

ts_unique_word ts_unique_word_new(void) {
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) != sizeof bits) {
        bits[0] = (uint64_t)ts_clock_now();
        bits[1] = (uint64_t)getpid();
    }
    ts_unique_word word;
    snprintf(word.text, sizeof word.text, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return word;
}

ts_status ts_texts_add(ts_texts *texts, char *text) {
    char **slot = text ? TS_APPEND(texts->items, texts->count) : NULL;
    if (!slot) {
        free(text);
        return TS_FAILED;
    }
    *slot = text;
    return TS_OK;
}

void ts_texts_free(ts_texts *texts) {
    for (int i = 0; i < texts->count; i++)
        free(texts->items[i]);
    free(texts->items);
    *texts = (ts_texts){0};
}

// After a failure there is no answer to free.
static ts_status send_to_succeed(const ts_bucket_request *request, ts_http_answer *answer) {
    TS_TRY(ts_bucket_send(request, answer));
    if (ts_bucket_has_succeeded(answer))
        return TS_OK;
    ts_bucket_fail(request->url, answer);
    ts_http_answer_free(answer);
    return TS_FAILED;
}

ts_status ts_object_look(const char *url, ts_object_facts *facts) {
    ts_http_answer answer;
    *facts = (ts_object_facts){0};
    TS_TRY(ts_bucket_send(&(ts_bucket_request){"HEAD", url, .is_urgent = true}, &answer));
    ts_status status = TS_OK;
    if (answer.status == 200)
        *facts = (ts_object_facts){ts_bucket_version(url, &answer), ts_bucket_mark(&answer),
                                   ts_http_time(&answer, "last-modified"),
                                   ts_http_time(&answer, "date")};
    else if (answer.status != 404)
        status = ts_bucket_fail(url, &answer);
    if (answer.status == 200 && !*facts->version.text)
        status = ts_fail("the service gives no ETag, which a safe write needs");
    ts_http_answer_free(&answer);
    return status;
}

static ts_status fail_condition(void) {
    return ts_fail_as(TS_ERROR_CHANGED,
                      "another program has written there meanwhile, so nothing was changed");
}

// A request that was sent again may be refused just because it has worked the first time.
static ts_status conclude(ts_object_write *w, const ts_bucket_request *request) {
    ts_http_answer answer;
    TS_TRY(ts_bucket_send(request, &answer));
    ts_status status = TS_OK;
    ts_object_facts facts;
    bool is_refused = answer.status == 412 || ts_bucket_lacks_key(&answer);
    if (ts_bucket_has_succeeded(&answer))
        w->version = ts_bucket_version(w->url, &answer);
    else if (is_refused && w->mark && ts_object_look(w->url, &facts) == TS_OK &&
             strcmp(facts.mark.text, w->mark) == 0)
        w->version = facts.version;
    else if (is_refused && request->condition)
        status = fail_condition();
    else
        status = ts_bucket_fail(w->url, &answer);
    ts_http_answer_free(&answer);
    return status;
}

ts_status ts_object_put(ts_object_write *w, ts_bytes bytes) {
    return conclude(w,
                    &(ts_bucket_request){"PUT", w->url, .condition = w->condition, .mark = w->mark,
                                         .body = bytes, .is_urgent = w->is_urgent});
}

typedef struct {
    const char *url;
    ts_blob *blob;
    int64_t part_bytes, count;
    char *query; // which names the upload
    ts_header_value *tags;
} multipart;

static ts_status begin_multipart(multipart *m, const char *mark) {
    ts_http_answer answer;
    TS_TRY(
        send_to_succeed(&(ts_bucket_request){"POST", m->url, "uploads=", .mark = mark}, &answer));
    char name[MOST_TOKEN_BYTES];
    bool fits = ts_xml_text(answer.body, "UploadId", name, sizeof name);
    ts_http_answer_free(&answer);
    if (!fits || !*name)
        return ts_fail("the service has not begun the upload");
    char *escaped = ts_http_escape(name, "");
    m->query = escaped ? ts_heap_format("uploadId=%s", escaped) : NULL;
    free(escaped);
    return m->query ? TS_OK : TS_FAILED;
}

static ts_status upload_part(void *context, int64_t number) {
    multipart *m = context;
    ts_progress(m, "uploading", (double)number / (double)m->count);
    int64_t offset = number * m->part_bytes;
    ts_bytes part;
    TS_TRY(ts_blob_load(m->blob, offset, TS_MIN(m->part_bytes, m->blob->size - offset), &part));
    char *query = ts_heap_format("partNumber=%" PRId64 "&%s", number + 1, m->query);
    ts_http_answer answer = {0};
    ts_status status = TS_FAILED;
    if (query)
        status = send_to_succeed(&(ts_bucket_request){"PUT", m->url, query, .body = part}, &answer);
    m->tags[number] = ts_http_header(&answer, "etag");
    ts_http_answer_free(&answer);
    free(query);
    free(part.data);
    return status;
}

// Google's multipart uploads take no condition, so there it is looked at just before.
static ts_status condition_at_end(const ts_object_write *w, const char **condition) {
    *condition = w->condition;
    if (!w->condition || (*w->url != 'g' && *w->url != 'G'))
        return TS_OK;
    *condition = NULL;
    ts_object_facts facts;
    TS_TRY(ts_object_look(w->url, &facts));
    return strcmp(facts.version.text, w->condition) == 0 ? TS_OK : fail_condition();
}

static ts_status complete_multipart(const multipart *m, ts_object_write *w) {
    ts_bucket_request request = {"POST", m->url, m->query};
    TS_TRY(condition_at_end(w, &request.condition));
    FILE *out = open_memstream(&request.body.data, &request.body.size);
    if (!out)
        return ts_fail("out of memory");
    fputs("<CompleteMultipartUpload>", out);
    for (int64_t i = 0; i < m->count; i++)
        fprintf(out, "<Part><PartNumber>%" PRId64 "</PartNumber><ETag>%s</ETag></Part>", i + 1,
                m->tags[i].text);
    fputs("</CompleteMultipartUpload>", out);
    ts_status status = fclose(out) ? ts_fail("out of memory") : conclude(w, &request);
    free(request.body.data);
    return status;
}

// Parts are paid for until they are given up. It keeps the failure that led here.
static void abort_multipart(const multipart *m) {
    char message[TS_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", ts_error_message());
    ts_error_code code = ts_error_last_code();
    bool was_masked = ts_interrupt_mask(true);
    ts_http_answer answer;
    ts_bucket_send(&(ts_bucket_request){"DELETE", m->url, m->query}, &answer);
    ts_http_answer_free(&answer);
    ts_interrupt_mask(was_masked);
    ts_error_set("%s", message);
    ts_error_set_code(code);
}

static ts_status upload_in_parts(ts_object_write *w, ts_blob *blob) {
    multipart m = {w->url, blob, TS_MAX(PART_BYTES, ts_divide_up(blob->size, MOST_PARTS))};
    m.count = ts_divide_up(blob->size, m.part_bytes);
    m.tags = ts_heap_zeros((size_t)m.count, sizeof *m.tags);
    ts_status status = m.tags ? begin_multipart(&m, w->mark) : TS_FAILED;
    if (status == TS_OK)
        status = ts_in_flight(m.count, 2 * m.part_bytes, upload_part, &m);
    ts_progress(&m, "uploading", 1);
    if (status == TS_OK)
        status = complete_multipart(&m, w);
    if (status && m.query)
        abort_multipart(&m);
    free(m.query);
    free(m.tags);
    return status;
}

ts_status ts_object_upload(ts_object_write *w, ts_blob *blob) {
    if (blob->size > PART_BYTES)
        return upload_in_parts(w, blob);
    ts_bytes all;
    TS_TRY(ts_blob_load(blob, 0, -1, &all));
    ts_status status = ts_object_put(w, all);
    free(all.data);
    return status;
}

ts_status ts_object_copy(const char *from, const char *to) {
    ts_http_answer answer;
    TS_TRY(send_to_succeed(&(ts_bucket_request){"PUT", to, .copy_source = from}, &answer));
    bool has_copied = strstr(answer.body.data, "CopyObjectResult") != NULL;
    ts_http_answer_free(&answer);
    return has_copied ? TS_OK : ts_fail("the service has not copied an object when asked to");
}

ts_status ts_object_delete(const char *url) {
    ts_http_answer answer;
    TS_TRY(ts_bucket_send(&(ts_bucket_request){"DELETE", url}, &answer));
    bool is_gone = ts_bucket_has_succeeded(&answer) || ts_bucket_lacks_key(&answer);
    ts_status status = is_gone ? TS_OK : ts_bucket_fail(url, &answer);
    ts_http_answer_free(&answer);
    return status;
}

static ts_status add_listed(ts_bytes page, const char *entry, const char *field, const char *start,
                            ts_texts *names) {
    for (ts_bytes inside; ts_xml_next(&page, entry, &inside);) {
        char key[MOST_TOKEN_BYTES];
        if (!ts_xml_text(inside, field, key, sizeof key) || strncmp(key, start, strlen(start)) != 0)
            return ts_fail("the service has listed a key that was not asked for");
        TS_TRY(ts_texts_add(names, ts_heap_format("%s", key + strlen(start))));
    }
    return TS_OK;
}

// Leaves the token of the next page, or none after the last.
static ts_status take_page(ts_bytes page, const char *start, char *token, ts_texts *names) {
    if (!page.data || !strstr(page.data, "ListBucketResult"))
        return ts_fail("the endpoint does not answer as an object store does");
    TS_TRY(add_listed(page, "Contents", "Key", start, names));
    TS_TRY(add_listed(page, "CommonPrefixes", "Prefix", start, names));
    char truncated[16], next[MOST_TOKEN_BYTES];
    ts_xml_text(page, "IsTruncated", truncated, sizeof truncated);
    if (strcmp(truncated, "true") != 0) {
        *token = 0;
        return TS_OK;
    }
    if (!ts_xml_text(page, "NextContinuationToken", next, sizeof next) || !*next ||
        strcmp(next, token) == 0)
        return ts_fail("the service's listing breaks off");
    memcpy(token, next, sizeof next);
    return TS_OK;
}

static ts_status list_page(const char *bucket, const char *start, bool is_deep, char *token,
                           ts_texts *names) {
    char *escaped_start = ts_http_escape(start, ""), *escaped_token = ts_http_escape(token, "");
    char *query = NULL;
    if (escaped_start && escaped_token)
        query = ts_heap_format("%s%s%s%slist-type=2&prefix=%s", *token ? "continuation-token=" : "",
                               escaped_token, *token ? "&" : "", is_deep ? "" : "delimiter=%2F&",
                               escaped_start);
    ts_http_answer answer = {0};
    ts_status status = TS_FAILED;
    if (query && send_to_succeed(&(ts_bucket_request){"GET", bucket, query}, &answer) == TS_OK)
        status = take_page(answer.body, start, token, names);
    ts_http_answer_free(&answer);
    free(query);
    free(escaped_token);
    free(escaped_start);
    return status;
}

ts_status ts_objects_list(const char *prefix, bool is_deep, ts_texts *names) {
    const char *name = strstr(prefix, "://") + 3, *end = name + strcspn(name, "/");
    char *bucket = ts_heap_text(prefix, (size_t)(end - prefix)), token[MOST_TOKEN_BYTES] = "";
    ts_status status = TS_FAILED;
    while (bucket) {
        status = list_page(bucket, end + (*end == '/'), is_deep, token, names);
        if (status || !*token)
            break;
    }
    free(bucket);
    return status ? ts_fail_within("cannot list the bucket") : TS_OK;
}
