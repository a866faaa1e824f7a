// einsum, as products of pairs of operands.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "tensor/core/operation.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

// A label is a letter's code, or below TS_MAX_RANK for an axis that "..." stands for.
enum { LABELS = 128, MAX_OPERANDS = 32 };

typedef struct {
    ts_shape labels;
    ts_tensor *tensor;
} term;

typedef struct {
    int count;
    term terms[MAX_OPERANDS];
    ts_shape output;
    int64_t lengths[LABELS];
    int uses[LABELS];
    int spread; // how many axes "..." stands for, at the most
} problem;

static int find(const ts_shape *labels, int64_t label) {
    for (int i = 0; i < labels->rank; i++)
        if (labels->dims[i] == label)
            return i;
    return -1;
}

static ts_status append_spread(ts_shape *labels, int count) {
    for (int i = 0; i < count; i++)
        TS_TRY(ts_shape_append(labels, TS_MAX_RANK - count + i));
    return TS_OK;
}

// Reads the subscripts up to `end`, with "..." standing for `spread` axes.
static ts_status parse_labels(const char *at, const char *end, int spread, ts_shape *labels) {
    for (bool dots = false; at < end; at++) {
        if (!dots && strncmp(at, "...", 3) == 0) {
            TS_TRY(append_spread(labels, spread));
            dots = true;
            at += 2;
        } else if (isascii(*at) && isalpha((unsigned char)*at)) {
            TS_TRY(ts_shape_append(labels, *at));
        } else if (*at != ' ') {
            return ts_fail("'%c' is not a subscript", *at);
        }
    }
    return TS_OK;
}

static ts_status add_term(problem *p, const char *at, const char *end, const ts_tensor *x) {
    term *t = &p->terms[p->count];
    ts_shape letters = {0};
    TS_TRY(parse_labels(at, end, 0, &letters));
    TS_TRY(parse_labels(at, end, TS_MAX(x->shape.rank - letters.rank, 0), &t->labels));
    if (t->labels.rank != x->shape.rank)
        return ts_fail("'%.*s' does not fit shape %s", (int)(end - at), at,
                       ts_shape_format(&x->shape).text);
    p->spread = TS_MAX(p->spread, x->shape.rank - letters.rank);
    for (int i = 0; i < t->labels.rank; i++) {
        int64_t label = t->labels.dims[i], length = x->shape.dims[i], *known = &p->lengths[label];
        bool broadcasts =
            (length == 1 || *known == 1) && x->shape.dims[find(&t->labels, label)] == length;
        if (p->uses[label]++ && length != *known && !broadcasts)
            return ts_fail("subscript '%c' has length %" PRId64 " in shape %s, and %" PRId64
                           " before it",
                           label < TS_MAX_RANK ? '.' : (int)label, length,
                           ts_shape_format(&x->shape).text, *known);
        if (p->uses[label] == 1 || length != 1)
            *known = length;
    }
    p->terms[p->count++].tensor = ts_tensor_retain(x);
    return TS_OK;
}

static ts_status parse_output(problem *p, const char *text) {
    if (!text) {
        TS_TRY(append_spread(&p->output, p->spread));
        for (int label = 'A'; label <= 'z'; label++)
            if (p->uses[label] == 1)
                TS_TRY(ts_shape_append(&p->output, label));
        return TS_OK;
    }
    TS_TRY(parse_labels(text, text + strlen(text), p->spread, &p->output));
    for (int i = 0; i < p->output.rank; i++)
        if (!p->uses[p->output.dims[i]] || find(&p->output, p->output.dims[i]) != i)
            return ts_fail("the output's subscript '%c' is repeated or in no operand",
                           (int)p->output.dims[i]);
    return TS_OK;
}

static ts_status parse(problem *p, const char *equation, const ts_tensor *const *operands,
                       int count) {
    const char *arrow = strstr(equation, "->"), *end = arrow ? arrow : equation + strlen(equation);
    int terms = 1;
    for (const char *at = equation; at < end; at++)
        terms += *at == ',';
    if (terms != count || count > MAX_OPERANDS)
        return ts_fail("it has %d operands, and %d were given (at most %d)", terms, count,
                       MAX_OPERANDS);
    for (const char *at = equation; p->count < count;) {
        const char *stop = p->count + 1 < count ? strchr(at, ',') : end;
        TS_TRY(add_term(p, at, stop, operands[p->count]));
        at = stop + 1;
    }
    return parse_output(p, arrow ? arrow + 2 : NULL);
}

// Views the term with just these labels, in this order, at their full lengths. Adding up the
// strides of a repeated label takes its diagonal.
static ts_status relabel(const problem *p, term *t, const ts_shape *labels) {
    ts_shape shape = *labels;
    int64_t strides[TS_MAX_RANK] = {0};
    for (int i = 0; i < labels->rank; i++)
        shape.dims[i] = p->lengths[labels->dims[i]];
    for (int i = 0; i < t->labels.rank; i++)
        if (t->tensor->shape.dims[i] != 1)
            strides[find(labels, t->labels.dims[i])] += t->tensor->strides[i];
    t->labels = *labels;
    return ts_tensor_replace(&t->tensor, ts_tensor_view(t->tensor, 0, &shape, strides));
}

static bool needed(const problem *p, int64_t label, const term *but, const term *nor) {
    for (const term *t = p->terms; t < p->terms + p->count; t++)
        if (t != but && t != nor && find(&t->labels, label) >= 0)
            return true;
    return find(&p->output, label) >= 0;
}

// Takes diagonals, and sums over the labels that nothing else has.
static ts_status simplify(const problem *p, term *t, ts_dtype dtype) {
    ts_shape distinct = {0}, kept = {0}, axes = {0};
    for (int i = 0; i < t->labels.rank; i++) {
        int64_t label = t->labels.dims[i];
        if (find(&distinct, label) >= 0)
            continue;
        if (needed(p, label, t, NULL))
            kept.dims[kept.rank++] = label;
        else
            axes.dims[axes.rank++] = distinct.rank;
        distinct.dims[distinct.rank++] = label;
    }
    TS_TRY(ts_tensor_replace(&t->tensor, ts_cast(t->tensor, dtype)));
    TS_TRY(relabel(p, t, &distinct));
    t->labels = kept;
    if (axes.rank == 0)
        return TS_OK;
    return ts_tensor_replace(&t->tensor,
                             ts_reduce(TS_REDUCE_sum, t->tensor, (ts_over){&axes, false}, dtype));
}

// The labels of a pair, by the part that they play in a batched matrix product.
typedef enum { BATCH, ROWS, INNER, COLUMNS } part;
typedef struct {
    ts_shape labels[4];
    double sizes[4];
} pairing;

static pairing pair_up(const problem *p, const term *a, const term *b) {
    pairing pair = {.sizes = {1, 1, 1, 1}};
    for (int i = 0; i < a->labels.rank + b->labels.rank; i++) {
        bool in_a = i < a->labels.rank;
        int64_t label = in_a ? a->labels.dims[i] : b->labels.dims[i - a->labels.rank];
        bool shared = find(in_a ? &b->labels : &a->labels, label) >= 0;
        if (shared && !in_a)
            continue;
        part role = in_a ? ROWS : COLUMNS;
        if (shared)
            role = needed(p, label, a, b) ? BATCH : INNER;
        pair.labels[role].dims[pair.labels[role].rank++] = label;
        pair.sizes[role] *= (double)p->lengths[label];
    }
    return pair;
}

static ts_status list_labels(const pairing *pair, part second, part third, ts_shape *labels) {
    *labels = pair->labels[BATCH];
    TS_TRY(ts_shape_extend(labels, &pair->labels[second], 0, pair->labels[second].rank));
    return ts_shape_extend(labels, &pair->labels[third], 0, pair->labels[third].rank);
}

static ts_status as_matrices(const problem *p, term *t, const pairing *pair, part rows,
                             part columns) {
    ts_shape labels;
    TS_TRY(list_labels(pair, rows, columns, &labels));
    TS_TRY(relabel(p, t, &labels));
    int first = pair->labels[BATCH].rank, second = first + pair->labels[rows].rank;
    const ts_shape *s = &t->tensor->shape;
    return ts_tensor_replace(
        &t->tensor,
        ts_reshape(t->tensor, TS_SHAPE(ts_shape_span(s, 0, first), ts_shape_span(s, first, second),
                                       ts_shape_span(s, second, s->rank))));
}

// Leaves the product in `a`.
static ts_status contract(const problem *p, term *a, term *b) {
    pairing pair = pair_up(p, a, b);
    TS_TRY(as_matrices(p, a, &pair, ROWS, INNER));
    TS_TRY(as_matrices(p, b, &pair, INNER, COLUMNS));
    TS_TRY(list_labels(&pair, ROWS, COLUMNS, &a->labels));
    ts_shape shape = a->labels;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = p->lengths[a->labels.dims[i]];
    ts_tensor_replace(&a->tensor, pair.sizes[INNER] == 1
                                      ? ts_binary(TS_OP_multiply, a->tensor, b->tensor)
                                      : ts_matmul(a->tensor, b->tensor));
    return ts_tensor_replace(&a->tensor, ts_reshape(a->tensor, &shape));
}

static ts_status contract_cheapest(problem *p) {
    term *a = &p->terms[0], *b = &p->terms[1];
    double least = INFINITY;
    for (term *first = p->terms; first < p->terms + p->count; first++) {
        for (term *second = first + 1; second < p->terms + p->count; second++) {
            pairing pair = pair_up(p, first, second);
            double size = pair.sizes[BATCH] * pair.sizes[ROWS] * pair.sizes[COLUMNS];
            if (size < least) {
                least = size;
                a = first;
                b = second;
            }
        }
    }
    TS_TRY(contract(p, a, b));
    ts_tensor_release(b->tensor);
    *b = p->terms[--p->count];
    return TS_OK;
}

static ts_status solve(problem *p, ts_dtype dtype) {
    for (int i = 0; i < p->count; i++)
        TS_TRY(simplify(p, &p->terms[i], dtype));
    while (p->count > 1)
        TS_TRY(contract_cheapest(p));
    return relabel(p, p->terms, &p->output);
}

static ts_tensor *einsum(const char *equation, const ts_tensor *const *operands, int count) {
    problem p = {0};
    ts_dtype dtype;
    ts_tensor *result = NULL;
    if (parse(&p, equation, operands, count))
        ts_error_prefix("in '%.80s'", equation);
    else if (!ts_result_dtype(operands, count, &dtype) && !solve(&p, ts_dtype_computed(dtype)))
        result = ts_cast(p.terms[0].tensor, dtype);
    for (int i = 0; i < p.count; i++)
        ts_tensor_release(p.terms[i].tensor);
    return result;
}

ts_tensor *ts_einsum(const char *equation, const ts_tensor *const *operands, int count) {
    return TS_OPERATION(einsum(equation, operands, count), "einsum", .input_count = count,
                        .inputs = operands, TS_SETTINGS(TS_TEXT("equation", equation)));
}
