// Losses over classes, which lie along axis 1.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/normalize.h"

static ts_tensor *loss_from(ts_invocation *c, const ts_tensor *log_odds) {
    enum { MEAN, SUM, NONE };
    ts_temps *t = &c->temps;
    int reduction = ts_attribute_choice(c, "reduction", "mean sum none");
    const ts_tensor *labels = ts_term_as(t, c->in[1], TS_INT64);
    ts_tensor *counted =
        ts_term2(t, TS_OP_not_equal, labels,
                 ts_term_integer(t, ts_attribute_int(c, "ignore_index", INT64_MIN)));
    labels = ts_term2(t, TS_OP_multiply, labels, counted);
    ts_tensor *picked = ts_term_at(
        t,
        ts_keep(c,
                ts_take_along_axis(log_odds, ts_keep(c, ts_expand_dims(labels, TS_SHAPE(1))), 1)),
        1, 0);
    ts_tensor *weights = ts_term_as(t, counted, ts_dtype_computed(c->in[0]->dtype));
    if (ts_input(c, 2))
        weights = ts_term2(t, TS_OP_multiply, weights, ts_keep(c, ts_take(c->in[2], labels, 0)));
    ts_tensor *loss =
        ts_term3(t, TS_OP_where, counted,
                 ts_term1(t, TS_OP_negative, ts_term2(t, TS_OP_multiply, picked, weights)),
                 ts_term_of(t, 0));
    if (reduction != NONE)
        loss = ts_term_sum(t, loss, NULL, false);
    if (reduction == MEAN)
        loss = ts_term2(t, TS_OP_divide, loss, ts_term_sum(t, weights, NULL, false));
    return ts_cast(loss, c->in[0]->dtype);
}

static ts_tensor *negative_log_likelihood(ts_invocation *c) {
    return loss_from(c, c->in[0]);
}

static ts_tensor *cross_entropy(ts_invocation *c) {
    ts_tensor *log_odds = ts_keep(c, ts_softmax(c->in[0], 1, true));
    return ts_give(c, 1, log_odds) ? NULL : loss_from(c, log_odds);
}

const ts_operator ts_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, cross_entropy},
    {0}};
