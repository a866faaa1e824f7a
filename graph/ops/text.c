// Operators on strings.
#include "tensor/core/text.h"

#include <ctype.h>
#include <string.h>

#include "base/heap.h"
#include "graph/ops/ml.h"
#include "graph/ops/operator.h"
#include "io/text/unicode.h"
#include "io/text/utf8.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"

static const ts_tensor *strings_of(ts_invocation *c) {
    return c->in[0]->dtype == TS_STRING ? ts_term_host(&c->temps, c->in[0], TS_STRING)
                                        : ts_fail_null("it needs strings");
}

static ts_tensor *concatenate(ts_invocation *c) {
    return ts_binary(TS_OP_add, strings_of(c), c->in[1]);
}

static ts_tensor *match_whole(ts_invocation *c) {
    const ts_unicode *unicode = ts_unicode_load();
    const ts_tensor *x = strings_of(c);
    ts_pattern *pattern =
        unicode && x ? unicode->compile(ts_attribute_string(c, "pattern", ""), TS_PATTERN_WHOLE)
                     : NULL;
    if (!pattern)
        return NULL;
    ts_tensor *y = ts_tensor_new(ts_host(), TS_BOOL, &x->shape);
    for (int64_t i = 0; y && i < x->size; i++) {
        int found = unicode->find(pattern, ts_text_bytes(ts_text_at(x, i)),
                                  &(ts_span){0, ts_text_length(ts_text_at(x, i))});
        TS_ELEMENTS(bool, y)[i] = found > 0;
        y = ts_tensor_checked(y, found < 0 ? TS_FAILED : TS_OK);
    }
    pattern->destroy(pattern);
    return y;
}

static ts_status set_in_case(const ts_unicode *unicode, const ts_tensor *y, int64_t index,
                             const ts_text *text, bool upper) {
    size_t length = ts_text_length(text), made = 0, read = 1;
    char *bytes = ts_heap_alloc(length + 1, 4);
    uint32_t point;
    for (size_t at = 0;
         bytes && at < length && (read = ts_utf8_decode(text->bytes + at, length - at, &point));
         at += read)
        made += ts_utf8_encode(unicode->change_case(point, upper), bytes + made);
    ts_status status = TS_FAILED;
    if (bytes && read)
        status = ts_text_set(y, index, bytes, made);
    else if (bytes)
        status = ts_fail("string %" PRId64 " is not UTF-8", index);
    free(bytes);
    return status;
}

static ts_tensor *in_case(ts_temps *t, const ts_tensor *x, bool upper) {
    const ts_unicode *unicode = x && x->dtype == TS_STRING ? ts_unicode_load() : NULL;
    ts_tensor *y = unicode ? ts_tensor_new_like(x, &x->shape) : NULL;
    for (int64_t i = 0; y && i < x->size; i++)
        y = ts_tensor_checked(y, set_in_case(unicode, y, i, ts_text_at(x, i), upper));
    return ts_temp(t, y);
}

// When every string is dropped, one empty one is left.
static ts_tensor *normalize_strings(ts_invocation *c) {
    enum { NONE, LOWER, UPPER };
    ts_temps *t = &c->temps;
    const ts_tensor *x = strings_of(c), *stops = ts_attribute_tensor(c, "stopwords");
    int change = ts_attribute_choice(c, "case_change_action", "NONE LOWER UPPER");
    bool exact = ts_attribute_int(c, "is_case_sensitive", 0);
    ts_attribute_string(c, "locale", ""); // Unicode's own mapping serves for all
    if (x && (x->shape.rank < 1 || ts_length_from_end(x, 1) != x->size))
        return ts_fail_null("it needs a vector, or one row");
    if (stops) {
        ts_tensor *index = ts_keep(c, ts_key_index(exact ? stops : in_case(t, stops, false)));
        ts_tensor *places = ts_key_find(t, index, exact ? x : in_case(t, x, false));
        x = ts_keep(c,
                    ts_take(x,
                            ts_keep(c, ts_flat_nonzero(ts_term2(t, TS_OP_equal, places,
                                                                ts_term_integer(t, stops->size)))),
                            -1));
    }
    if (x && x->size == 0)
        return ts_tensor_new_like(x, x->shape.rank == 1 ? TS_SHAPE(1) : TS_SHAPE(1, 1));
    return ts_tensor_retain(
        change == NONE ? x : in_case(t, ts_term_host(t, x, TS_STRING), change == UPPER));
}

// The pieces that strings are cut into.
typedef struct {
    struct piece {
        int64_t string;
        ts_span span;
    } * items;
    int count;
} pieces;

static ts_status add_piece(pieces *p, int64_t string, size_t start, size_t end) {
    struct piece *added = TS_APPEND(p->items, p->count);
    if (added)
        *added = (struct piece){string, {start, end}};
    return added ? TS_OK : TS_FAILED;
}

// A row of pieces for each string, and in `counts` how many it has. With `marks`, they stand
// between the control characters for the start and the end of a text.
static ts_tensor *lay_out(const ts_tensor *x, const pieces *p, const ts_tensor *counts,
                          const char *filler, bool marks) {
    int64_t widest = 0, *each = TS_ELEMENTS(int64_t, counts);
    for (int i = 0; i < p->count; i++) {
        each[p->items[i].string]++;
        widest = TS_MAX(widest, each[p->items[i].string]);
    }
    ts_shape shape = x->shape;
    widest += widest && marks ? 2 : 0;
    ts_tensor *y = ts_shape_append(&shape, widest) ? NULL : ts_tensor_new_like(x, &shape);
    const struct piece *next = p->items;
    for (int64_t i = 0; y && widest && i < y->size; i++) {
        int64_t row = i / widest, column = i % widest - marks;
        const char *bytes = filler;
        if (column < 0)
            bytes = "\2";
        else if (marks && column == each[row])
            bytes = "\3";
        ts_span span = {0, strlen(bytes)};
        if (next && column >= 0 && column < each[row]) {
            bytes = ts_text_bytes(ts_text_at(x, row));
            span = next++->span;
        }
        y = ts_tensor_checked(y, ts_text_set(y, i, bytes + span.start, span.end - span.start));
    }
    return y;
}

static ts_status cut_at_spaces(pieces *p, int64_t string, const char *text, size_t end,
                               int64_t cuts) {
    while (end > 0 && isspace((unsigned char)text[end - 1]))
        end--;
    for (size_t at = 0, start; at < end; cuts--) {
        while (isspace((unsigned char)text[at]))
            at++;
        for (start = at; at < end && (cuts == 0 || !isspace((unsigned char)text[at]));)
            at++;
        TS_TRY(add_piece(p, string, start, at));
    }
    return TS_OK;
}

static ts_status cut_at(pieces *p, int64_t string, const char *text, size_t end,
                        const char *delimiter, int64_t cuts) {
    size_t start = 0;
    for (const char *found;
         cuts-- && (found = memmem(text + start, end - start, delimiter, strlen(delimiter)));) {
        TS_TRY(add_piece(p, string, start, (size_t)(found - text)));
        start = (size_t)(found - text) + strlen(delimiter);
    }
    return end ? add_piece(p, string, start, end) : TS_OK;
}

static ts_tensor *split(ts_invocation *c) {
    const ts_tensor *x = strings_of(c),
                    *counts = ts_keep(c, ts_zeros(ts_host(), TS_INT64, &c->in[0]->shape));
    const char *delimiter = ts_attribute_string(c, "delimiter", "");
    int64_t cuts = TS_MAX(ts_attribute_int(c, "maxsplit", -1), -1);
    pieces p = {0};
    ts_status status = x ? ts_give(c, 1, counts) : TS_FAILED;
    for (int64_t i = 0; status == TS_OK && i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        status = *delimiter
                     ? cut_at(&p, i, ts_text_bytes(text), ts_text_length(text), delimiter, cuts)
                     : cut_at_spaces(&p, i, ts_text_bytes(text), ts_text_length(text), cuts);
    }
    ts_tensor *y = status ? NULL : lay_out(x, &p, counts, "", false);
    free(p.items);
    return y;
}

typedef struct {
    const ts_unicode *unicode;
    const ts_tensor *x;
    int64_t shortest; // in characters
    bool separates;   // the pieces lie between the matches, and are not the matches
} tokenizer;

static bool is_continuation(char byte) {
    return (byte & 0xc0) == 0x80;
}

static ts_status add_token(const tokenizer *k, pieces *p, int64_t string, size_t start,
                           size_t end) {
    int64_t characters = 0;
    for (size_t at = start; at < end; at++)
        characters += !is_continuation(ts_text_bytes(ts_text_at(k->x, string))[at]);
    return characters >= k->shortest ? add_piece(p, string, start, end) : TS_OK;
}

static ts_status cut_piece(const tokenizer *k, ts_pattern *pattern, struct piece whole, pieces *p) {
    const char *text = ts_text_bytes(ts_text_at(k->x, whole.string));
    size_t at = whole.span.start, unused = at;
    while (at < whole.span.end) {
        ts_span match = {at, whole.span.end};
        int found = k->unicode->find(pattern, text, &match);
        if (found < 0)
            return TS_FAILED;
        if (found == 0)
            return k->separates ? add_token(k, p, whole.string, unused, whole.span.end) : TS_OK;
        TS_TRY(k->separates ? add_token(k, p, whole.string, unused, match.start)
                            : add_token(k, p, whole.string, match.start, match.end));
        at = unused = match.end;
        if (match.start == match.end)
            while (++at < whole.span.end && is_continuation(text[at]))
                continue;
    }
    return k->separates ? add_token(k, p, whole.string, unused, whole.span.end) : TS_OK;
}

// Replaces the pieces by those that the pattern cuts them into. An empty one cuts out characters.
static ts_status cut_further(tokenizer k, const char *source, pieces *p) {
    ts_pattern *pattern = k.unicode->compile(*source ? source : "(?s).", TS_PATTERN_LONGEST);
    if (!pattern)
        return TS_FAILED;
    pieces before = *p;
    ts_status status = TS_OK;
    *p = (pieces){0};
    k.separates &= *source != 0;
    for (int i = 0; status == TS_OK && i < before.count; i++)
        status = cut_piece(&k, pattern, before.items[i], p);
    free(before.items);
    pattern->destroy(pattern);
    return status;
}

static ts_tensor *tokenize(ts_invocation *c) {
    const ts_onnx_attribute *separators = ts_attribute(c, "separators", TS_ATTRIBUTE_STRINGS),
                            *patterns = separators
                                            ? separators
                                            : ts_attribute(c, "tokenexp", TS_ATTRIBUTE_STRING);
    tokenizer k = {ts_unicode_load(), strings_of(c),
                   TS_MAX(ts_attribute_int(c, "mincharnum", 1), 1), separators};
    const ts_tensor *counts = ts_keep(c, ts_zeros(ts_host(), TS_INT64, &c->in[0]->shape));
    if (!patterns || !k.unicode || !k.x || !counts)
        return patterns ? NULL : ts_fail_null("it needs separators or tokenexp");
    pieces p = {0};
    ts_status status = TS_OK;
    for (int64_t i = 0; status == TS_OK && i < k.x->size; i++)
        status = add_piece(&p, i, 0, ts_text_length(ts_text_at(k.x, i)));
    for (int i = 0; status == TS_OK && i < patterns->count; i++)
        status = cut_further(k, patterns->strings[i], &p);
    ts_tensor *y = status ? NULL
                          : lay_out(k.x, &p, counts, ts_attribute_string(c, "pad_value", ""),
                                    ts_attribute_int(c, "mark", 0));
    free(p.items);
    return y;
}

const ts_operator ts_text_operators[] = {
    {"RegexFullMatch", 20, 1, 1, match_whole, .traits = TS_ON_HOST},
    {"StringConcat", 20, 2, 2, concatenate, .traits = TS_ON_HOST},
    {"StringNormalizer", 10, 1, 1, normalize_strings, .traits = TS_ON_HOST},
    {"StringSplit", 20, 1, 1, split, .traits = TS_ON_HOST},
    {"com.microsoft.Tokenizer", 1, 1, 1, tokenize, .traits = TS_ON_HOST},
    {0}};
