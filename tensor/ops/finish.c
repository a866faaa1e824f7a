#include "tensor/ops/finish.h"

#include "tensor/ops/packed.h"

ts_tensor *ts_activate(const ts_tensor *x, ts_activation activation) {
    if (!activation.given)
        return ts_tensor_retain(x);
    if (x && x->dtype == TS_FLOAT32 && ts_tensor_device(x)->packer && !x->weak)
        return ts_tensor_device(x)->packer->activate(x, activation);
    ts_temps t = {0};
    const ts_tensor *in[3] = {x};
    for (int i = 1; i < ts_ops[activation.op].arity; i++)
        in[i] = ts_temp(&t, ts_weak_float(activation.operands[i - 1]));
    ts_tensor *y = ts_map(activation.op, in, NULL);
    if (activation.step) {
        ts_tensor_replace(&y, ts_with_float(TS_OP_divide, y, activation.step));
        ts_tensor_replace(&y, ts_unary(TS_OP_rint, y));
        ts_tensor_replace(&y, ts_with_float(TS_OP_multiply, y, activation.step));
    }
    return ts_temps_end(&t, y);
}

ts_tensor *ts_finish_apart(ts_tensor *sums, ts_finish finish) {
    if (finish.bias)
        ts_tensor_replace(&sums, ts_binary(TS_OP_add, sums, finish.bias));
    if (finish.addend)
        ts_tensor_replace(&sums, ts_binary(TS_OP_add, sums, finish.addend));
    ts_tensor_replace(&sums, ts_activate(sums, finish.activation));
    return sums;
}
