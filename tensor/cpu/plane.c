#include "tensor/cpu/plane.h"

#include "tensor/core/half.h"
#include "tensor/core/narrow.h"

static void cast_narrow(const ts_loops *loops, void *out, ts_dtype to, const void *in,
                        ts_dtype from, int64_t n) {
    double wide[TS_PATCH];
    if (ts_dtype_kind(from) != TS_KIND_NARROW)
        ts_array_cast(loops, wide, TS_FLOAT64, in, from, n);
    else
        for (int64_t i = 0; i < n; i++)
            wide[i] = ts_narrow_decode(from, ((const uint8_t *)in)[i]);
    if (ts_dtype_kind(to) != TS_KIND_NARROW)
        ts_array_cast(loops, out, to, wide, TS_FLOAT64, n);
    else
        for (int64_t i = 0; i < n; i++)
            ((uint8_t *)out)[i] = ts_narrow_encode(to, wide[i]);
}

// The 16-bit floats have loops only to and from float32.
static void cast_half(const ts_loops *loops, void *out, ts_dtype to, const void *in, ts_dtype from,
                      int64_t n) {
    float single[TS_PATCH];
    if (ts_dtype_size(from) < 4) {
        ts_array_cast(loops, single, TS_FLOAT32, in, from, n);
    } else {
        double wide[TS_PATCH];
        ts_array_cast(loops, wide, TS_FLOAT64, in, from, n);
        for (int64_t i = 0; i < n; i++)
            single[i] = ts_float_round_to_odd(wide[i]);
    }
    ts_array_cast(loops, out, to, single, TS_FLOAT32, n);
}

void ts_array_cast(const ts_loops *loops, void *out, ts_dtype to, const void *in, ts_dtype from,
                   int64_t n) {
    if (to == from)
        memcpy(out, in, (size_t)(n * ts_dtype_size(to)));
    else if (ts_dtype_kind(to) == TS_KIND_NARROW || ts_dtype_kind(from) == TS_KIND_NARROW)
        cast_narrow(loops, out, to, in, from, n);
    else if (loops->cast[from][to])
        loops->cast[from][to](n, out, in);
    else
        cast_half(loops, out, to, in, from, n);
}

static void cast_through_buffers(const ts_loops *loops, const ts_plane *to, const ts_plane *from,
                                 int64_t rows, int64_t width) {
    ts_patch_buffer before, after;
    ts_plane source = *from, target = *to;
    if (!ts_plane_is_dense(from, from->dtype, rows, width)) {
        source = ts_plane_dense(&before, from->dtype, width);
        loops->move(&source, from, rows, width);
    }
    if (!ts_plane_is_dense(to, to->dtype, rows, width))
        target = ts_plane_dense(&after, to->dtype, width);
    ts_array_cast(loops, target.data, to->dtype, source.data, from->dtype, rows * width);
    if (target.data != to->data)
        loops->move(to, &target, rows, width);
}

void ts_plane_copy(const ts_loops *loops, const ts_plane *to, const ts_plane *from, int64_t rows,
                   int64_t width) {
    if (to->dtype == from->dtype) {
        loops->move(to, from, rows, width);
    } else if (from->stride == 0 && (rows == 1 || from->row_stride == 0)) {
        _Alignas(16) char value[16];
        ts_array_cast(loops, value, to->dtype, from->data, from->dtype, 1);
        loops->move(to, &(ts_plane){value, 0, 0, to->dtype}, rows, width);
    } else {
        cast_through_buffers(loops, to, from, rows, width);
    }
}
