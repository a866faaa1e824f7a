#include "tensor/ops/pool.h"

#include "tensor/core/device.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"

static ts_tensor *pool(const ts_tensor *x, ts_pool_parameters p) {
    ts_shape shape;
    if (!x || ts_window_resolve(&p.window, &x->shape, &shape))
        return NULL;
    ts_kind kind = ts_dtype_kind(x->dtype);
    if (p.average ? kind != TS_KIND_FLOAT : kind > TS_KIND_FLOAT)
        return ts_fail_null("not defined for %s", ts_tensor_describe(x).text);
    ts_temps t = {0};
    ts_dtype working = ts_device_dtype(ts_tensor_device(x), TS_KERNEL_POOL, x->dtype);
    ts_tensor *input = ts_temp(&t, ts_channels_last(x, working));
    ts_tensor *out = input ? ts_channels_last_new(ts_tensor_device(x), input->dtype, &shape) : NULL;
    out = ts_call_fill(out, (ts_call){TS_KERNEL_POOL, .in = {input}, .parameters = &p});
    return ts_temps_end(&t, ts_cast(ts_temp(&t, out), x->dtype));
}

ts_tensor *ts_pool_window(const ts_tensor *x, ts_pool_parameters p) {
    ts_window_lists lists = ts_window_as_lists(&p.window);
    return TS_OPERATION(pool(x, p), p.average ? "avg_pool" : "max_pool", TS_INPUTS(x),
                        TS_SETTINGS(TS_WINDOW_SETTINGS(p.window, lists),
                                    TS_FLAG("count_padding", p.count_padding)));
}
