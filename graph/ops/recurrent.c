// RNN, GRU and LSTM. The input's share of every gate is worked out for all steps in one product.
#include <math.h>
#include <strings.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/core/operation.h"
#include "tensor/ops/matmul.h"

// Each is its number of gates.
enum { RNN = 1, GRU = 3, LSTM = 4 };
enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES, INPUTS };

typedef struct {
    const char *name;
    ts_op op; // which takes alpha and beta if its arity has room for them
    enum { PLAIN, THRESHOLDED, SCALED } form; // the last two are no single op, and take one and two
    double alpha, beta;
} activation;

static int arity_of(const activation *a) {
    return a->form == PLAIN ? ts_ops[a->op].arity : 1 + (int)a->form;
}

static ts_tensor *apply(ts_temps *t, const activation *a, const ts_tensor *x) {
    ts_tensor *alpha = arity_of(a) > 1 ? ts_term_of(t, a->alpha) : NULL,
              *beta = arity_of(a) > 2 ? ts_term_of(t, a->beta) : NULL;
    if (a->form == THRESHOLDED)
        return ts_ternary(TS_OP_where, ts_term2(t, TS_OP_greater, x, alpha), x, ts_term_of(t, 0));
    if (a->form == SCALED)
        return ts_binary(TS_OP_multiply, ts_term1(t, a->op, ts_term2(t, TS_OP_multiply, x, beta)),
                         alpha);
    return ts_ternary(a->op, x, alpha, beta);
}

// The matrices of one direction. A GRU multiplies by its last gate's recurrence apart.
enum { ON_INPUT, ON_HIDDEN, ON_HIDDEN_LATE, MATRICES };

typedef struct {
    ts_prepared base;
    ts_packed *matrices[2][MATRICES];
} packed_network;

static void destroy_packed(ts_prepared *prepared) {
    packed_network *packed = (packed_network *)prepared;
    for (int direction = 0; direction < 2; direction++)
        for (int i = 0; i < MATRICES; i++)
            ts_prepared_destroy(ts_packed_base(packed->matrices[direction][i]));
    free(packed);
}

typedef struct {
    int gates, directions;
    int64_t width;
    bool reverse, resets_late, couples;
    double limit;
    activation activations[6];
    const ts_tensor *in[INPUTS]; // with steps or directions first, in the dtype of the work
    packed_network *packed;      // if the weights never change; each is packed at its first use
} network;

// One direction, at one step.
typedef struct {
    const network *n;
    const activation *activations;
    const ts_tensor *recurrence, *late_bias, *peepholes;
    ts_tensor *hidden, *cell; // owned
    ts_packed **packed;       // the direction's matrices, or NULL
} pass;

static ts_tensor *activate(ts_temps *t, const pass *p, int which, const ts_tensor *x, bool clips) {
    const activation *a = &p->activations[which];
    ts_temps own = {0};
    if (clips && p->n->limit < INFINITY)
        x = ts_term3(&own, TS_OP_clip, x, ts_term_of(&own, -p->n->limit),
                     ts_term_of(&own, p->n->limit));
    return ts_temp(t, ts_temps_end(&own, apply(&own, a, x)));
}

static ts_tensor *gate(ts_temps *t, const pass *p, const ts_tensor *all, int first, int count) {
    return ts_temp(t, ts_narrow(all, -1, first * p->n->width, count * p->n->width));
}

static ts_tensor *packed_product(ts_temps *t, ts_packed **packed, const ts_tensor *x,
                                 const ts_tensor *weights, ts_finish finish) {
    if (!*packed && weights) {
        *packed = ts_tensor_device(weights)->packer->pack_matrix(weights);
        ts_constant_page_out(weights);
    }
    return *packed ? ts_temp(t, ts_packed_product(x, *packed, finish)) : NULL;
}

// `hidden` times the recurrence of some gates, plus `addend`, which may be NULL.
static ts_tensor *recur(ts_temps *t, const pass *p, const ts_tensor *hidden, int first, int count,
                        const ts_tensor *addend) {
    const ts_tensor *weights = gate(t, p, p->recurrence, first, count);
    if (p->packed)
        return packed_product(t, &p->packed[first ? ON_HIDDEN_LATE : ON_HIDDEN], hidden, weights,
                              (ts_finish){.addend = addend});
    ts_tensor *product = ts_temp(t, ts_matmul(hidden, weights));
    return addend ? ts_term2(t, TS_OP_add, addend, product) : product;
}

static ts_tensor *lstm_gate(ts_temps *t, const pass *p, const ts_tensor *sums, int which,
                            const ts_tensor *cell) {
    ts_tensor *own = gate(t, p, sums, which, 1);
    if (!p->peepholes)
        return own;
    return activate(t, p, 0,
                    ts_term3(t, TS_OP_multiply_add, gate(t, p, p->peepholes, which, 1), cell, own),
                    true);
}

static ts_tensor *lstm_step(ts_temps *t, const pass *p, const ts_tensor *given, ts_tensor **cell) {
    enum { LET_IN, LET_OUT, KEEP, CANDIDATE };
    ts_tensor *sums = recur(t, p, p->hidden, 0, LSTM, given);
    // Without peepholes, the three gates are activated together.
    const ts_tensor *gates =
        p->peepholes ? sums : activate(t, p, 0, gate(t, p, sums, LET_IN, 3), true);
    ts_tensor *let_in = lstm_gate(t, p, gates, LET_IN, p->cell);
    ts_tensor *keep = p->n->couples ? ts_term2(t, TS_OP_subtract, ts_term_of(t, 1), let_in)
                                    : lstm_gate(t, p, gates, KEEP, p->cell);
    ts_tensor *added = ts_term2(t, TS_OP_multiply, let_in,
                                activate(t, p, 1, gate(t, p, sums, CANDIDATE, 1), true));
    *cell = ts_term3(t, TS_OP_multiply_add, keep, p->cell, added);
    return ts_term2(t, TS_OP_multiply, lstm_gate(t, p, gates, LET_OUT, *cell),
                    activate(t, p, 2, *cell, false));
}

static ts_tensor *gru_step(ts_temps *t, const pass *p, const ts_tensor *given) {
    enum { KEEP, RESET, CANDIDATE };
    const ts_tensor *early = gate(t, p, given, KEEP, 2);
    if (!early)
        return NULL;
    ts_tensor *both = activate(t, p, 0, recur(t, p, p->hidden, KEEP, 2, early), true);
    ts_tensor *reset = gate(t, p, both, RESET, 1);
    ts_tensor *past =
        recur(t, p, p->n->resets_late ? p->hidden : ts_term2(t, TS_OP_multiply, reset, p->hidden),
              CANDIDATE, 1, p->late_bias);
    if (p->n->resets_late)
        past = ts_term2(t, TS_OP_multiply, past, reset);
    ts_tensor *candidate =
        activate(t, p, 1, ts_term2(t, TS_OP_add, gate(t, p, given, CANDIDATE, 1), past), true);
    return ts_term3(t, TS_OP_multiply_add, gate(t, p, both, KEEP, 1),
                    ts_term2(t, TS_OP_subtract, p->hidden, candidate), candidate);
}

// A sequence that has ended, or backwards not yet begun, keeps its state and gives zeros.
static ts_status step(pass *p, const ts_tensor *shares, const ts_tensor *results, int64_t at) {
    ts_temps t = {0};
    const ts_tensor *given = ts_term_at(&t, shares, 0, at), *lengths = p->n->in[LENGTHS];
    if (!given)
        return ts_temps_end_status(&t, TS_FAILED);
    ts_tensor *cell = p->cell;
    ts_tensor *hidden;
    if (p->n->gates == LSTM)
        hidden = lstm_step(&t, p, given, &cell);
    else if (p->n->gates == GRU)
        hidden = gru_step(&t, p, given);
    else
        hidden = activate(&t, p, 0, recur(&t, p, p->hidden, 0, 1, given), true);
    ts_tensor *shown = hidden;
    if (lengths) {
        ts_tensor *running = ts_term2(&t, TS_OP_greater, lengths, ts_term_integer(&t, at));
        shown = ts_term3(&t, TS_OP_where, running, hidden, ts_term_of(&t, 0));
        hidden = ts_term3(&t, TS_OP_where, running, hidden, p->hidden);
        cell = ts_term3(&t, TS_OP_where, running, cell, p->cell);
    }
    bool done = !ts_tensor_replace(&p->hidden, ts_tensor_retain(hidden)) &&
                !ts_tensor_replace(&p->cell, ts_tensor_retain(cell));
    return ts_temps_end_status(&t, done ? ts_copy_into(ts_term_at(&t, results, 0, at), shown)
                                        : TS_FAILED);
}

// The input's share of the gates, with all the bias that can be added before the recurrence.
static ts_tensor *input_shares(ts_temps *t, pass *p, int direction) {
    const network *n = p->n;
    const ts_tensor *weights =
        ts_temp(t, ts_transpose(ts_term_at(t, n->in[WEIGHTS], 0, direction), NULL));
    ts_tensor *shares =
        p->packed ? packed_product(t, &p->packed[ON_INPUT], n->in[INPUT], weights, (ts_finish){0})
                  : ts_temp(t, ts_matmul(n->in[INPUT], weights));
    if (!n->in[BIAS])
        return shares;
    ts_tensor *bias = ts_term_at(t, n->in[BIAS], 0, direction);
    int early = n->gates == GRU ? 2 : n->gates;
    shares = ts_term2(t, TS_OP_add, shares, gate(t, p, bias, 0, n->gates));
    const ts_tensor *in[] = {gate(t, p, shares, 0, early), gate(t, p, bias, n->gates, early)};
    if (n->gates == GRU && !(p->late_bias = gate(t, p, bias, 2 * GRU - 1, 1)))
        return NULL;
    return ts_temp(t, ts_map(TS_OP_add, in, in[0])) ? shares : NULL;
}

// The last state will overwrite it, and a derivative needs it as it was.
static ts_tensor *first_state(const ts_tensor *state) {
    return ts_is_tracing() ? ts_copy(state) : ts_tensor_retain(state);
}

// `out` holds every step's result, and the hidden and the cell states, which start as the first
// ones.
static ts_status run_direction(const network *n, int direction, ts_tensor *const *out) {
    ts_temps t = {0};
    pass p = {n, n->activations + direction * (n->gates == RNN ? 1 : n->gates - 1),
              ts_temp(&t, ts_transpose(ts_term_at(&t, n->in[RECURRENCE], 0, direction), NULL))};
    p.packed = n->packed ? n->packed->matrices[direction] : NULL;
    const ts_tensor *states[] = {ts_term_at(&t, out[1], 0, direction),
                                 ts_term_at(&t, out[2], 0, direction)};
    const ts_tensor *shares = input_shares(&t, &p, direction),
                    *results = ts_term_at(&t, out[0], 1, direction);
    p.peepholes = ts_term_at(&t, n->in[PEEPHOLES], 0, direction);
    p.hidden = first_state(states[0]);
    p.cell = first_state(states[1]);
    ts_status status = shares && (p.peepholes || !n->in[PEEPHOLES]) ? TS_OK : TS_FAILED;
    for (int64_t i = 0, steps = out[0]->shape.dims[0]; status == TS_OK && i < steps; i++)
        status = ts_interrupt_check()
                     ? TS_FAILED
                     : step(&p, shares, results, n->reverse || direction ? steps - 1 - i : i);
    ts_temp(&t, p.hidden);
    ts_temp(&t, p.cell);
    return ts_temps_end_status(&t, status || ts_copy_into(states[0], p.hidden)
                                       ? TS_FAILED
                                       : ts_copy_into(states[1], p.cell));
}

static void read_activations(ts_invocation *c, network *n) {
    static const activation known[] = {{"Sigmoid", TS_OP_sigmoid},
                                       {"Tanh", TS_OP_tanh},
                                       {"Relu", TS_OP_relu},
                                       {"Affine", TS_OP_multiply_add, PLAIN, 1, 0},
                                       {"LeakyRelu", TS_OP_leaky_relu, PLAIN, 0.01},
                                       {"HardSigmoid", TS_OP_hardsigmoid, PLAIN, 0.2, 0.5},
                                       {"Elu", TS_OP_elu, PLAIN, 1},
                                       {"ThresholdedRelu", TS_OP_relu, THRESHOLDED, 1, 0},
                                       {"ScaledTanh", TS_OP_tanh, SCALED, 1, 1},
                                       {"Softsign", TS_OP_softsign},
                                       {"Softplus", TS_OP_softplus}};
    const ts_onnx_attribute *names = ts_attribute(c, "activations", TS_ATTRIBUTE_STRINGS);
    const ts_onnx_attribute *alphas = ts_attribute(c, "activation_alpha", TS_ATTRIBUTE_FLOATS),
                            *betas = ts_attribute(c, "activation_beta", TS_ATTRIBUTE_FLOATS);
    int each = n->gates == RNN ? 1 : n->gates - 1, alpha = 0, beta = 0;
    for (int i = 0; i < each * n->directions; i++) {
        const char *name =
            names && i < names->count ? names->strings[i] : known[n->gates == RNN || i % each].name;
        activation *a = &n->activations[i];
        for (int k = 0; k < TS_COUNT(known); k++)
            *a = strcasecmp(name, known[k].name) == 0 ? known[k] : *a;
        if (!a->name)
            ts_refuse(c, "the activation %s is not supported", name);
        if (arity_of(a) > 1 && alphas && alpha < alphas->count)
            a->alpha = alphas->floats[alpha++];
        if (arity_of(a) > 2 && betas && beta < betas->count)
            a->beta = betas->floats[beta++];
    }
}

static ts_status read_attributes(ts_invocation *c, network *n) {
    enum { FORWARD, REVERSE, BOTH };
    int direction = ts_attribute_choice(c, "direction", "forward reverse bidirectional");
    n->gates = ts_variant(c);
    n->reverse = direction == REVERSE;
    n->directions = direction == BOTH ? 2 : 1;
    const ts_shape *recurrence = &c->in[RECURRENCE]->shape;
    n->width = ts_attribute_int(c, "hidden_size", recurrence->dims[2]);
    if (c->in[INPUT]->shape.rank != 3 || recurrence->rank != 3 || n->width != recurrence->dims[2] ||
        !ts_shape_equal(recurrence, TS_SHAPE(n->directions, n->gates * n->width, n->width)))
        return ts_fail(
            "its input and its recurrent weights do not fit its hidden size and direction");
    n->limit = ts_attribute_float(c, "clip", INFINITY);
    n->resets_late = n->gates == GRU && ts_attribute_int(c, "linear_before_reset", 0);
    n->couples = n->gates == LSTM && ts_attribute_int(c, "input_forget", 0);
    read_activations(c, n);
    return c->failed ? TS_FAILED : TS_OK;
}

static ts_status read_inputs(ts_invocation *c, network *n, bool batch_first) {
    ts_dtype dtype = ts_dtype_computed(c->in[INPUT]->dtype);
    for (int i = 0; i < INPUTS; i++) {
        const ts_tensor *x = ts_input(c, i);
        if (!x)
            continue;
        x = i == LENGTHS ? ts_keep(c, ts_reshape(x, TS_SHAPE(-1, 1)))
                         : ts_term_as(&c->temps, x, dtype);
        if (batch_first && (i == INPUT || i == FIRST_HIDDEN || i == FIRST_CELL))
            x = ts_keep(c, ts_move_axis(x, 0, 1));
        if (!(n->in[i] = x))
            return TS_FAILED;
    }
    return TS_OK;
}

static ts_status find_packed(ts_invocation *c, network *n) {
    uint32_t needed = 1u << WEIGHTS | 1u << RECURRENCE;
    for (int i = INPUTS; i < c->input_count; i++) // the scales of quantised weights
        needed |= 1u << i;
    const ts_tensor *weights = n->in[WEIGHTS];
    if (!c->fusion.kept || (c->fusion.constants & needed) != needed ||
        weights->dtype != TS_FLOAT32 || weights->shape.rank != 3 || weights->size == 0 ||
        n->width == 0)
        return TS_OK;
    if (!*c->fusion.kept) {
        packed_network *made = ts_heap_zeros(1, sizeof *made);
        if (!made)
            return TS_FAILED;
        made->base.destroy = destroy_packed;
        *c->fusion.kept = &made->base;
    }
    n->packed = (packed_network *)*c->fusion.kept;
    return TS_OK;
}

static ts_tensor *recurrent(ts_invocation *c) {
    network n = {0};
    bool batch_first = ts_attribute_int(c, "layout", 0);
    if (read_attributes(c, &n) || read_inputs(c, &n, batch_first) || find_packed(c, &n))
        return NULL;
    const ts_tensor *x = n.in[INPUT], *zero = ts_term_of(&c->temps, 0);
    ts_tensor *out[3] = {ts_keep(c, ts_tensor_new_like(x, TS_SHAPE(x->shape.dims[0], n.directions,
                                                                   x->shape.dims[1], n.width)))};
    for (int i = 1; i < 3; i++)
        out[i] = ts_keep(c, ts_full(ts_tensor_device(x), x->dtype,
                                    TS_SHAPE(n.directions, x->shape.dims[1], n.width),
                                    n.in[LENGTHS + i] ? n.in[LENGTHS + i] : zero));
    for (int direction = 0; direction < n.directions; direction++)
        if (!out[0] || !out[1] || !out[2] || run_direction(&n, direction, out))
            return NULL;
    for (int i = TS_MIN(c->output_count, n.gates == LSTM ? 3 : 2) - 1; i >= 0; i--)
        if (!(c->out[i] = ts_cast(batch_first ? ts_keep(c, ts_move_axis(out[i], -2, 0)) : out[i],
                                  c->in[INPUT]->dtype)))
            return NULL;
    return c->out[0];
}

// Its weights are stored transposed, with a scale and a zero point for each direction or each
// gate's row.
static ts_tensor *float_weights(const ts_tensor *steps, const ts_tensor *scale,
                                const ts_tensor *zero) {
    if (!scale || !zero || steps->shape.rank != 3)
        return ts_fail_null("its weights need three axes, a scale and a zero point");
    ts_temps t = {0};
    const ts_shape *spread = TS_SHAPE(steps->shape.dims[0], 1, -1);
    ts_tensor *centred = ts_term2(&t, TS_OP_subtract, ts_term_as(&t, steps, TS_FLOAT32),
                                  ts_temp(&t, ts_reshape(zero, spread)));
    return ts_temps_end(&t, ts_move_axis(ts_term2(&t, TS_OP_multiply, centred,
                                                  ts_temp(&t, ts_reshape(scale, spread))),
                                         2, 1));
}

// ONNX Runtime also rounds the activations to 8 bits, which is not done here.
static ts_tensor *quantized_lstm(ts_invocation *c) {
    const ts_tensor *in[INPUTS], *const *given = c->in;
    for (int i = 0; i < INPUTS; i++)
        in[i] = ts_input(c, i);
    for (int i = WEIGHTS; i <= RECURRENCE; i++)
        if (!(in[i] = ts_keep(c, float_weights(in[i], ts_input(c, INPUTS + 2 * (i - WEIGHTS)),
                                               ts_input(c, INPUTS + 2 * (i - WEIGHTS) + 1)))))
            return NULL;
    c->in = in;
    ts_tensor *result = recurrent(c);
    c->in = given;
    return result;
}

const ts_operator ts_recurrent_operators[] = {
    {"com.microsoft.DynamicQuantizeLSTM", 1, 3, 12, quantized_lstm, LSTM},
    {"GRU", 7, 3, 6, recurrent, GRU},
    {"LSTM", 7, 3, 8, recurrent, LSTM},
    {"RNN", 7, 3, 6, recurrent, RNN},
    {0}};
