// Ensembles of decision trees.
#include <math.h>

#include "base/threads.h"
#include "graph/ops/forest.h"

// In the order of TreeEnsemble's numbers for them.
typedef enum { AVERAGE, SUM, LEAST, MOST } aggregate;

typedef struct {
    const ts_forest *forest;
    aggregate aggregate;
    const ts_tensor *x, *scores;
} evaluation;

static bool passes(const ts_forest *f, const ts_tree_node *node, double x) {
    switch (node->test) {
    case TS_AT_MOST:
        return x <= node->threshold;
    case TS_BELOW:
        return x < node->threshold;
    case TS_AT_LEAST:
        return x >= node->threshold;
    case TS_ABOVE:
        return x > node->threshold;
    case TS_AMONG:
        for (int32_t i = 0; i < node->count; i++)
            if (x == f->members[node->first + i])
                return true;
        return false;
    default:
        return (x == node->threshold) == (node->test == TS_SAME);
    }
}

static void add_tree(const evaluation *e, const ts_tree_node *node, const double *sample,
                     double *scores) {
    const ts_forest *f = e->forest;
    while (node->test != TS_LEAF) {
        double x = sample[node->feature];
        node = &f->nodes[node->next[passes(f, node, x) | (node->missing_passes & (x != x))]];
    }
    for (const ts_tree_vote *v = f->votes + node->first; v < f->votes + node->first + node->count;
         v++) {
        if (e->aggregate <= SUM)
            scores[v->target] += v->value;
        else if (e->aggregate == LEAST)
            scores[v->target] = fmin(scores[v->target], v->value);
        else
            scores[v->target] = fmax(scores[v->target], v->value);
    }
}

// One tree serves many rows in turn, while it is in the cache.
static ts_status score_rows(void *context, int64_t begin, int64_t end) {
    const evaluation *e = context;
    const ts_forest *f = e->forest;
    int64_t width = e->scores->shape.dims[1];
    double *scores = TS_ELEMENTS(double, e->scores);
    for (int64_t i = begin * width; i < end * width; i++)
        scores[i] = e->aggregate <= SUM ? 0 : NAN;
    for (int32_t tree = 0; tree < f->tree_count; tree++)
        for (int64_t row = begin; row < end; row++)
            add_tree(e, &f->nodes[f->roots[tree]],
                     TS_ELEMENTS(double, e->x) + row * e->x->shape.dims[1], scores + row * width);
    for (int64_t i = begin * width; e->aggregate != SUM && i < end * width; i++) {
        if (e->aggregate == AVERAGE)
            scores[i] = scores[i] / f->tree_count;
        else if (isnan(scores[i]))
            scores[i] = 0;
    }
    return TS_OK;
}

static const ts_tensor *score(ts_invocation *c, const ts_forest *f, aggregate how,
                              int64_t targets) {
    enum { ROWS_AT_ONCE = 128 };
    evaluation e = {f, how, ts_samples(c, TS_FLOAT64)};
    if (!f || !e.x)
        return NULL;
    if (f->features > e.x->shape.dims[1] || f->targets > targets)
        return ts_fail_null("its trees need %" PRId64 " features, and %" PRId64 " targets",
                            f->features, f->targets);
    e.scores = ts_keep(c, ts_tensor_new_like(e.x, TS_SHAPE(e.x->shape.dims[0], targets)));
    return e.scores && ts_parallel_for(e.x->shape.dims[0], ROWS_AT_ONCE, score_rows, &e) == TS_OK
               ? e.scores
               : NULL;
}

static const ts_forest *forest_of(ts_invocation *c) {
    return (const ts_forest *)ts_prepare(c, ts_forest_new);
}

static const ts_tensor *base_values(ts_invocation *c) {
    const ts_tensor *exact = ts_attribute_tensor(c, "base_values_as_tensor"),
                    *floats = ts_attribute_tensor(c, "base_values");
    if (exact)
        return exact;
    return floats ? floats : ts_keep(c, ts_zeros(ts_host(), TS_FLOAT32, TS_SHAPE(1)));
}

static ts_tensor *ensemble(ts_invocation *c) {
    int64_t how = ts_attribute_int(c, "aggregate_function", SUM),
            transform = ts_attribute_int(c, "post_transform", 0);
    if (how < AVERAGE || how > MOST || transform < 0 || transform > TS_PROBIT_OF)
        return ts_fail_null("its aggregate function or its transform is unknown");
    const ts_tensor *scores =
        score(c, forest_of(c), (aggregate)how, ts_attribute_needed_int(c, "n_targets"));
    return ts_cast(ts_transform_scores(c, scores, (ts_transform)transform), c->in[0]->dtype);
}

static ts_tensor *regress(ts_invocation *c) {
    static const aggregate named[] = {SUM, AVERAGE, LEAST, MOST};
    const ts_tensor *scores = score(
        c, forest_of(c), named[ts_attribute_choice(c, "aggregate_function", "SUM AVERAGE MIN MAX")],
        ts_attribute_needed_int(c, "n_targets"));
    return ts_cast(ts_transform_scores(c, ts_term2(&c->temps, TS_OP_add, scores, base_values(c)),
                                       ts_read_transform(c)),
                   TS_FLOAT32);
}

// With two classes, leaves may all vote for one target, and then score the second class: as a
// probability if no vote is negative and nothing transforms them, and otherwise as a margin.
static ts_tensor *classify(ts_invocation *c) {
    const ts_forest *f = forest_of(c);
    const ts_tensor *labels = ts_class_labels(c), *base = base_values(c),
                    *scores = labels ? score(c, f, SUM, labels->size) : NULL;
    ts_transform transform = ts_read_transform(c);
    if (!scores)
        return NULL;
    bool lone = labels->size == 2 && f->vote_count > 0, positive = transform == TS_AS_THEY_ARE;
    for (int32_t i = 0; lone && i < f->vote_count; i++) {
        lone = f->votes[i].target == f->votes[0].target;
        positive &= f->votes[i].value >= 0;
    }
    if (lone) {
        scores = ts_keep(c, ts_narrow(scores, 1, f->votes[0].target, 1));
        base = ts_keep(c, ts_narrow(base, 0, base->size == 2 && f->votes[0].target, 1));
    }
    scores = ts_term_as(&c->temps, ts_term2(&c->temps, TS_OP_add, scores, base), TS_FLOAT32);
    scores = lone ? ts_both_scores(c, scores, positive) : scores;
    return ts_classify(c, scores, ts_transform_scores(c, scores, transform));
}

const ts_operator ts_tree_operators[] = {
    TS_ML_OPERATOR("TreeEnsemble", ensemble, TS_ENSEMBLE),
    TS_ML_OPERATOR("TreeEnsembleClassifier", classify, TS_CLASSIFIER),
    TS_ML_OPERATOR("TreeEnsembleRegressor", regress, TS_REGRESSOR),
    {0}};
