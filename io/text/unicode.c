// The unicode module: PCRE2 and utf8proc.
#define PCRE2_CODE_UNIT_WIDTH 8
#include "io/text/unicode.h"

#include <pcre2.h>
#include <utf8proc.h>

#include "base/heap.h"

typedef struct {
    ts_pattern base;
    pcre2_code *code;
    pcre2_match_data *match;
    int flags;
} compiled;

static void destroy(ts_pattern *pattern) {
    pcre2_match_data_free(((compiled *)pattern)->match);
    pcre2_code_free(((compiled *)pattern)->code);
    free(pattern);
}

static void fail_with(int code) {
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    ts_error_set("%s", (const char *)reason);
}

static ts_pattern *compile(const char *pattern, int flags) {
    compiled *c = ts_heap_zeros(1, sizeof *c);
    if (!c)
        return NULL;
    int problem = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE at;
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY |
                       (flags & TS_PATTERN_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
    *c = (compiled){
        {destroy},
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &problem, &at, NULL),
        pcre2_match_data_create(1, NULL),
        flags};
    if (c->code && c->match)
        return &c->base;
    destroy(&c->base);
    fail_with(problem);
    ts_error_prefix("the pattern '%.100s'", pattern);
    return NULL;
}

static int find(ts_pattern *pattern, const char *text, ts_span *span) {
    const compiled *c = (const compiled *)pattern;
    int room[2048];
    int result =
        c->flags & TS_PATTERN_LONGEST
            ? pcre2_dfa_match(c->code, (PCRE2_SPTR)text, span->end, span->start, 0, c->match, NULL,
                              room, TS_COUNT(room))
            : pcre2_match(c->code, (PCRE2_SPTR)text, span->end, span->start, 0, c->match, NULL);
    if (result == PCRE2_ERROR_NOMATCH)
        return 0;
    if (result < 0)
        return fail_with(result), -1;
    *span =
        (ts_span){pcre2_get_ovector_pointer(c->match)[0], pcre2_get_ovector_pointer(c->match)[1]};
    span->start = TS_MIN(span->start, span->end);
    return 1;
}

static uint32_t change_case(uint32_t point, bool upper) {
    return (uint32_t)(upper ? utf8proc_toupper : utf8proc_tolower)((utf8proc_int32_t)point);
}

static char *normalize(const char *text, size_t size, bool composed, bool compatible,
                       size_t *made) {
    utf8proc_uint8_t *result = NULL;
    utf8proc_ssize_t length =
        utf8proc_map((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)size, &result,
                     UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                         (compatible ? UTF8PROC_COMPAT : 0));
    *made = (size_t)TS_MAX(length, 0);
    return length < 0 ? ts_fail_null("%s", utf8proc_errmsg(length)) : (char *)result;
}

TS_MODULE_EXPORT(ts_unicode) = {compile, find, change_case, normalize};
