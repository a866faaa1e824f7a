// Activations that exporters spell out in several nodes, and those that are one.
#include <float.h>
#include <math.h>

#include "graph/passes/pattern.h"

bool ts_activation_fits(const ts_shortcut *s, const ts_tensor *const *in) {
    (void)s;
    bool is_half = ts_device_takes_halves(ts_tensor_device(in[0]), TS_KERNEL_MATMUL, in[0]->dtype);
    return (in[0]->dtype == TS_FLOAT32 || is_half) && in[0]->shape.rank > 0;
}

ts_tensor *ts_activation_run(ts_shortcut *s, const ts_tensor *const *in) {
    return ts_activate(in[0], s->activation);
}

static bool understand(ts_invocation *part, ts_shortcut *s) {
    (void)s;
    return !ts_node_is(part->node, "HardSigmoid") ||
           (fabs(ts_attribute_float(part, "alpha", 0.2) * 6 - 1) < 1e-6 &&
            ts_attribute_float(part, "beta", 0.5) == 0.5);
}

#define HALF_OF_X_TIMES(h) "[Mul(Mul(x," h "),0.5)|Mul(Mul(x,0.5)," h ")|Mul(x,Mul(" h ",0.5))]"
#define CUBE "[Pow(x,3)|Mul(x,Mul(x,x))]"
#define CUBIC                                  \
    "[Mul(0.79788456,Add(x,Mul(0.044715," CUBE \
    ")))|Mul(Mul(x,0.79788456),Add(1,Mul(Mul(0.044715,x),x)))]"
#define RAMP "Clip(Add(x,3),0,6)"
#define ACTIVATION(op, pattern)                                                                  \
    {                                                                                            \
        pattern, "x", {ts_activation_fits, ts_activation_run, .activation = {true, TS_OP_##op}}, \
            understand                                                                           \
    }

ts_status ts_find_activations(ts_plan *plan) {
    static const ts_formula formulas[] = {
        ACTIVATION(gelu, HALF_OF_X_TIMES("Add(Erf([Div(x,1.41421356)|Mul(x,0.70710678)]),1)")),
        ACTIVATION(gelu_tanh, HALF_OF_X_TIMES("Add(Tanh(" CUBIC "),1)")),
        ACTIVATION(silu, "Mul(x,Sigmoid(x))"),
        ACTIVATION(hardswish, "[Div(Mul(x," RAMP "),6)|Mul(x,[Div(" RAMP ",6)|HardSigmoid(x)])]"),
    };
    return ts_find_formulas(plan, formulas, TS_COUNT(formulas));
}

static bool read_limits(const ts_plan *plan, const ts_step *step, ts_invocation *c, float *limits) {
    for (int i = 0; i < 2; i++) {
        double limit = i ? INFINITY : -INFINITY;
        int slot = i + 1 < step->input_count ? step->inputs[i + 1] : TS_NO_VALUE;
        if (c->opset < 11)
            limit = ts_attribute_float(c, i ? "max" : "min", i ? FLT_MAX : -FLT_MAX);
        else if (slot != TS_NO_VALUE && !ts_plan_number(plan, slot, &limit))
            return false;
        limits[i] = (float)limit;
    }
    return !isnan(limits[0]) && !isnan(limits[1]) && step->input_count <= 3;
}

bool ts_step_activation(const ts_plan *plan, const ts_step *step, ts_activation *a) {
    static const struct {
        const char *name;
        ts_op op;
        float alpha, beta;
    } known[] = {{"Relu", TS_OP_relu},
                 {"Sigmoid", TS_OP_sigmoid},
                 {"Tanh", TS_OP_tanh},
                 {"HardSwish", TS_OP_hardswish},
                 {"Mish", TS_OP_mish},
                 {"Gelu", TS_OP_gelu},
                 {"com.microsoft.Gelu", TS_OP_gelu},
                 {"LeakyRelu", TS_OP_leaky_relu, 0.01f},
                 {"Elu", TS_OP_elu, 1},
                 {"HardSigmoid", TS_OP_hardsigmoid, 0.2f, 0.5f}};
    *a = step->shortcut && step->shortcut->run == ts_activation_run ? step->shortcut->activation
                                                                    : (ts_activation){0};
    if (step->shortcut || step->node->proto->output_count != 1)
        return a->given;
    ts_invocation c = ts_step_attributes(step);
    if (ts_step_is(step, "Clip") && read_limits(plan, step, &c, a->operands)) {
        a->given = true;
        a->op = TS_OP_clip;
    }
    for (int i = 0; i < TS_COUNT(known) && step->input_count == 1; i++) {
        if (!ts_step_is(step, known[i].name))
            continue;
        *a = (ts_activation){true, known[i].op};
        for (int k = 1; k < ts_ops[a->op].arity; k++)
            a->operands[k - 1] = (float)ts_attribute_float(&c, k == 1 ? "alpha" : "beta",
                                                           k == 1 ? known[i].alpha : known[i].beta);
    }
    if (ts_step_is(step, "Gelu") && ts_attribute_choice(&c, "approximate", "none tanh"))
        a->op = TS_OP_gelu_tanh;
    return a->given && ts_require_understood(&c) == TS_OK;
}
