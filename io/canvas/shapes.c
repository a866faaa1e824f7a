// Contours are found by marching squares. Each cell gives up to two segments between points on its
// sides, directed so that the higher ground is always on the same hand. Every point has a number,
// which the cells on both sides agree on, so the segments can then be chained into lines.
#include "io/canvas/shapes.h"

#include <math.h>

#include "base/heap.h"
#include "tensor/core/device.h"

// A point's number is KINDS times that of a point of the field, plus one of these.
enum { AT_POINT, TOWARD_NEXT_COLUMN, TOWARD_NEXT_ROW, KINDS };

typedef struct {
    int from, to;
    int other; // another segment from the same point, counted from 1; or 0
} segment;

typedef struct {
    const double *field, *places;
    int rows, columns;
    double level;
    bool closes;
    int *leaving;     // for each point, a segment that starts there and is not yet drawn, from 1
    bool *is_entered; // for each point, whether a segment ends there
    segment *segments;
    int count;
    double *out;
    int64_t written;
} tracing;

static ts_status add_segment(tracing *t, int from, int to) {
    segment *s = TS_APPEND(t->segments, t->count);
    if (!s)
        return TS_FAILED;
    *s = (segment){from, to, t->leaving[from]};
    t->leaving[from] = t->count;
    t->is_entered[to] = true;
    return TS_OK;
}

static bool is_usable(const tracing *t, int point) {
    return isfinite(t->field[point]) && isfinite(t->places[2 * (int64_t)point]) &&
           isfinite(t->places[2 * (int64_t)point + 1]);
}

static bool is_cell(const tracing *t, int row, int column) {
    if (row < 0 || column < 0 || row >= t->rows - 1 || column >= t->columns - 1)
        return false;
    int first = row * t->columns + column;
    return is_usable(t, first) && is_usable(t, first + 1) && is_usable(t, first + t->columns) &&
           is_usable(t, first + t->columns + 1);
}

// Side k of a cell goes from its corner k to the next.
static ts_status trace_cell(tracing *t, int row, int column) {
    static const int rows_across[4] = {-1, 0, 1, 0}, columns_across[4] = {0, 1, 0, -1};
    const int first = row * t->columns + column;
    const int corners[4] = {first, first + 1, first + t->columns + 1, first + t->columns};
    const int crossings[4] = {
        KINDS * corners[0] + TOWARD_NEXT_COLUMN, KINDS * corners[1] + TOWARD_NEXT_ROW,
        KINDS * corners[3] + TOWARD_NEXT_COLUMN, KINDS * corners[0] + TOWARD_NEXT_ROW};
    bool is_high[4];
    double middle = 0;
    for (int k = 0; k < 4; k++) {
        is_high[k] = t->field[corners[k]] >= t->level;
        middle += t->field[corners[k]] / 4;
    }
    // At a saddle there are two sides to go to, and the middle of the cell decides.
    const int turn = middle >= t->level ? 1 : 3;
    for (int k = 0; k < 4; k++) {
        const int next = (k + 1) % 4;
        if (is_high[k] && !is_high[next]) {
            int entry = (k + turn) % 4;
            while (is_high[entry] || !is_high[(entry + 1) % 4])
                entry = (entry + turn) % 4;
            TS_TRY(add_segment(t, crossings[k], crossings[entry]));
        }
        if (t->closes && (is_high[k] || is_high[next]) &&
            !is_cell(t, row + rows_across[k], column + columns_across[k]))
            TS_TRY(add_segment(t, is_high[k] ? KINDS * corners[k] : crossings[k],
                               is_high[next] ? KINDS * corners[next] : crossings[k]));
    }
    return TS_OK;
}

static void write_point(tracing *t, int number) {
    int64_t from = number / KINDS, to = from;
    double share = 0;
    if (number % KINDS != AT_POINT) {
        to += number % KINDS == TOWARD_NEXT_ROW ? t->columns : 1;
        share = (t->level - t->field[from]) / (t->field[to] - t->field[from]);
    }
    for (int i = 0; i < 2; i++)
        t->out[t->written++] =
            t->places[2 * from + i] + share * (t->places[2 * to + i] - t->places[2 * from + i]);
}

static void write_line(tracing *t, int point) {
    write_point(t, point);
    while (t->leaving[point]) {
        const segment *s = &t->segments[t->leaving[point] - 1];
        t->leaving[point] = s->other;
        point = s->to;
        write_point(t, point);
    }
    t->out[t->written++] = NAN;
    t->out[t->written++] = NAN;
}

// Lines that have ends come first, so that none is begun in its middle.
static ts_tensor *chain(tracing *t) {
    t->out = ts_heap_alloc(6 * (size_t)t->count + 1, sizeof *t->out);
    if (!t->out)
        return NULL;
    for (int i = 0; i < t->count; i++)
        if (!t->is_entered[t->segments[i].from] && t->leaving[t->segments[i].from])
            write_line(t, t->segments[i].from);
    for (int i = 0; i < t->count; i++)
        if (t->leaving[t->segments[i].from])
            write_line(t, t->segments[i].from);
    return ts_tensor_from(TS_FLOAT64, TS_SHAPE(t->written / 2, 2), t->out);
}

static ts_status trace_cells(tracing *t) {
    for (int row = 0; row < t->rows - 1; row++)
        for (int column = 0; column < t->columns - 1; column++)
            if (is_cell(t, row, column))
                TS_TRY(trace_cell(t, row, column));
    return TS_OK;
}

ts_tensor *ts_contour(const ts_tensor *field, const ts_tensor *places, double level, bool closes) {
    if (field->dtype != TS_FLOAT64 || places->dtype != TS_FLOAT64 || field->shape.rank != 2 ||
        places->size != 2 * field->size || field->size > INT32_MAX / 16)
        return ts_fail_null("cannot draw the contours of %s", ts_tensor_describe(field).text);
    tracing t = {TS_ELEMENTS(double, field),
                 TS_ELEMENTS(double, places),
                 (int)field->shape.dims[0],
                 (int)field->shape.dims[1],
                 level,
                 closes};
    t.leaving = ts_heap_zeros(KINDS * (size_t)field->size + 1, sizeof *t.leaving);
    t.is_entered = ts_heap_zeros(KINDS * (size_t)field->size + 1, sizeof *t.is_entered);
    ts_tensor *lines = t.leaving && t.is_entered && trace_cells(&t) == TS_OK ? chain(&t) : NULL;
    free(t.leaving);
    free(t.is_entered);
    free(t.segments);
    free(t.out);
    return lines;
}

// By the number of its sides that a ray from the point crosses.
static bool holds(const double *polygon, int64_t corners, double x, double y) {
    bool is_inside = false;
    for (int64_t k = 0; k < corners; k++) {
        const double *a = polygon + 2 * k, *b = polygon + 2 * ((k + 1) % corners);
        const double *top = a[1] < b[1] ? a : b, *bottom = a[1] < b[1] ? b : a;
        if (top[1] <= y && y < bottom[1] &&
            x < top[0] + (y - top[1]) / (bottom[1] - top[1]) * (bottom[0] - top[0]))
            is_inside = !is_inside;
    }
    return is_inside;
}

static void paint(const double *polygon, int64_t corners, int64_t number, const ts_tensor *out) {
    const int64_t sizes[2] = {out->shape.dims[1], out->shape.dims[0]};
    int64_t first[2], past[2];
    for (int i = 0; i < 2; i++) {
        double low = INFINITY, high = -INFINITY;
        for (int64_t k = 0; k < corners; k++) {
            if (!isfinite(polygon[2 * k + i]))
                return;
            low = fmin(low, polygon[2 * k + i]);
            high = fmax(high, polygon[2 * k + i]);
        }
        first[i] = (int64_t)fmin(fmax(floor(low), 0), (double)sizes[i]);
        past[i] = (int64_t)fmin(fmax(ceil(high), 0), (double)sizes[i]);
    }
    for (int64_t y = first[1]; y < past[1]; y++)
        for (int64_t x = first[0]; x < past[0]; x++)
            if (holds(polygon, corners, (double)x + 0.5, (double)y + 0.5))
                TS_ELEMENTS(int64_t, out)[y * sizes[0] + x] = number;
}

ts_tensor *ts_polygons_at_pixels(const ts_tensor *polygons, int64_t height, int64_t width) {
    if (polygons->dtype != TS_FLOAT64 || polygons->shape.rank != 3 || polygons->shape.dims[2] != 2)
        return ts_fail_null("%s are no polygons", ts_tensor_describe(polygons).text);
    ts_tensor *out = ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(height, width));
    if (!out)
        return NULL;
    for (int64_t i = 0; i < out->size; i++)
        TS_ELEMENTS(int64_t, out)[i] = -1;
    const int64_t corners = polygons->shape.dims[1];
    for (int64_t i = 0; i < polygons->shape.dims[0]; i++)
        paint(TS_ELEMENTS(double, polygons) + 2 * corners * i, corners, i, out);
    return out;
}
