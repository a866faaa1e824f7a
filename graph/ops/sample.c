// Operators that read an image between its cells, at places which a tensor holds.
#include <math.h>
#include <string.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"

typedef enum { ZEROS, BORDER, REFLECTION } outside;

typedef struct {
    int taps; // on each axis: 1 for the nearest cell, 2 for linear, 4 for cubic
    outside beyond;
    bool corners; // reflection is about the middle of the last cell, not its edge
    const ts_tensor *x;
    const ts_tensor *places[TS_MAX_RANK]; // for each spatial axis: (batch, 1, points), in cells
    ts_tensor *sum;                       // owned
} sampling;

static ts_tensor *tap_weight(ts_temps *t, const sampling *s, const ts_tensor *distance, int tap) {
    // Cubics in the distance, highest power first, for the filter whose coefficient is -0.75.
    static const double near[] = {1.25, -2.25, 0, 1}, far[] = {-0.75, 3.75, -6, 3};
    if (s->taps < 4)
        return ts_term3(t, TS_OP_multiply_add, distance, ts_term_of(t, 1 - s->taps),
                        ts_term_of(t, 1));
    const double *terms = tap == 1 || tap == 2 ? near : far;
    ts_tensor *weight = ts_term_of(t, terms[0]);
    for (int i = 1; i < 4; i++)
        weight = ts_term3(t, TS_OP_multiply_add, distance, weight, ts_term_of(t, terms[i]));
    return weight;
}

static ts_tensor *reflected(ts_temps *t, const ts_tensor *cell, int64_t length, bool corners) {
    int64_t period = TS_MAX(2 * (length - corners), 1);
    ts_tensor *phase = ts_term2(t, TS_OP_remainder, cell, ts_term_integer(t, period));
    return ts_term2(t, TS_OP_minimum, phase,
                    ts_term2(t, TS_OP_subtract, ts_term_integer(t, period - !corners), phase));
}

static ts_status accumulate(sampling *s, const ts_tensor *positions, const ts_tensor *weight) {
    ts_temps t = {0};
    const ts_shape *shape = &s->x->shape;
    ts_tensor *planes =
        ts_temp(&t, ts_reshape(s->x, TS_SHAPE(shape->dims[0], shape->dims[1],
                                              ts_shape_span(shape, 2, shape->rank))));
    ts_tensor *cells = ts_temp(&t, ts_take_along_axis(planes, positions, 2));
    return ts_temps_end_status(
        &t, ts_tensor_replace(&s->sum, ts_ternary(s->sum ? TS_OP_multiply_add : TS_OP_multiply,
                                                  cells, weight, s->sum)));
}

// Goes through every choice of a tap on each axis from `axis` on.
static ts_status add_taps(sampling *s, int axis, const ts_tensor *positions,
                          const ts_tensor *weight) {
    if (axis == s->x->shape.rank)
        return accumulate(s, positions, weight);
    const ts_tensor *place = s->places[axis - 2];
    int64_t length = s->x->shape.dims[axis];
    for (int tap = 0; tap < s->taps; tap++) {
        ts_temps temps = {0}, *t = &temps;
        ts_tensor *cell =
            ts_term2(t, TS_OP_add, ts_term1(t, s->taps == 1 ? TS_OP_rint : TS_OP_floor, place),
                     ts_term_integer(t, tap - s->taps / 4));
        // Not an absolute value, whose slope would be 0 for a place that lies on a cell.
        ts_tensor *distance = tap <= s->taps / 4 ? ts_term2(t, TS_OP_subtract, place, cell)
                                                 : ts_term2(t, TS_OP_subtract, cell, place);
        ts_tensor *own = tap_weight(t, s, distance, tap);
        cell = ts_term_as(
            t,
            s->beyond == REFLECTION
                ? reflected(t, cell, length, s->corners)
                : ts_term3(t, TS_OP_clip, cell, ts_term_integer(t, -1), ts_term_integer(t, length)),
            TS_INT64);
        ts_tensor *inside =
            ts_term3(t, TS_OP_clip, cell, ts_term_integer(t, 0), ts_term_integer(t, length - 1));
        if (s->beyond == ZEROS)
            own = ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_equal, cell, inside), own,
                           ts_term_of(t, 0));
        TS_TRY(ts_temps_end_status(t, add_taps(s, axis + 1,
                                               ts_term3(t, TS_OP_multiply_add, positions,
                                                        ts_term_integer(t, length), inside),
                                               ts_term2(t, TS_OP_multiply, weight, own))));
    }
    return TS_OK;
}

// Gives (batch, channels, points).
static ts_tensor *sample(ts_invocation *c, sampling *s) {
    s->x = s->x ? ts_keep(c, ts_arrange(s->x, ts_dtype_computed(s->x->dtype), NULL)) : NULL;
    ts_status status =
        s->x ? add_taps(s, 2, ts_term_integer(&c->temps, 0), ts_term_of(&c->temps, 1)) : TS_FAILED;
    return ts_keep(c, ts_tensor_checked(s->sum, status));
}

// The grid runs from -1 to 1, and gives the last axis first.
static ts_tensor *grid_sample(ts_invocation *c) {
    static const int taps[] = {2, 2, 1, 4, 4};
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *grid = c->in[1];
    sampling s = {taps[ts_attribute_choice(c, "mode", "linear bilinear nearest cubic bicubic")],
                  (outside)ts_attribute_choice(c, "padding_mode", "zeros border reflection"),
                  ts_attribute_int(c, "align_corners", 0), x};
    int rank = x->shape.rank;
    if (rank < 3 || rank > 7 || grid->shape.rank != rank ||
        grid->shape.dims[rank - 1] != rank - 2 || grid->shape.dims[0] != x->shape.dims[0])
        return ts_fail_null("the grid does not fit the input");
    ts_tensor *points =
        ts_keep(c, ts_reshape(ts_term_as(t, grid, ts_dtype_computed(grid->dtype)),
                              TS_SHAPE(x->shape.dims[0], 1,
                                       ts_shape_span(&grid->shape, 1, rank - 1), rank - 2)));
    for (int i = 2; i < rank; i++) {
        double length = (double)x->shape.dims[i];
        s.places[i - 2] =
            ts_term3(t, TS_OP_multiply_add, ts_term_at(t, points, 3, rank - 1 - i),
                     ts_term_of(t, (length - s.corners) / 2), ts_term_of(t, (length - 1) / 2));
    }
    ts_shape shape = *TS_SHAPE(x->shape.dims[0], x->shape.dims[1]);
    return ts_shape_extend(&shape, &grid->shape, 1, rank - 1)
               ? NULL
               : ts_reshape(ts_term_as(t, sample(c, &s), x->dtype), &shape);
}

static ts_tensor *affine_grid(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *theta = ts_term_as(t, c->in[0], TS_FLOAT64), *columns[4];
    ts_shape size = ts_list_shape(c, ts_input_list(c, 1)), shape = {0};
    bool corners = ts_attribute_int(c, "align_corners", 0);
    int axes = size.rank - 2;
    if (axes < 2 || axes > 3 ||
        !ts_shape_equal(&c->in[0]->shape, TS_SHAPE(size.dims[0], axes, axes + 1)))
        return ts_fail_null("its matrices do not fit the size %s", ts_shape_format(&size).text);
    if (ts_shape_extend(&shape, &size, 2, size.rank) || ts_shape_append(&shape, 1))
        return NULL;
    for (int i = 0; i < axes; i++) {
        double step = 2 / fmax((double)shape.dims[i] - corners, 1);
        ts_tensor *line =
            ts_term3(t, TS_OP_multiply_add, ts_term_count(t, theta, shape.dims[i], i, shape.rank),
                     ts_term_of(t, step), ts_term_of(t, corners ? -1 : step / 2 - 1));
        columns[axes - 1 - i] = ts_keep(c, ts_broadcast_to(line, &shape));
    }
    columns[axes] =
        ts_keep(c, ts_full(ts_tensor_device(c->in[0]), TS_FLOAT64, &shape, ts_term_of(t, 1)));
    ts_tensor *points = ts_keep(
        c, ts_reshape(ts_keep(c, ts_concat(columns, axes + 1, -1)), TS_SHAPE(-1, axes + 1)));
    ts_tensor *moved = ts_keep(c, ts_matmul(points, ts_keep(c, ts_move_axis(theta, 2, 1))));
    memmove(size.dims + 1, size.dims + 2, (size_t)axes * sizeof *size.dims);
    size.dims[axes + 1] = axes;
    return ts_reshape(ts_term_as(t, moved, c->in[0]->dtype), &size);
}

// Where each cell of each window lies on one axis, before its offset, as (cells, windows).
static ts_tensor *window_places(const ts_window *w, const ts_shape *output, int axis,
                                int64_t cells) {
    int64_t windows = ts_shape_span(output, 2, output->rank), later_cells = 1,
            later = ts_shape_span(output, 3 + axis, output->rank);
    for (int i = axis + 1; i < w->rank; i++)
        later_cells *= w->axes[i].size;
    const ts_window_axis *a = &w->axes[axis];
    ts_tensor *places = ts_tensor_new(ts_host(), TS_FLOAT32, TS_SHAPE(cells, windows));
    for (int64_t i = 0; places && i < places->size; i++) {
        int64_t cell = i / windows / later_cells % a->size,
                window = i % windows / later % output->dims[2 + axis];
        int64_t place = cell * a->dilation + window * a->stride - a->before;
        TS_ELEMENTS(float, places)[i] = (float)place;
    }
    return places;
}

// The samples of each window, as (batch * parts, channels / parts, cells * windows).
static ts_tensor *deformed_windows(ts_invocation *c, const ts_window *w, const ts_shape *output,
                                   int64_t parts) {
    enum { INPUT, WEIGHTS, OFFSETS, BIAS, MASK };
    ts_temps *t = &c->temps;
    ts_shape split = c->in[INPUT]->shape;
    int64_t cells = ts_shape_span(&c->in[WEIGHTS]->shape, 2, split.rank),
            windows = ts_shape_span(output, 2, split.rank);
    split.dims[0] *= parts;
    split.dims[1] /= parts;
    const ts_shape *points = TS_SHAPE(split.dims[0], 1, cells * windows);
    sampling s = {2, ZEROS, .x = ts_keep(c, ts_reshape(c->in[INPUT], &split))};
    ts_tensor *offsets =
        ts_keep(c, ts_reshape(c->in[OFFSETS], TS_SHAPE(split.dims[0], cells, w->rank, windows)));
    for (int i = 0; i < w->rank; i++) {
        ts_tensor *regular = ts_keep(c, ts_to_device(ts_keep(c, window_places(w, output, i, cells)),
                                                     ts_tensor_device(c->in[INPUT])));
        s.places[i] = ts_keep(
            c, ts_reshape(ts_term2(t, TS_OP_add, ts_term_at(t, offsets, 2, i), regular), points));
    }
    ts_tensor *samples = sample(c, &s);
    return ts_input(c, MASK)
               ? ts_term2(t, TS_OP_multiply, samples, ts_keep(c, ts_reshape(c->in[MASK], points)))
               : samples;
}

static ts_tensor *deformable_convolution(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *weights = c->in[1];
    ts_conv_parameters p = {.groups = ts_attribute_int(c, "group", 1)};
    int64_t parts = ts_attribute_int(c, "offset_group", 1);
    ts_shape shape;
    if (ts_conv_init(&p, x, weights, ts_read_window(c, &p.window)) ||
        ts_window_resolve(&p.window, &x->shape, &shape))
        return NULL;
    if (parts < 1 || parts > x->shape.dims[1] || p.groups < 1 || p.groups > x->shape.dims[1])
        return ts_fail_null("its groups do not divide its channels");
    int64_t depth = ts_shape_span(&weights->shape, 1, shape.rank);
    ts_tensor *columns = ts_keep(c, ts_reshape(deformed_windows(c, &p.window, &shape, parts),
                                               TS_SHAPE(shape.dims[0], p.groups, depth,
                                                        ts_shape_span(&shape, 2, shape.rank))));
    shape.dims[1] = weights->shape.dims[0];
    ts_tensor *y = ts_keep(
        c, ts_reshape(
               ts_keep(c, ts_matmul(ts_keep(c, ts_reshape(weights, TS_SHAPE(p.groups, -1, depth))),
                                    columns)),
               &shape));
    if (y && ts_input(c, 3))
        y = ts_term2(&c->temps, TS_OP_add, y, ts_keep(c, ts_along_axis(c->in[3], y, 1)));
    return ts_cast(y, x->dtype);
}

const ts_operator ts_sample_operators[] = {{"AffineGrid", 20, 2, 2, affine_grid, .data_inputs = 1},
                                           {"DeformConv", 19, 3, 5, deformable_convolution},
                                           {"GridSample", 16, 2, 2, grid_sample},
                                           {"com.microsoft.GridSample", 1, 2, 2, grid_sample},
                                           {0}};
