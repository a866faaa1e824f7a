// Sequences and optionals.
#include "base/heap.h"
#include "base/threads.h"
#include "graph/ops/body.h"
#include "graph/ops/terms.h"
#include "tensor/ops/join.h"

static const ts_collection *sequence_at(ts_invocation *c, int index) {
    const ts_collection *s = ts_collection_in(c->in[index]);
    return s && s->kind == TS_SEQUENCE ? s : ts_fail_null("input %d must be a sequence", index);
}

static const ts_tensor *tensor_only(const ts_tensor *x) {
    return ts_collection_in(x)
               ? ts_fail_null("it needs a tensor, not %s", ts_value_describe(x).text)
               : x;
}

// `past_end` is 1 where a position may lie after the last item.
static ts_status read_position(ts_invocation *c, int index, const ts_collection *s, int past_end,
                               int *position) {
    if (!s)
        return TS_FAILED;
    int64_t given = ts_input_int(c, index, s->count - 1 + past_end),
            at = given < 0 ? given + s->count : given;
    if (at < 0 || at >= s->count + past_end)
        return ts_fail("position %" PRId64 " is outside a sequence of %d", given, s->count);
    *position = (int)at;
    return TS_OK;
}

static ts_tensor *construct(ts_invocation *c) {
    ts_attribute_int(c, "dtype", 0); // of the items that an empty one does not have
    return ts_collection_from(TS_SEQUENCE, c->in, c->input_count);
}

static ts_tensor *item(ts_invocation *c) {
    const ts_collection *s = sequence_at(c, 0);
    int at;
    return read_position(c, 1, s, 0, &at) ? NULL : ts_tensor_retain(s->items[at]);
}

static ts_tensor *insert(ts_invocation *c) {
    const ts_collection *s = sequence_at(c, 0);
    int at;
    if (read_position(c, 2, s, 1, &at) || !tensor_only(c->in[1]))
        return NULL;
    ts_tensor *result = ts_collection_new(TS_SEQUENCE, (int64_t)s->count + 1);
    for (int i = 0; result && i <= s->count; i++)
        ts_collection_set(&result, i,
                          ts_tensor_retain(i == at ? c->in[1] : s->items[i - (i > at)]));
    return result;
}

static ts_tensor *erase(ts_invocation *c) {
    const ts_collection *s = sequence_at(c, 0);
    int at;
    ts_tensor *result =
        read_position(c, 1, s, 0, &at) ? NULL : ts_collection_new(TS_SEQUENCE, s->count - 1);
    for (int i = 0; result && i < s->count - 1; i++)
        ts_collection_set(&result, i, ts_tensor_retain(s->items[i + (i >= at)]));
    return result;
}

static ts_tensor *length(ts_invocation *c) {
    const ts_collection *s = sequence_at(c, 0);
    return s ? ts_tensor_from(TS_INT64, TS_SCALAR_SHAPE, &(int64_t){s->count}) : NULL;
}

static ts_tensor *join(ts_invocation *c) {
    const ts_collection *s = sequence_at(c, 0);
    int64_t axis = ts_attribute_needed_int(c, "axis");
    bool stacks = ts_attribute_int(c, "new_axis", 0);
    ts_collection *parts =
        s ? ts_collection_in(ts_keep(c, ts_collection_new(TS_SEQUENCE, s->count))) : NULL;
    for (int i = 0; parts && i < s->count; i++) {
        parts->items[i] = ts_to_device(tensor_only(s->items[i]), c->device);
        if (stacks)
            ts_tensor_replace(&parts->items[i], ts_expand_dims(parts->items[i], TS_SHAPE(axis)));
        if (!parts->items[i])
            return NULL;
    }
    return parts ? ts_concat((const ts_tensor *const *)parts->items, s->count, axis) : NULL;
}

// One length is that of every piece but perhaps the last.
static ts_tensor *split(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *given = ts_input(c, 1), *lengths = NULL;
    bool squeezes = !ts_attribute_int(c, "keepdims", 1) && !given;
    int axis;
    if (ts_shape_axis(&x->shape, ts_attribute_int(c, "axis", 0), &axis) ||
        (given && given->shape.rank && !(lengths = ts_term_host(&c->temps, given, TS_INT64))))
        return NULL;
    int64_t total = x->shape.dims[axis], each = lengths ? 1 : ts_input_int(c, 1, 1), start = 0;
    if (each < 1)
        return ts_fail_null("the length of a piece must be positive");
    int64_t count = lengths ? lengths->size : ts_divide_up(total, each);
    ts_tensor *result = ts_collection_new(TS_SEQUENCE, count);
    for (int i = 0; result && i < count; i++) {
        int64_t taken = lengths ? TS_ELEMENTS(int64_t, lengths)[i] : TS_MIN(each, total - start);
        if (taken < 0 || taken > total - start || (i + 1 == count && start + taken < total))
            return ts_tensor_checked(result,
                                     ts_fail("the lengths do not add up to %" PRId64, total));
        ts_tensor *piece = ts_narrow(x, axis, start, taken);
        if (squeezes)
            ts_tensor_replace(&piece, ts_squeeze(piece, TS_SHAPE(axis)));
        ts_collection_set(&result, i, piece);
        start += taken;
    }
    return result;
}

static ts_status start_map(ts_invocation *c, ts_body *body) {
    TS_TRY(ts_body_choose(body, c, "body"));
    const ts_collection *s = sequence_at(c, 0);
    if (!s)
        return TS_FAILED;
    if (body->input_count != c->node->proto->input_count || body->output_count != c->output_count)
        return ts_fail("its inputs and outputs do not match those of its body");
    body->round_count = s->count;
    for (int i = 0; i < c->output_count; i++)
        TS_TRY(ts_tensor_replace(&c->out[i], ts_collection_new(TS_SEQUENCE, s->count)));
    return TS_OK;
}

static ts_status end_map_round(ts_invocation *c, ts_body *body) {
    for (int i = 0; i < c->output_count; i++)
        TS_TRY(ts_collection_set(&c->out[i], (int)body->round, ts_tensor_retain(body->out[i])));
    body->round++;
    return TS_OK;
}

// A tensor among the inputs goes to every round as it is.
static ts_status map(ts_invocation *c, ts_body *body) {
    TS_TRY(body->model ? end_map_round(c, body) : start_map(c, body));
    if (body->round == body->round_count)
        return TS_OK;
    for (int i = 0; i < body->input_count; i++) {
        const ts_collection *s = ts_collection_in(c->in[i]);
        if (s && (s->kind != TS_SEQUENCE || s->count != body->round_count))
            return ts_fail("its sequences differ in length");
        ts_tensor_replace(&body->in[i], ts_tensor_retain(s ? s->items[body->round] : c->in[i]));
    }
    return ts_body_request(body);
}

static bool has_value(const ts_invocation *c) {
    const ts_collection *inner = ts_collection_in(ts_input(c, 0));
    return ts_input(c, 0) && !(inner && inner->kind == TS_NOTHING);
}

static ts_tensor *optional(ts_invocation *c) {
    ts_attribute(c, "type", TS_ATTRIBUTE_TYPE); // of the value that it does not have
    return has_value(c) ? ts_tensor_retain(c->in[0]) : ts_collection_new(TS_NOTHING, 0);
}

static ts_tensor *optional_has(ts_invocation *c) {
    return ts_tensor_from(TS_BOOL, TS_SCALAR_SHAPE, &(bool){has_value(c)});
}

static ts_tensor *optional_get(ts_invocation *c) {
    return has_value(c) ? ts_tensor_retain(c->in[0]) : ts_fail_null("the optional is empty");
}

const ts_operator ts_sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, 1, join, .traits = TS_COLLECTS},
    {"Optional", 15, 0, 1, optional, .traits = TS_COLLECTS},
    {"OptionalGetElement", 15, 1, 1, optional_get, .traits = TS_COLLECTS},
    {"OptionalHasElement", 15, 0, 1, optional_has, .traits = TS_COLLECTS},
    {"SequenceAt", 11, 2, 2, item, .data_inputs = 1, TS_COLLECTS},
    {"SequenceConstruct", 11, 1, TS_MANY, construct},
    {"SequenceEmpty", 11, 0, 0, construct},
    {"SequenceErase", 11, 1, 2, erase, .data_inputs = 1, TS_COLLECTS},
    {"SequenceInsert", 11, 2, 3, insert, .data_inputs = 2, TS_COLLECTS},
    {"SequenceLength", 11, 1, 1, length, .traits = TS_COLLECTS},
    {"SequenceMap", 17, 1, TS_MANY, .traits = TS_COLLECTS, .advance = map},
    {"SplitToSequence", 11, 1, 2, split, .data_inputs = 1},
    {0}};
