// Operators on the boxes of object detectors.
#include <math.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"

// The cells that each bin of a region takes on one axis, and their weights: both (bins, taps).
typedef struct {
    ts_tensor *cells, *weights;
} taps;

typedef struct {
    int64_t bins[2], samples;
    float scale, shift;
    bool aligns, averages;
} pooling;

static bool taps_init(ts_temps *t, taps *made, int64_t bins, double count) {
    if (!(count >= 0 && count < 0x1p24))
        return ts_fail_null("a region is inside out, or far too large");
    made->cells =
        ts_temp(t, ts_zeros(ts_host(), TS_INT64, TS_SHAPE(bins, TS_MAX((int64_t)count, 1))));
    made->weights =
        made->cells ? ts_temp(t, ts_zeros(ts_host(), TS_FLOAT32, &made->cells->shape)) : NULL;
    return made->weights;
}

// Each sample lies between two cells.
static taps aligned_taps(ts_temps *t, const pooling *p, int64_t bins, int64_t length, float start,
                         float end) {
    start = start * p->scale - p->shift;
    end = end * p->scale - p->shift;
    float bin = (p->shift ? end - start : fmaxf(end - start, 1)) / (float)bins,
          samples = p->samples > 0 ? (float)p->samples : fmaxf(ceilf(bin), 0);
    taps made = {0};
    if (!taps_init(t, &made, bins, 2 * samples) || samples == 0)
        return made;
    for (int64_t i = 0; i < made.cells->size; i++) {
        int64_t which = i / (int64_t)(2 * samples), sample = i / 2 % (int64_t)samples;
        float place = start + (float)which * bin + ((float)sample + 0.5F) * bin / samples;
        if (!(place >= -1 && place <= (float)length))
            continue;
        place = fminf(fmaxf(place, 0), (float)(length - 1));
        float fraction = place - floorf(place), share = i % 2 ? fraction : 1 - fraction;
        TS_ELEMENTS(int64_t, made.cells)[i] = TS_MIN((int64_t)place + i % 2, length - 1);
        TS_ELEMENTS(float, made.weights)[i] = share / (p->averages ? samples : 1);
    }
    return made;
}

// A bin with fewer cells than the others repeats its last.
static taps whole_taps(ts_temps *t, const pooling *p, int64_t bins, int64_t length, float start,
                       float end) {
    start = roundf(start * p->scale);
    float bin = fmaxf(roundf(end * p->scale) - start + 1, 1) / (float)bins;
    taps made = {0};
    if (!taps_init(t, &made, bins, fminf(ceilf(bin) + 1, (float)length)))
        return made;
    for (int64_t i = 0, each = made.cells->shape.dims[1]; i < made.cells->size; i++) {
        int64_t which = i / each;
        float first = fmaxf(start + floorf((float)which * bin), 0),
              past = fminf(start + ceilf((float)(which + 1) * bin), (float)length);
        int64_t cell = first < past ? TS_MIN((int64_t)first + i % each, (int64_t)past - 1) : 0;
        TS_ELEMENTS(int64_t, made.cells)[i] = cell;
        TS_ELEMENTS(float, made.weights)[i] = first < past ? 1 : 0;
    }
    return made;
}

// One axis is pooled after the other. No weight is negative, so this holds for
// maxima too. `box` is x1, y1, x2, y2.
static ts_status pool_region(const pooling *p, const ts_tensor *x, int64_t image, const float *box,
                             const ts_tensor *out, int64_t at) {
    ts_temps temps = {0}, *t = &temps;
    taps each[2];
    for (int i = 0; i < 2; i++)
        each[i] = (p->aligns ? aligned_taps : whole_taps)(t, p, p->bins[i], x->shape.dims[2 + i],
                                                          box[1 - i], box[3 - i]);
    if (image < 0 || image >= x->shape.dims[0])
        return ts_temps_end_status(
            t,
            ts_fail("region %" PRId64 " names image %" PRId64 ", which is not there", at, image));
    const ts_tensor *y = ts_term_at(t, x, 0, image);
    for (int i = 0; i < 2; i++) {
        y = ts_temp(t, ts_take(ts_temp(t, ts_move_axis(y, 1, 2)), each[i].cells, 2));
        y = ts_term2(t, TS_OP_multiply, y,
                     ts_temp(t, ts_to_device(each[i].weights, ts_tensor_device(x))));
        y = ts_temp(t, ts_reduce(p->averages ? TS_REDUCE_sum : TS_REDUCE_max, y,
                                 (ts_over){TS_SHAPE(3)}, TS_NO_DTYPE));
    }
    return ts_temps_end_status(t, ts_copy_into(ts_term_at(t, out, 0, at), y));
}

// Without `images`, each box starts with the number of its image.
static ts_tensor *pool_regions(ts_invocation *c, pooling *p, const ts_tensor *images) {
    const ts_tensor *x = c->in[0], *boxes = ts_term_host(&c->temps, c->in[1], TS_FLOAT32);
    int64_t count = c->in[1]->shape.dims[0], width = images ? 4 : 5;
    p->scale = (float)ts_attribute_float(c, "spatial_scale", 1);
    if (x->shape.rank != 4 || !ts_shape_equal(&c->in[1]->shape, TS_SHAPE(count, width)) ||
        (images && images->size != count))
        return ts_fail_null("it needs images, and %" PRId64 " numbers for each region", width);
    ts_tensor *out =
        boxes ? ts_tensor_new_like(x, TS_SHAPE(count, x->shape.dims[1], p->bins[0], p->bins[1]))
              : NULL;
    for (int64_t i = 0; out && i < count; i++) {
        const float *box = TS_ELEMENTS(float, boxes) + i * width;
        int64_t image = -1;
        if (images)
            image = TS_ELEMENTS(int64_t, images)[i];
        else if (fabsf(*box) < 0x1p30F)
            image = (int64_t)*box;
        out = ts_tensor_checked(out, ts_interrupt_check()
                                         ? TS_FAILED
                                         : pool_region(p, x, image, box + !images, out, i));
    }
    return out;
}

static ts_tensor *align_regions(ts_invocation *c) {
    bool halves = c->opset >= 16 && ts_attribute_choice(c, "coordinate_transformation_mode",
                                                        "half_pixel output_half_pixel") == 0;
    pooling p = {{ts_attribute_int(c, "output_height", 1), ts_attribute_int(c, "output_width", 1)},
                 ts_attribute_int(c, "sampling_ratio", 0),
                 .shift = halves ? 0.5F : 0,
                 .aligns = true,
                 .averages = ts_attribute_choice(c, "mode", "avg max") == 0};
    const ts_tensor *images = ts_term_host(&c->temps, c->in[2], TS_INT64);
    return images ? pool_regions(c, &p, images) : NULL;
}

static ts_tensor *max_of_regions(ts_invocation *c) {
    ts_list bins = ts_attribute_list(c, "pooled_shape");
    return bins.count == 2 ? pool_regions(c, &(pooling){{bins.items[0], bins.items[1]}}, NULL)
                           : ts_fail_null("pooled_shape needs a height and a width");
}

typedef struct {
    float score, low[2], high[2], area;
    int64_t index;
} candidate;

typedef struct {
    int64_t most;
    float overlap, least_score;
    bool takes_all, centred;
    candidate *candidates; // room for every box
    struct selected {
        int64_t image, class, box;
    } * selected;
    int count;
} suppression;

static int by_score(const void *a, const void *b) {
    const candidate *x = a, *y = b;
    if (x->score != y->score)
        return x->score < y->score ? 1 : -1;
    return x->index < y->index ? -1 : 1;
}

static candidate candidate_from(const float *box, bool centred, float score, int64_t index) {
    candidate made = {score, .index = index};
    for (int i = 0; i < 2; i++) {
        made.low[i] = centred ? box[i] - box[2 + i] / 2 : fminf(box[i], box[2 + i]);
        made.high[i] = centred ? box[i] + box[2 + i] / 2 : fmaxf(box[i], box[2 + i]);
    }
    made.area = (made.high[0] - made.low[0]) * (made.high[1] - made.low[1]);
    return made;
}

static bool overlaps(const candidate *a, const candidate *b, float limit) {
    float shared = 1;
    for (int i = 0; i < 2; i++)
        shared *= TS_MAX(TS_MIN(a->high[i], b->high[i]) - TS_MAX(a->low[i], b->low[i]), 0);
    return shared > 0 && shared / (a->area + b->area - shared) > limit;
}

static ts_status suppress_class(suppression *s, const float *boxes, const float *scores,
                                int64_t count, struct selected where) {
    int64_t found = 0, kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (s->takes_all ? !isnan(scores[i]) : scores[i] > s->least_score)
            s->candidates[found++] = candidate_from(boxes + 4 * i, s->centred, scores[i], i);
    qsort(s->candidates, (size_t)found, sizeof(candidate), by_score);
    for (int64_t i = 0; i < found && kept < s->most; i++) {
        int64_t rival = 0;
        while (rival < kept && !overlaps(&s->candidates[rival], &s->candidates[i], s->overlap))
            rival++;
        if (rival < kept)
            continue;
        struct selected *entry = ts_interrupt_check() ? NULL : TS_APPEND(s->selected, s->count);
        if (!entry)
            return TS_FAILED;
        *entry = (struct selected){where.image, where.class, s->candidates[i].index};
        s->candidates[kept++] = s->candidates[i];
    }
    return TS_OK;
}

static ts_tensor *suppress(ts_invocation *c) {
    const ts_tensor *boxes = ts_term_host(&c->temps, c->in[0], TS_FLOAT32),
                    *scores = ts_term_host(&c->temps, c->in[1], TS_FLOAT32);
    const int64_t *d = c->in[1]->shape.dims;
    if (c->in[1]->shape.rank != 3 || !ts_shape_equal(&c->in[0]->shape, TS_SHAPE(d[0], d[2], 4)))
        return ts_fail_null(
            "it needs boxes of (batch, boxes, 4) and scores of (batch, classes, boxes)");
    suppression s = {ts_input_int(c, 2, 0),
                     (float)ts_input_float(c, 3, 0),
                     (float)ts_input_float(c, 4, 0),
                     !ts_input(c, 4),
                     ts_attribute_int(c, "center_point_box", 0),
                     ts_heap_alloc((size_t)d[2], sizeof(candidate))};
    ts_status status = boxes && scores && s.candidates ? TS_OK : TS_FAILED;
    for (int64_t i = 0; status == TS_OK && d[2] && i < d[0] * d[1]; i++)
        status = suppress_class(&s, TS_ELEMENTS(float, boxes) + i / d[1] * d[2] * 4,
                                TS_ELEMENTS(float, scores) + i * d[2], d[2],
                                (struct selected){i / d[1], i % d[1]});
    ts_tensor *result = status ? NULL : ts_tensor_from(TS_INT64, TS_SHAPE(s.count, 3), s.selected);
    free(s.candidates);
    free(s.selected);
    return result;
}

const ts_operator ts_region_operators[] = {
    {"MaxRoiPool", 1, 2, 2, max_of_regions, .data_inputs = 1},
    {"NonMaxSuppression", 10, 2, 5, suppress, .traits = TS_ON_HOST},
    {"RoiAlign", 10, 3, 3, align_regions, .data_inputs = 1},
    {0}};
