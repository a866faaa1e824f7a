#include "io/store/bucket/signature.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/heap.h"

const ts_dialect ts_amazon_dialect = {"x-amz-", "AWS4", "s3", "aws4_request"};
const ts_dialect ts_google_dialect = {"x-goog-", "GOOG4", "storage", "goog4_request"};

ts_status ts_headers_add(ts_headers *headers, char *line) {
    if (!line)
        return TS_FAILED;
    if (headers->count == TS_MOST_HEADERS) {
        free(line);
        return ts_fail("the request has too many headers");
    }
    headers->lines[headers->count++] = line;
    return TS_OK;
}

void ts_headers_free(ts_headers *headers) {
    while (headers->count > 0)
        free(headers->lines[--headers->count]);
}

typedef struct {
    char text[2 * TS_SHA256_BYTES + 1];
} hex_digest;

static hex_digest in_hex(const uint8_t *digest) {
    hex_digest hex;
    for (size_t i = 0; i < TS_SHA256_BYTES; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", digest[i]);
    return hex;
}

static hex_digest hash_of(const ts_http *http, ts_bytes bytes) {
    uint8_t digest[TS_SHA256_BYTES];
    http->sha256(bytes, digest);
    return in_hex(digest);
}

// By name alone: "a:" comes before "a-b:".
static int compare_lines(const void *left, const void *right) {
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    size_t a_length = strcspn(a, ":"), b_length = strcspn(b, ":");
    int order = strncmp(a, b, TS_MIN(a_length, b_length));
    return order ? order : (int)a_length - (int)b_length;
}

// The hash of the canonical request. It also lists the headers' names.
static ts_status hash_request(const ts_http *http, const ts_signed_parts *parts,
                              const ts_headers *headers, const char *body_hash, char *names,
                              hex_digest *hash) {
    ts_bytes request = {0};
    FILE *out = open_memstream(&request.data, &request.size);
    if (!out)
        return ts_fail("out of memory");
    fprintf(out, "%s\n%s\n%s\n", parts->method, parts->path, parts->query);
    char *at = names;
    for (int i = 0; i < headers->count; i++) {
        fprintf(out, "%s\n", headers->lines[i]);
        at = mempcpy(at, headers->lines[i], strcspn(headers->lines[i], ":"));
        *at++ = i + 1 < headers->count ? ';' : 0;
    }
    fprintf(out, "\n%s\n%s", names, body_hash);
    ts_status status = fclose(out) ? ts_fail("out of memory") : TS_OK;
    if (status == TS_OK)
        *hash = hash_of(http, request);
    free(request.data);
    return status;
}

// Each word is signed with what the one before it gave.
static hex_digest sign_in_turn(const ts_http *http, char *key, const char *const *words) {
    uint8_t digest[TS_SHA256_BYTES], next[TS_SHA256_BYTES];
    http->hmac_sha256((ts_bytes){key, strlen(key)}, *words++, digest);
    for (; *words; words++) {
        http->hmac_sha256((ts_bytes){(char *)digest, sizeof digest}, *words, next);
        memcpy(digest, next, sizeof digest);
    }
    return in_hex(digest);
}

ts_status ts_sign(const ts_bucket_settings *s, const ts_dialect *d, const ts_signed_parts *parts,
                  ts_headers *headers) {
    const ts_http *http = ts_http_load();
    if (!http)
        return TS_FAILED;
    char moment[32], day[16];
    struct tm now;
    gmtime_r(&(time_t){time(NULL)}, &now);
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", &now);
    strftime(day, sizeof day, "%Y%m%d", &now);
    hex_digest body_hash = hash_of(http, parts->body), request_hash;
    TS_TRY(ts_headers_add(headers, ts_heap_format("%sdate:%s", d->prefix, moment)));
    TS_TRY(
        ts_headers_add(headers, ts_heap_format("%scontent-sha256:%s", d->prefix, body_hash.text)));
    if (*s->token)
        TS_TRY(ts_headers_add(headers, ts_heap_format("x-amz-security-token:%s", s->token)));
    qsort(headers->lines, (size_t)headers->count, sizeof(char *), compare_lines);
    char names[TS_MOST_HEADERS * 40] = "", scope[128], text[320], key[sizeof s->secret + 8];
    TS_TRY(hash_request(http, parts, headers, body_hash.text, names, &request_hash));
    snprintf(scope, sizeof scope, "%s/%s/%s/%s", day, s->region, d->service, d->ending);
    snprintf(text, sizeof text, "%s-HMAC-SHA256\n%s\n%s\n%s", d->algorithm, moment, scope,
             request_hash.text);
    snprintf(key, sizeof key, "%s%s", d->algorithm, s->secret);
    hex_digest signature = sign_in_turn(
        http, key, (const char *[]){day, s->region, d->service, d->ending, text, NULL});
    return ts_headers_add(
        headers,
        ts_heap_format(
            "Authorization: %s-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
            d->algorithm, s->key, scope, names, signature.text));
}
