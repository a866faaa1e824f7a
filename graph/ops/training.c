// The optimisers of ai.onnx.preview.training. After the rate and the step's number come the
// weights, their gradients, and then each kind of state; the outputs leave out the gradients.
#include <math.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

enum { ADAGRAD, MOMENTUM, ADAM, RATE = 0, STEP, FIRST_WEIGHT };

// keep * state + add * news
static ts_tensor *blend(ts_temps *t, double keep, const ts_tensor *state, double add,
                        const ts_tensor *news) {
    return ts_term3(t, TS_OP_multiply_add, state, ts_term_of(t, keep),
                    ts_term2(t, TS_OP_multiply, news, ts_term_of(t, add)));
}

static ts_tensor *over_root(ts_invocation *c, ts_temps *t, const ts_tensor *x,
                            const ts_tensor *squares) {
    return ts_term2(t, TS_OP_divide, x,
                    ts_term2(t, TS_OP_add, ts_term1(t, TS_OP_sqrt, squares),
                             ts_term_of(t, ts_attribute_float(c, "epsilon", 1e-6))));
}

// Replaces the states, adjusts the rate, and gives the direction to move against.
static const ts_tensor *direction(ts_invocation *c, ts_temps *t, const ts_tensor *gradient,
                                  const ts_tensor **states, double *rate) {
    double step = ts_input_float(c, STEP, 0);
    if (ts_variant(c) == ADAGRAD) {
        *rate /= 1 + step * ts_attribute_float(c, "decay_factor", 0);
        states[0] = ts_term3(t, TS_OP_multiply_add, gradient, gradient, states[0]);
        return over_root(c, t, gradient, states[0]);
    }
    double alpha = ts_attribute_float(c, "alpha", 0.9), beta = ts_attribute_float(c, "beta", 0.999);
    if (ts_variant(c) == MOMENTUM) {
        states[0] = blend(t, alpha, states[0], step > 0 ? beta : 1, gradient);
        return ts_attribute_choice(c, "mode", "standard nesterov")
                   ? blend(t, 1, gradient, alpha, states[0])
                   : states[0];
    }
    *rate *= step > 0 ? sqrt(1 - pow(beta, step)) / (1 - pow(alpha, step)) : 1;
    states[0] = blend(t, alpha, states[0], 1 - alpha, gradient);
    states[1] = blend(t, beta, states[1], 1 - beta, ts_term1(t, TS_OP_square, gradient));
    return over_root(c, t, states[0], states[1]);
}

static ts_status update(ts_invocation *c, int which, int count, int kinds) {
    ts_temps temps = {0}, *t = &temps;
    const ts_tensor *const *in = c->in + FIRST_WEIGHT + which, *states[2] = {0};
    for (int i = 0; i < kinds; i++)
        states[i] = in[(ptrdiff_t)(2 + i) * count];
    double rate = ts_input_float(c, RATE, 0),
           kept = 1 - ts_attribute_float(c, "norm_coefficient_post", 0);
    const ts_tensor *way =
        direction(c, t, blend(t, 1, in[count], ts_attribute_float(c, "norm_coefficient", 0), in[0]),
                  states, &rate);
    ts_status status = ts_give(c, which, blend(t, kept, in[0], -rate * kept, way));
    for (int i = 0; status == TS_OK && i < kinds; i++)
        status = ts_give(c, which + (1 + i) * count, states[i]);
    return ts_temps_end_status(t, status);
}

static ts_tensor *optimize(ts_invocation *c) {
    int kinds = ts_variant(c) == ADAM ? 2 : 1,
        count = (c->input_count - FIRST_WEIGHT) / (2 + kinds);
    if (c->input_count != FIRST_WEIGHT + count * (2 + kinds))
        return ts_fail_null("each weight needs a gradient and %d of state", kinds);
    for (int i = 0; i < count; i++)
        if (update(c, i, count, kinds))
            return ts_tensor_checked(c->out[0], TS_FAILED);
    return c->out[0];
}

const ts_operator ts_training_operators[] = {
    {"ai.onnx.preview.training.Adagrad", 1, 5, TS_MANY, optimize, ADAGRAD},
    {"ai.onnx.preview.training.Adam", 1, 6, TS_MANY, optimize, ADAM},
    {"ai.onnx.preview.training.Momentum", 1, 5, TS_MANY, optimize, MOMENTUM},
    {0}};
