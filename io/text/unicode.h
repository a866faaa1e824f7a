// Unicode's tables, and the regular expressions of ONNX operators, from the unicode module. Those
// have RE2's syntax, of which Oniguruma reads `$`, `\pL` and the longest match otherwise.
#ifndef TS_UNICODE_H
#define TS_UNICODE_H

#include "base/module.h"
#include "tensor/core/device.h"

// It is freed by its own `destroy`, and serves one thread at a time.
typedef ts_prepared ts_pattern;

enum {
    TS_PATTERN_WHOLE = 1,   // it must match all of the text
    TS_PATTERN_LONGEST = 2, // of the matches that start first, the longest and not Perl's choice
};

// A run of bytes in a text.
typedef struct {
    size_t start, end;
} ts_span;

typedef struct {
    ts_pattern *(*compile)(const char *pattern, int flags);
    // The first match within *span, which it replaces: 1, 0 if there is none, or -1 on a failure.
    int (*find)(ts_pattern *pattern, const char *text, ts_span *span);
    uint32_t (*change_case)(uint32_t point, bool upper);
    // One of the four normal forms, in memory that goes to free().
    char *(*normalize)(const char *text, size_t size, bool composed, bool compatible, size_t *made);
} ts_unicode;

static inline const ts_unicode *ts_unicode_load(void) {
    static ts_module module = {.name = "unicode", .package = "libpcre2-dev and libutf8proc-dev"};
    return ts_module_load(&module);
}

#endif
