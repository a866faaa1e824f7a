// The regular expressions of tokenizers, from the oniguruma module. Those in a tokenizer.json are
// written for that library. The patterns of ONNX operators have another syntax: see unicode.h.
#ifndef TS_ONIGURUMA_H
#define TS_ONIGURUMA_H

#include "io/text/unicode.h"

typedef struct {
    ts_pattern *(*compile)(const char *pattern);
    // The first match within *span, which it replaces: 1, 0 if there is none, or -1 on a failure.
    // A text is checked to be UTF-8 only by the search from its start, which must come first.
    int (*find)(ts_pattern *pattern, const char *text, ts_span *span);
} ts_oniguruma;

static inline const ts_oniguruma *ts_oniguruma_load(void) {
    static ts_module module = {.name = "oniguruma", .package = "libonig-dev"};
    return ts_module_load(&module);
}

#endif
