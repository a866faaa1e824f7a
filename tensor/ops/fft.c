#include "tensor/ops/fft.h"

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/view.h"

// A private copy of `rows`, with the last axis cut or padded to `length`.
static ts_tensor *fitted(const ts_tensor *rows, ts_dtype dtype, int64_t length) {
    ts_shape shape = rows->shape;
    int64_t kept = TS_MIN(shape.dims[shape.rank - 1], length);
    shape.dims[shape.rank - 1] = length;
    ts_tensor *copy =
        (kept < length ? ts_zeros : ts_tensor_new)(ts_tensor_device(rows), dtype, &shape);
    ts_temps t = {0};
    ts_status status = ts_copy_into(ts_temp(&t, ts_narrow(copy, -1, 0, kept)),
                                    ts_temp(&t, ts_narrow(rows, -1, 0, kept)));
    return ts_temps_end(&t, ts_tensor_checked(copy, status));
}

static ts_tensor *fft(const ts_tensor *x, int64_t axis, ts_fft_parameters p, double scale) {
    if (!x || ts_dtype_require_number(x->dtype))
        return NULL;
    if (p.length < 1)
        return ts_fail_null("a transform needs at least 1 point, not %" PRId64, p.length);
    bool real_in = p.real && !p.inverse, real_out = p.real && p.inverse;
    if (real_in && ts_dtype_kind(x->dtype) == TS_KIND_COMPLEX)
        return ts_fail_null("needs real numbers, not %s", ts_tensor_describe(x).text);
    ts_dtype spectrum =
        ts_dtype_is_inexact(x->dtype) ? ts_dtype_promote(x->dtype, TS_COMPLEX64) : TS_COMPLEX128;
    ts_temps t = {0};
    int64_t half = p.length / 2 + 1;
    ts_tensor *rows = ts_temp(&t, ts_move_axis(x, axis, -1));
    rows = rows ? ts_temp(&t, fitted(rows, real_in ? ts_dtype_real(spectrum) : spectrum,
                                     real_out ? half : p.length))
                : NULL;
    if (!rows)
        return ts_temps_end(&t, NULL);
    ts_shape shape = rows->shape;
    shape.dims[shape.rank - 1] = real_in ? half : p.length;
    ts_tensor *out =
        ts_tensor_new(ts_tensor_device(x), real_out ? ts_dtype_real(spectrum) : spectrum, &shape);
    out = ts_temp(&t, ts_call_fill(out, (ts_call){TS_KERNEL_FFT, .in = {rows}, .parameters = &p}));
    if (out && scale != 1)
        out =
            ts_temp(&t, ts_map(TS_OP_multiply,
                               (const ts_tensor *[]){out, ts_temp(&t, ts_weak_float(scale))}, out));
    return ts_temps_end(&t, ts_move_axis(out, -1, axis));
}

ts_tensor *ts_fft(const ts_tensor *x, int64_t axis, ts_fft_parameters p, double scale) {
    return TS_OPERATION(fft(x, axis, p, scale), "fft", TS_INPUTS(x),
                        TS_SETTINGS(TS_INTEGER("axis", axis), TS_INTEGER("length", p.length),
                                    TS_FLAG("inverse", p.inverse), TS_FLAG("real", p.real),
                                    TS_NUMBER("scale", scale)));
}
