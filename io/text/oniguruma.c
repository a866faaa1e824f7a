// The oniguruma module.
#include "io/text/oniguruma.h"

#include <oniguruma.h>
#include <pthread.h>
#include <string.h>

#include "base/heap.h"

typedef struct {
    ts_pattern base;
    OnigRegex code;
    OnigRegion *match;
} compiled;

static void destroy(ts_pattern *pattern) {
    compiled *c = (compiled *)pattern;
    if (c->match)
        onig_region_free(c->match, 1);
    onig_free(c->code);
    free(c);
}

static void fail_with(int code, OnigErrorInfo *details) {
    OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(reason, code, details);
    ts_error_set("%s", (const char *)reason);
}

static void start(void) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
}

static bool is_utf8(const OnigUChar *text, size_t size) {
    return onigenc_is_valid_mbc_string(ONIG_ENCODING_UTF8, text, text + size);
}

static ts_pattern *compile(const char *pattern) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    const OnigUChar *source = (const OnigUChar *)pattern;
    size_t size = strlen(pattern);
    if (!is_utf8(source, size))
        return ts_fail_null("a pattern is not UTF-8");
    compiled *c = ts_heap_zeros(1, sizeof *c);
    if (!c)
        return NULL;
    c->base.destroy = destroy;
    c->match = onig_region_new();
    OnigErrorInfo details = {0};
    int result = ONIGERR_MEMORY;
    if (c->match)
        result = onig_new(&c->code, source, source + size, ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                          ONIG_SYNTAX_DEFAULT, &details);
    if (result == ONIG_NORMAL)
        return &c->base;
    fail_with(result, &details);
    ts_error_prefix("the pattern '%.100s'", pattern);
    destroy(&c->base);
    return NULL;
}

static int find(ts_pattern *pattern, const char *text, ts_span *span) {
    const compiled *c = (const compiled *)pattern;
    const OnigUChar *first = (const OnigUChar *)text;
    const OnigUChar *end = first + span->end;
    if (span->start == 0 && !is_utf8(first, span->end)) {
        ts_error_set("the text is not UTF-8");
        return -1;
    }
    int result =
        onig_search(c->code, first, end, first + span->start, end, c->match, ONIG_OPTION_NONE);
    if (result == ONIG_MISMATCH)
        return 0;
    if (result < 0) {
        fail_with(result, &(OnigErrorInfo){0});
        return -1;
    }
    span->end = (size_t)c->match->end[0];
    span->start = TS_MIN((size_t)c->match->beg[0], span->end);
    return 1;
}

TS_MODULE_EXPORT(ts_oniguruma) = {compile, find};
