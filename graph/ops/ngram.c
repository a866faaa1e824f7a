// TfIdfVectorizer. Tokens become numbers, and runs of them are looked up in a sorted list.
#include "base/heap.h"
#include "graph/ops/ml.h"
#include "graph/ops/operator.h"

typedef struct {
    const int64_t *tokens;
    int64_t length, step, column;
} gram;

typedef struct {
    ts_prepared base;
    ts_tensor *index, *tokens; // of the pool
    int64_t count, width, longest;
    gram grams[];
} vocabulary;

static void vocabulary_free(ts_prepared *prepared) {
    ts_tensor_release(((vocabulary *)prepared)->index);
    ts_tensor_release(((vocabulary *)prepared)->tokens);
    free(prepared);
}

static int compare_grams(const void *first, const void *second) {
    const gram *a = first, *b = second;
    for (int64_t i = 0; a->length == b->length && i < a->length; i++)
        if (a->tokens[i * a->step] != b->tokens[i * b->step])
            return a->tokens[i * a->step] < b->tokens[i * b->step] ? -1 : 1;
    return (a->length > b->length) - (a->length < b->length);
}

// The pool holds the grams of one token, then those of two, and so on.
static ts_status list_grams(vocabulary *v, const ts_onnx_attribute *starts,
                            const ts_onnx_attribute *columns) {
    for (int length = 1; length <= starts->count; length++) {
        int64_t at = starts->integers[length - 1],
                end = length < starts->count ? starts->integers[length] : v->tokens->size;
        if (at < 0 || at > end || end > v->tokens->size ||
            (end - at) / length > columns->count - v->count)
            return ts_fail("its counts and its indexes do not fit its pool");
        for (; at + length <= end; at += length, v->count++)
            v->grams[v->count] = (gram){TS_ELEMENTS(int64_t, v->tokens) + at, length, 1,
                                        columns->integers[v->count]};
    }
    for (int i = 0; i < columns->count; i++) {
        if (columns->integers[i] < 0 || columns->integers[i] > INT32_MAX)
            return ts_fail("an index is out of range");
        v->width = TS_MAX(v->width, columns->integers[i] + 1);
    }
    v->longest = starts->count;
    qsort(v->grams, (size_t)v->count, sizeof(gram), compare_grams);
    return TS_OK;
}

static ts_prepared *vocabulary_new(ts_invocation *c) {
    const ts_tensor *pool = ts_attribute_needed_tensor(c, "pool_strings pool_int64s");
    const ts_onnx_attribute *starts = ts_attribute(c, "ngram_counts", TS_ATTRIBUTE_INTS),
                            *columns = ts_attribute(c, "ngram_indexes", TS_ATTRIBUTE_INTS);
    if (!starts || !columns)
        return ts_fail_null("it needs ngram_counts and ngram_indexes");
    vocabulary *v = ts_heap_zeros(1, sizeof *v + (size_t)columns->count * sizeof(gram));
    if (!v)
        return NULL;
    v->base.destroy = vocabulary_free;
    v->index = ts_key_index(pool);
    v->tokens = ts_contiguous(ts_key_find(&c->temps, v->index, pool));
    if (v->tokens && list_grams(v, starts, columns) == TS_OK)
        return &v->base;
    vocabulary_free(&v->base);
    return NULL;
}

typedef struct {
    int64_t shortest, longest, most_skipped;
} window;

static void count_row(const vocabulary *v, window w, const int64_t *tokens, int64_t count,
                      float *counts) {
    for (int64_t length = TS_MAX(w.shortest, 1); length <= TS_MIN(w.longest, v->longest); length++)
        for (int64_t step = 1; step <= (length == 1 ? 1 : TS_MIN(w.most_skipped, count) + 1);
             step++)
            for (int64_t at = 0; at + (length - 1) * step < count; at++) {
                const gram *found = bsearch(&(gram){tokens + at, length, step}, v->grams,
                                            (size_t)v->count, sizeof(gram), compare_grams);
                if (found)
                    counts[found->column]++;
            }
}

static ts_tensor *vectorize(ts_invocation *c) {
    enum { TF, IDF, TFIDF };
    ts_temps *t = &c->temps;
    const vocabulary *v = (const vocabulary *)ts_prepare(c, vocabulary_new);
    const ts_tensor *tokens =
                        v ? ts_term_host(t, ts_key_find(t, v->index, c->in[0]), TS_INT64) : NULL,
                    *weights = ts_attribute_tensor(c, "weights");
    window w = {ts_attribute_needed_int(c, "min_gram_length"),
                ts_attribute_needed_int(c, "max_gram_length"),
                ts_attribute_needed_int(c, "max_skip_count")};
    int mode = ts_attribute_choice(c, "mode", "TF IDF TFIDF");
    if (!tokens || tokens->shape.rank > 2)
        return tokens ? ts_fail_null("it needs a row of tokens, or several") : NULL;
    int64_t rows = tokens->shape.rank == 2 ? tokens->shape.dims[0] : 1;
    ts_tensor *y = ts_keep(
        c, ts_zeros(ts_host(), TS_FLOAT32,
                    tokens->shape.rank == 2 ? TS_SHAPE(rows, v->width) : TS_SHAPE(v->width)));
    for (int64_t row = 0; y && row < rows; row++)
        count_row(v, w, TS_ELEMENTS(int64_t, tokens) + row * (tokens->size / rows),
                  tokens->size / rows, TS_ELEMENTS(float, y) + row * v->width);
    y = mode == IDF ? ts_term1(t, TS_OP_sign, y) : y;
    return ts_tensor_retain(weights && mode != TF ? ts_term2(t, TS_OP_multiply, y, weights) : y);
}

const ts_operator ts_ngram_operators[] = {
    {"TfIdfVectorizer", 9, 1, 1, vectorize, .traits = TS_ON_HOST}, {0}};
