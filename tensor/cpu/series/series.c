// What the kernels along series share, and the two short ones.
#include "tensor/cpu/series/series.h"

#include "base/threads.h"
#include "tensor/core/device.h"

enum { TILE = 512 };

ts_series ts_series_of(const ts_tensor *x, int axis) {
    ts_series s = {x->data, x->dtype == TS_FLOAT32, 1, x->shape.dims[axis], 1};
    for (int i = 0; i < axis; i++)
        s.outer *= x->shape.dims[i];
    for (int i = axis + 1; i < x->shape.rank; i++)
        s.inner *= x->shape.dims[i];
    return s;
}

ts_status ts_series_check(const ts_tensor *x, int axis) {
    if (axis < 0 || axis >= x->shape.rank || (x->dtype != TS_FLOAT32 && x->dtype != TS_FLOAT64))
        return ts_fail("%s has no series of floats along axis %d", ts_tensor_describe(x).text,
                       axis);
    return TS_OK;
}

ts_status ts_series_check_lists(const ts_tensor *ends, const ts_tensor *places, int64_t limit) {
    bool fits = ends->dtype == TS_INT64 && places->dtype == TS_INT64;
    int64_t end = 0;
    for (int64_t i = 0; fits && i < ends->size; i++) {
        fits = TS_ELEMENTS(int64_t, ends)[i] >= end;
        end = TS_ELEMENTS(int64_t, ends)[i];
    }
    for (int64_t i = 0; fits && i < places->size; i++)
        fits = TS_ELEMENTS(int64_t, places)[i] >= 0 && TS_ELEMENTS(int64_t, places)[i] < limit;
    if (!fits || end != places->size)
        return ts_fail("the lists of positions do not fit a series of %" PRId64, limit);
    return TS_OK;
}

ts_tensor *ts_series_new(const ts_tensor *x, int axis, int64_t length, ts_dtype dtype) {
    ts_shape shape = x->shape;
    shape.dims[axis] = length;
    return ts_tensor_new(&ts_cpu, dtype, &shape);
}

typedef struct {
    ts_series mask;
    int64_t *out;
    bool looks_ahead;
} search;

static ts_status search_planes(void *context, int64_t begin, int64_t end) {
    const search *s = context;
    const int64_t length = s->mask.length, inner = s->mask.inner;
    const int64_t to_previous = s->looks_ahead ? inner : -inner;
    for (int64_t outer = begin; outer < end; outer++) {
        for (int64_t done = 0; done < length; done++) {
            int64_t entry = s->looks_ahead ? length - 1 - done : done;
            int64_t row = ts_series_index(&s->mask, outer, entry, 0);
            for (int64_t at = row; at < row + inner; at++) {
                int64_t before = done > 0 ? s->out[at + to_previous] : -1;
                s->out[at] = s->mask.data[at] ? entry : before;
            }
        }
    }
    return TS_OK;
}

ts_tensor *ts_series_nearest_true(const ts_tensor *mask, int axis, bool looks_ahead) {
    if (mask->dtype != TS_BOOL || axis < 0 || axis >= mask->shape.rank)
        return ts_fail_null("%s is no mask along axis %d", ts_tensor_describe(mask).text, axis);
    ts_tensor *out = ts_tensor_new(&ts_cpu, TS_INT64, &mask->shape);
    if (!out)
        return NULL;
    search s = {ts_series_of(mask, axis), TS_ELEMENTS(int64_t, out), looks_ahead};
    int64_t grain = ts_grain(s.mask.length * s.mask.inner);
    return ts_tensor_checked(out, ts_parallel_for(s.mask.outer, grain, search_planes, &s));
}

typedef struct {
    ts_series x, out;
    const int64_t *ends, *columns;
    const double *weights;
} product;

// The series from `first` on, `count` of them.
static void weigh_tile(const product *p, int64_t outer, int64_t row, int64_t first, int count) {
    double sums[TILE];
    int64_t start = row > 0 ? p->ends[row - 1] : 0;
    for (int i = 0; i < count; i++)
        sums[i] = start < p->ends[row] ? 0 : NAN;
    for (int64_t term = start; term < p->ends[row]; term++) {
        int64_t from = ts_series_index(&p->x, outer, p->columns[term], first);
        for (int i = 0; i < count; i++)
            sums[i] += p->weights[term] * ts_series_get(&p->x, from + i);
    }
    int64_t to = ts_series_index(&p->out, outer, row, first);
    for (int i = 0; i < count; i++)
        ts_series_set(&p->out, to + i, sums[i]);
}

static ts_status weigh_rows(void *context, int64_t begin, int64_t end) {
    const product p = *(const product *)context;
    int64_t outer = begin / p.out.length, row = begin % p.out.length;
    for (int64_t task = begin; task < end; task++) {
        for (int64_t first = 0; first < p.x.inner; first += TILE)
            weigh_tile(&p, outer, row, first, (int)TS_MIN(TILE, p.x.inner - first));
        if (++row == p.out.length) {
            row = 0;
            outer++;
        }
    }
    return TS_OK;
}

ts_tensor *ts_series_weigh(const ts_tensor *x, int axis, const ts_sparse_rows *matrix) {
    if (ts_series_check(x, axis) != TS_OK ||
        ts_series_check_lists(matrix->ends, matrix->columns, x->shape.dims[axis]) != TS_OK)
        return NULL;
    if (matrix->weights->dtype != TS_FLOAT64 || matrix->weights->size != matrix->columns->size)
        return ts_fail_null("each column needs a weight in float64");
    ts_tensor *out = ts_series_new(x, axis, matrix->ends->size, x->dtype);
    if (!out || out->size == 0)
        return out;
    product p = {ts_series_of(x, axis), ts_series_of(out, axis), TS_ELEMENTS(int64_t, matrix->ends),
                 TS_ELEMENTS(int64_t, matrix->columns), TS_ELEMENTS(double, matrix->weights)};
    int64_t grain = ts_grain((matrix->columns->size / p.out.length + 1) * p.x.inner);
    return ts_tensor_checked(out,
                             ts_parallel_for(p.out.outer * p.out.length, grain, weigh_rows, &p));
}
