// Rotary positions.
#include "graph/ops/heads.h"
#include "graph/ops/operator.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"

// Each pair of a head is turned by the token's position in time, in height or in width. The pairs
// of those come in three sections, or take turns for as long as they last.
static ts_tensor *rotate_in_space(ts_invocation *c, const ts_tensor *heads,
                                  const ts_tensor *const *tables, bool interleaved) {
    ts_temps *t = &c->temps;
    ts_list sections = ts_attribute_list(c, "mrope_section");
    int64_t layout = ts_attribute_int(c, "mrope_layout", 0), *n = sections.items;
    const ts_tensor *positions = c->in[1], *angles[2];
    int64_t pairs = ts_length_from_end(tables[0], 1);
    if (sections.count != 3 || layout < 0 || layout > 1 || positions->shape.rank != 3 ||
        tables[0]->shape.rank != 2)
        return ts_fail_null(
            "it needs three sections, a layout of 0 or 1, and three positions each");
    for (int i = 0; i < 3; i++)
        if (n[i] < 0 || n[i] > pairs)
            return ts_fail_null("its sections are out of range");
    ts_tensor *kinds = ts_keep(c, ts_tensor_new(ts_host(), TS_INT64, TS_SHAPE(1, 1, 1, pairs)));
    if (!kinds || n[0] + n[1] + n[2] != pairs)
        return kinds ? ts_fail_null("its sections must add up to %" PRId64, pairs) : NULL;
    int64_t *kind = TS_ELEMENTS(int64_t, kinds);
    for (int64_t i = 0; i < pairs; i++) {
        if (layout == 0)
            kind[i] = (i >= n[0]) + (i >= n[0] + n[1]);
        else
            kind[i] = i / 3 < n[i % 3] ? i % 3 : 0;
    }
    for (int i = 0; i < 2; i++) {
        ts_tensor *all = ts_keep(c, ts_take(tables[i], positions, 0));
        angles[i] = ts_term_at(t, ts_keep(c, ts_take_along_axis(all, kinds, 0)), 0, 0);
    }
    return ts_rotate(t, heads, angles[0], angles[1], interleaved);
}

enum { MICROSOFT_ROTARY, STANDARD_ROTARY, SPATIAL_ROTARY };

// The facts are the positions, once the host has checked them.
static ts_status brief(ts_invocation *c, ts_briefing *briefing) {
    bool standard = ts_variant(c) == STANDARD_ROTARY;
    const ts_tensor *positions = ts_input(c, standard ? 3 : 1),
                    *table = ts_input(c, standard ? 1 : 2);
    int64_t least, most;
    if (!positions || !table || !ts_is_on_host(positions) || positions->dtype != TS_INT64 ||
        positions->shape.rank != 2 || positions->size == 0 || table->shape.rank != 2)
        return TS_OK;
    TS_TRY(ts_integer_range(positions, &least, &most));
    if (least >= 0 && most < table->shape.dims[0])
        briefing->facts = ts_tensor_retain(positions);
    return TS_OK;
}

static const ts_briefer STANDARD_BRIEFER = {1U << 3, brief}, MICROSOFT_BRIEFER = {1U << 1, brief};

static bool is_briefed(ts_invocation *c, const ts_tensor *heads, const ts_tensor *const *tables) {
    ts_briefing *briefing = c->fusion.briefing;
    if (briefing)
        briefing->is_used = ts_rotates_at_once(heads, tables, briefing->facts);
    return briefing && briefing->is_used;
}

// ONNX Runtime's form has its positions second, and one alone is where the sequence starts.
static ts_tensor *rotary_embedding(ts_invocation *c) {
    ts_temps *t = &c->temps;
    bool standard = ts_variant(c) == STANDARD_ROTARY,
         interleaved = ts_attribute_int(c, "interleaved", 0);
    const ts_tensor *x = c->in[0], *const *given = c->in + (standard ? 1 : 2),
                    *positions = ts_input(c, standard ? 3 : 1), *tables[2];
    int64_t count = ts_attribute_int(c, "num_heads", 0),
            turned = ts_attribute_int(c, "rotary_embedding_dim", 0);
    if (ts_attribute_int(c, "is_packed_batching", 0))
        ts_refuse(c, "is_packed_batching is not supported");
    if (ts_attribute_float(c, "scale", 1) != 1)
        ts_refuse(c, "a scale is not supported");
    for (int i = 0; i < 2; i++)
        if (!(tables[i] = ts_keep(
                  c, ts_slice_axis(given[i], -1,
                                   (ts_slice){0, turned > 0 ? turned / 2 : TS_SLICE_OPEN, 1}))))
            return NULL;
    if (count == 0 && x->shape.rank == 3)
        count = x->shape.dims[2] / TS_MAX(2 * tables[0]->shape.dims[tables[0]->shape.rank - 1], 1);
    const ts_tensor *heads = ts_split_heads(t, x, count);
    if (heads && positions && positions->shape.rank < 2 && positions->size == 1 &&
        !(positions = ts_term2(t, TS_OP_add, ts_term_count(t, x, heads->shape.dims[2], 1, 2),
                               ts_term_beside(t, positions, x))))
        return NULL;
    ts_tensor *result;
    if (ts_variant(c) == SPATIAL_ROTARY)
        result = rotate_in_space(c, heads, tables, interleaved);
    else if (is_briefed(c, heads, tables))
        result = ts_rotate_at_once(t, heads, tables, c->fusion.briefing->facts, interleaved);
    else if (positions)
        result = ts_rotate_at(t, heads, tables, positions, interleaved);
    else
        result = ts_rotate(t, heads, tables[0], tables[1], interleaved);
    return ts_tensor_retain(x->shape.rank == 3 ? ts_merge_heads(t, result) : result);
}

const ts_operator ts_rotary_operators[] = {
    {"RotaryEmbedding", 23, 3, 4, rotary_embedding, STANDARD_ROTARY, .traits = TS_READS_INTEGERS,
     .briefer = &STANDARD_BRIEFER},
    {"com.microsoft.MRotaryEmbedding", 1, 4, 4, rotary_embedding, SPATIAL_ROTARY},
    {"com.microsoft.RotaryEmbedding", 1, 4, 4, rotary_embedding, MICROSOFT_ROTARY,
     .traits = TS_READS_INTEGERS, .briefer = &MICROSOFT_BRIEFER},
    {0}};
