// Reading decision trees from a node's attributes, and checking them.
#include "graph/ops/forest.h"

#include <math.h>
#include <string.h>

#include "base/heap.h"
#include "tensor/core/text.h"

static void forest_free(ts_prepared *prepared) {
    ts_arena_free(&((ts_forest *)prepared)->arena);
    free(prepared);
}

// The elements of a list that must have `count` of them. A negative *count is set.
static const void *list_of(ts_invocation *c, const char *names, ts_dtype dtype, int32_t *count) {
    const ts_tensor *x = ts_term_host(&c->temps, ts_attribute_needed_tensor(c, names), dtype);
    if (x && *count < 0 && x->size < INT32_MAX / 2)
        *count = (int32_t)x->size;
    if (!x || x->size != *count)
        ts_refuse(c, "its lists differ in length, at %s", names);
    return x && !c->failed ? x->data : NULL;
}

static int32_t narrowed(int64_t number) {
    return number >= 0 && number < INT32_MAX ? (int32_t)number : -1;
}

static ts_status make_room(ts_forest *f, int32_t leaves) {
    f->nodes = ts_arena_alloc(&f->arena, (size_t)f->node_count + (size_t)leaves, sizeof *f->nodes);
    f->votes = ts_arena_alloc(&f->arena, (size_t)f->vote_count, sizeof *f->votes);
    f->roots =
        ts_arena_alloc(&f->arena, (size_t)TS_MAX(f->node_count, f->tree_count), sizeof *f->roots);
    return f->nodes && f->votes && f->roots ? TS_OK : TS_FAILED;
}

static ts_status read_tests(ts_invocation *c, ts_forest *f, const char *thresholds_name) {
    const int64_t *features = list_of(c, "nodes_featureids", TS_INT64, &f->node_count);
    const double *thresholds = list_of(c, thresholds_name, TS_FLOAT64, &f->node_count);
    const int64_t *missing =
        ts_attribute_tensor(c, "nodes_missing_value_tracks_true")
            ? list_of(c, "nodes_missing_value_tracks_true", TS_INT64, &f->node_count)
            : NULL;
    ts_attribute_tensor(c, "nodes_hitrates"),
        ts_attribute_tensor(c, "nodes_hitrates_as_tensor"); // hints
    for (int32_t i = 0; features && thresholds && i < f->node_count; i++)
        f->nodes[i] = (ts_tree_node){thresholds[i], narrowed(features[i]),
                                     .missing_passes = missing && missing[i]};
    return c->failed ? TS_FAILED : TS_OK;
}

// The sets follow one another, each ended by NaN.
static ts_status read_sets(ts_invocation *c, ts_forest *f) {
    int32_t count = -1, at = 0;
    const double *members = ts_attribute_tensor(c, "membership_values")
                                ? list_of(c, "membership_values", TS_FLOAT64, &count)
                                : NULL;
    if (members && !(f->members = ts_arena_alloc(&f->arena, (size_t)count, sizeof *members)))
        return TS_FAILED;
    for (ts_tree_node *node = f->nodes; members && node < f->nodes + f->node_count; node++) {
        if (node->test != TS_AMONG)
            continue;
        for (node->first = at; at < count && !isnan(members[at++]); node->count++)
            f->members[at - 1] = members[at - 1];
    }
    return TS_OK;
}

// Its leaves are numbered apart from its branches, and come after them here.
static ts_status read_ensemble(ts_invocation *c, ts_forest *f) {
    const int64_t *modes = list_of(c, "nodes_modes", TS_INT64, &f->node_count),
                  *roots = list_of(c, "tree_roots", TS_INT64, &f->tree_count),
                  *next[] = {list_of(c, "nodes_falsenodeids", TS_INT64, &f->node_count),
                             list_of(c, "nodes_truenodeids", TS_INT64, &f->node_count)},
                  *ends[] = {list_of(c, "nodes_falseleafs", TS_INT64, &f->node_count),
                             list_of(c, "nodes_trueleafs", TS_INT64, &f->node_count)},
                  *targets = list_of(c, "leaf_targetids", TS_INT64, &f->vote_count);
    const double *values = list_of(c, "leaf_weights", TS_FLOAT64, &f->vote_count);
    if (!values || make_room(f, f->vote_count) || read_tests(c, f, "nodes_splits"))
        return TS_FAILED;
    for (int32_t i = 0; i < f->node_count; i++) {
        if (modes[i] < 0 || modes[i] > TS_AMONG)
            return ts_fail("the mode %" PRId64 " is unknown", modes[i]);
        f->nodes[i].test = (uint8_t)modes[i];
        for (int side = 0; side < 2; side++) {
            int64_t first = ends[side][i] ? f->node_count : 0; // leaves come after the nodes
            f->nodes[i].next[side] =
                narrowed(next[side][i]) < 0 ? -1 : narrowed(first + next[side][i]);
        }
    }
    for (int32_t i = 0; i < f->vote_count; i++) {
        f->nodes[f->node_count++] = (ts_tree_node){.first = i, 1, TS_LEAF};
        f->votes[i] = (ts_tree_vote){values[i], narrowed(targets[i])};
    }
    for (int32_t i = 0; i < f->tree_count; i++)
        f->roots[i] = narrowed(roots[i]);
    return read_sets(c, f);
}

// The older operators name a node by its tree and an id.
typedef struct {
    int64_t tree, id;
    int32_t place;
} name;

static int compare_names(const void *first, const void *second) {
    const name *a = first, *b = second;
    if (a->tree != b->tree)
        return a->tree < b->tree ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static int32_t place_of(const ts_forest *f, const name *names, int64_t tree, int64_t id) {
    const name *found =
        bsearch(&(name){tree, id}, names, (size_t)f->node_count, sizeof(name), compare_names);
    return found ? found->place : -1;
}

static ts_status parse_test(const ts_text *mode, uint8_t *test) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",      "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", [TS_LEAF] = "LEAF"};
    for (*test = 0; *test < TS_COUNT(names); ++*test)
        if (names[*test] && strcmp(names[*test], ts_text_bytes(mode)) == 0)
            return TS_OK;
    return ts_fail("the mode '%.40s' is unknown", ts_text_bytes(mode));
}

// The votes of a leaf may be anywhere in their list, so they are counted and then placed.
static ts_status read_votes(ts_invocation *c, ts_forest *f, const name *names) {
    const int64_t *trees = list_of(c, "class_treeids target_treeids", TS_INT64, &f->vote_count),
                  *ids = list_of(c, "class_nodeids target_nodeids", TS_INT64, &f->vote_count),
                  *targets = list_of(c, "class_ids target_ids", TS_INT64, &f->vote_count);
    const double *values =
        list_of(c, "class_weights class_weights_as_tensor target_weights target_weights_as_tensor",
                TS_FLOAT64, &f->vote_count);
    if (!values)
        return TS_FAILED;
    for (int32_t i = 0; i < f->vote_count; i++) {
        if (place_of(f, names, trees[i], ids[i]) < 0)
            return ts_fail("tree %" PRId64 " has no node %" PRId64, trees[i], ids[i]);
        f->nodes[place_of(f, names, trees[i], ids[i])].count++;
    }
    for (int32_t i = 0, end = 0; i < f->node_count; i++)
        f->nodes[i].first = end += f->nodes[i].count;
    for (int32_t i = f->vote_count - 1; i >= 0; i--)
        f->votes[--f->nodes[place_of(f, names, trees[i], ids[i])].first] =
            (ts_tree_vote){values[i], narrowed(targets[i])};
    return TS_OK;
}

// A tree's first node is its root.
static ts_status read_named(ts_invocation *c, ts_forest *f) {
    const int64_t *trees = list_of(c, "nodes_treeids", TS_INT64, &f->node_count),
                  *ids = list_of(c, "nodes_nodeids", TS_INT64, &f->node_count),
                  *next[] = {list_of(c, "nodes_falsenodeids", TS_INT64, &f->node_count),
                             list_of(c, "nodes_truenodeids", TS_INT64, &f->node_count)};
    const ts_text *const *modes = list_of(c, "nodes_modes", TS_STRING, &f->node_count);
    name *names = list_of(c, "class_ids target_ids", TS_INT64, &f->vote_count)
                      ? ts_arena_alloc(&f->arena, (size_t)f->node_count, sizeof *names)
                      : NULL;
    if (!names || make_room(f, 0) || read_tests(c, f, "nodes_values nodes_values_as_tensor"))
        return TS_FAILED;
    for (int32_t i = 0; i < f->node_count; i++)
        names[i] = (name){trees[i], ids[i], i};
    qsort(names, (size_t)f->node_count, sizeof *names, compare_names);
    f->tree_count = 0;
    for (int32_t i = 0; i < f->node_count; i++) {
        TS_TRY(parse_test(modes[i], &f->nodes[i].test));
        for (int side = 0; side < 2; side++)
            f->nodes[i].next[side] = place_of(f, names, trees[i], next[side][i]);
        if (i == 0 || names[i].tree != names[i - 1].tree)
            f->roots[f->tree_count++] = INT32_MAX;
        f->roots[f->tree_count - 1] = TS_MIN(f->roots[f->tree_count - 1], names[i].place);
    }
    return read_votes(c, f, names);
}

// Nodes are taken away once nothing leads to them. Only a cycle can leave some over.
static ts_status require_no_cycle(ts_forest *f, int32_t *parents) {
    int32_t *ready = ts_arena_alloc(&f->arena, (size_t)f->node_count, sizeof *ready), count = 0;
    if (!ready)
        return TS_FAILED;
    for (int32_t i = 0; i < f->node_count; i++)
        if (parents[i] == 0)
            ready[count++] = i;
    for (int32_t i = 0; i < count; i++)
        for (int side = 0; f->nodes[ready[i]].test != TS_LEAF && side < 2; side++)
            if (--parents[f->nodes[ready[i]].next[side]] == 0)
                ready[count++] = f->nodes[ready[i]].next[side];
    return count == f->node_count ? TS_OK : ts_fail("a tree has a cycle");
}

static ts_status check(ts_forest *f) {
    int32_t *parents = ts_arena_alloc(&f->arena, (size_t)f->node_count, sizeof *parents);
    if (!parents)
        return TS_FAILED;
    for (const ts_tree_node *node = f->nodes; node < f->nodes + f->node_count; node++)
        for (int side = 0; node->test != TS_LEAF && side < 2; side++) {
            if (node->feature < 0 || node->next[side] < 0 || node->next[side] >= f->node_count)
                return ts_fail("a branch leads to a node or a feature that is not there");
            parents[node->next[side]]++;
            f->features = TS_MAX(f->features, node->feature + 1);
        }
    for (int32_t i = 0; i < f->tree_count; i++)
        if (f->roots[i] < 0 || f->roots[i] >= f->node_count)
            return ts_fail("the root of tree %d is not there", i);
    for (int32_t i = 0; i < f->vote_count; i++)
        f->targets =
            TS_MAX(f->targets, f->votes[i].target < 0 ? INT64_MAX : f->votes[i].target + 1);
    return require_no_cycle(f, parents);
}

ts_prepared *ts_forest_new(ts_invocation *c) {
    ts_forest *f = ts_heap_zeros(1, sizeof *f);
    if (!f)
        return NULL;
    *f = (ts_forest){{forest_free}, NULL, -1, -1, -1};
    if ((ts_variant(c) == TS_ENSEMBLE ? read_ensemble : read_named)(c, f) == TS_OK &&
        check(f) == TS_OK)
        return &f->base;
    forest_free(&f->base);
    return NULL;
}
