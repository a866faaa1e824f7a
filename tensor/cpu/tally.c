// A block is cut into lines along its last axis. If that axis is kept, each thread takes some
// columns of every line. If it is reduced, each line is first folded onto a few columns of its own.
#include "tensor/ops/tally.h"

#include <math.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/cpu/plane.h"

enum { TILE = 1024, FOLD = 32, PLANES = 3, LINES_AT_ONCE = 1 << 16 };

typedef struct {
    const ts_tallying *t;
    const ts_loops *loops;
    int last, split; // the axis of a line, and another that threads share out, or -1
    int64_t width, lines, tiles, first_piece;
    double (*partials)[PLANES];
} job;

typedef struct {
    const char *x;
    const double *weights;
    double *tally; // NULL for a line that is in no group
} line;

static bool is_kept(const ts_tallying *t, int axis) {
    return t->tally->shape.dims[axis + 1] > 1 || (t->groups && axis == t->group_axis);
}

// Line `number` of those at `place` on the axis that is split.
static line line_at(const job *j, int64_t number, int64_t place) {
    static const double one = 1;
    const ts_tallying *t = j->t;
    line l = {t->x->data, t->weights ? TS_ELEMENTS(double, t->weights) : &one,
              TS_ELEMENTS(double, t->tally)};
    for (int axis = j->last - 1; axis >= 0; axis--) {
        int64_t length = t->x->shape.dims[axis], i = axis == j->split ? place : number % length;
        number /= axis == j->split ? 1 : length;
        l.x += i * t->x->strides[axis] * ts_dtype_size(t->x->dtype);
        l.weights += t->weights ? i * t->weights->strides[axis] : 0;
        i = t->groups && axis == t->group_axis ? TS_ELEMENTS(int64_t, t->groups)[i] : i;
        if (i < 0)
            return (line){0};
        l.tally += is_kept(t, axis) ? i * t->tally->strides[axis + 1] : 0;
    }
    return l;
}

static int64_t weight_step(const job *j) {
    return j->t->weights && j->t->weights->strides[j->last] != 0;
}

static const double *as_doubles(const job *j, line l, int64_t first, int64_t count,
                                double *buffer) {
    ts_dtype dtype = j->t->x->dtype;
    const void *x = l.x + first * ts_dtype_size(dtype);
    if (dtype == TS_FLOAT64)
        return x;
    ts_array_cast(j->loops, buffer, TS_FLOAT64, x, dtype, count);
    return buffer;
}

static ts_status add_tiles(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const int64_t plane = j->t->tally->strides[0], step = weight_step(j);
    _Alignas(64) double buffer[TILE];
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task % j->tiles * TILE, count = TS_MIN(TILE, j->width - first);
        for (int64_t number = 0; number < j->lines; number++) {
            line l = line_at(j, number, task / j->tiles);
            if (l.tally)
                j->loops->tally(&j->t->rule, count, as_doubles(j, l, first, count, buffer),
                                l.weights + first * step, step,
                                (double *[]){l.tally + first, l.tally + plane + first,
                                             l.tally + 2 * plane + first});
        }
    }
    return TS_OK;
}

// Adds the three numbers of one tally, which are `from_step` apart, to those of another.
static void merge(ts_tally_kind kind, double *to, int64_t step, const double *from,
                  int64_t from_step) {
    double weight = to[0] + from[0], x = from[from_step], apart = x - to[step];
    if (kind == TS_TALLY_MOMENTS && weight != 0) {
        double move = apart * (from[0] / weight);
        to[2 * step] += from[2 * from_step] + move * (apart * to[0]);
        to[step] += move;
    } else if (kind == TS_TALLY_SUM) {
        to[step] += x;
    } else if (kind != TS_TALLY_MOMENTS &&
               (isnan(x) || (kind == TS_TALLY_MAX ? x > to[step] : x < to[step]))) {
        to[step] = x;
    }
    to[0] = weight;
}

static void fold_piece(const job *j, int64_t piece, double *three) {
    const ts_tally_rule *rule = &j->t->rule;
    _Alignas(64) double buffer[TILE], planes[PLANES][FOLD] = {0};
    int64_t first = piece % j->tiles * TILE, count = TS_MIN(TILE, j->width - first),
            step = weight_step(j);
    line l = line_at(j, piece / j->tiles, 0);
    for (int i = 0; rule->kind >= TS_TALLY_MIN && i < FOLD; i++)
        planes[1][i] = rule->kind == TS_TALLY_MIN ? INFINITY : -INFINITY;
    const double *values = l.tally ? as_doubles(j, l, first, count, buffer) : NULL;
    for (int64_t i = 0; values && i < count; i += FOLD)
        j->loops->tally(rule, TS_MIN(FOLD, count - i), values + i, l.weights + (first + i) * step,
                        step, (double *[]){planes[0], planes[1], planes[2]});
    for (int i = 0; i < PLANES; i++)
        three[i] = planes[i][0];
    for (int i = 1; i < TS_MIN(FOLD, count); i++)
        merge(rule->kind, three, 1, &planes[0][0] + i, FOLD);
}

static ts_status fold_pieces(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    for (int64_t i = begin; i < end; i++)
        fold_piece(j, j->first_piece + i, j->partials[i]);
    return TS_OK;
}

static ts_status add_folded(job *j) {
    const int64_t pieces = j->lines * j->tiles;
    j->partials = ts_heap_alloc((size_t)TS_MIN(pieces, LINES_AT_ONCE), sizeof *j->partials);
    ts_status status = j->partials ? TS_OK : TS_FAILED;
    for (; status == TS_OK && j->first_piece < pieces; j->first_piece += LINES_AT_ONCE) {
        int64_t count = TS_MIN(LINES_AT_ONCE, pieces - j->first_piece);
        status = ts_parallel_for(count, ts_grain(TS_MIN(j->width, TILE)), fold_pieces, j);
        for (int64_t i = 0; status == TS_OK && i < count; i++) {
            double *tally = line_at(j, (j->first_piece + i) / j->tiles, 0).tally;
            if (tally)
                merge(j->t->rule.kind, tally, j->t->tally->strides[0], j->partials[i], 1);
        }
    }
    free(j->partials);
    return status;
}

static bool groups_fit(const ts_tallying *t) {
    bool fit = t->groups->dtype == TS_INT64 && t->group_axis >= 0 &&
               t->group_axis < t->x->shape.rank - 1 &&
               t->groups->size == t->x->shape.dims[t->group_axis];
    for (int64_t i = 0; fit && i < t->groups->size; i++)
        fit = TS_ELEMENTS(int64_t, t->groups)[i] < t->tally->shape.dims[t->group_axis + 1];
    return fit;
}

static bool fits(const ts_tallying *t) {
    const ts_tensor *x = t->x, *w = t->weights;
    int last = x->shape.rank - 1;
    bool fit = last >= 0 && ts_dtype_is_number(x->dtype) &&
               ts_dtype_kind(x->dtype) != TS_KIND_COMPLEX && t->tally->dtype == TS_FLOAT64 &&
               t->tally->shape.rank == last + 2 && t->tally->shape.dims[0] == PLANES &&
               t->tally->size > 0 && (x->shape.dims[last] == 1 || x->strides[last] == 1) &&
               (!is_kept(t, last) || t->tally->strides[last + 1] == 1);
    for (int axis = 0; fit && axis <= last; axis++)
        fit = !is_kept(t, axis) || (t->groups && axis == t->group_axis) ||
              t->tally->shape.dims[axis + 1] == x->shape.dims[axis];
    return fit && (!t->groups || groups_fit(t)) &&
           (!w || (w->dtype == TS_FLOAT64 && ts_shape_equal(&w->shape, &x->shape) &&
                   (x->shape.dims[last] == 1 || w->strides[last] == 0 || w->strides[last] == 1)));
}

ts_status ts_tally(const ts_tallying *t) {
    if (!fits(t))
        return ts_fail("the block %s does not fit its tally", ts_tensor_describe(t->x).text);
    job j = {t, ts_cpu_loops(), t->x->shape.rank - 1, -1, t->x->shape.dims[t->x->shape.rank - 1]};
    if (!j.loops || t->x->size == 0)
        return j.loops ? TS_OK : TS_FAILED;
    j.lines = t->x->size / j.width;
    j.tiles = ts_divide_up(j.width, TILE);
    if (j.width > 1 && !is_kept(t, j.last))
        return add_folded(&j);
    int64_t places = 1;
    for (int axis = 0; axis < j.last; axis++)
        if (is_kept(t, axis) && !(t->groups && axis == t->group_axis) &&
            t->x->shape.dims[axis] > places) {
            j.split = axis;
            places = t->x->shape.dims[axis];
        }
    j.lines /= places;
    return ts_parallel_for(places * j.tiles, ts_grain(j.lines * TS_MIN(j.width, TILE)), add_tiles,
                           &j);
}
