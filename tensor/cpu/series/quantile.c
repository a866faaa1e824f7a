// Quantiles of series, or of groups of their entries, by selection: linear time, and no sorting.
#include "base/heap.h"
#include "base/threads.h"
#include "tensor/core/device.h"
#include "tensor/cpu/series/series.h"

// Neighbouring series share lines of the cache, so they are copied out together.
enum { MOST_SERIES = 16, COPIED_VALUES = 1 << 18 };

double ts_quantile_place(double share, int64_t count, ts_quantile_method method) {
    double place = share * (double)(count - 1);
    switch (method) {
    case TS_QUANTILE_LOWER:
        return floor(place);
    case TS_QUANTILE_HIGHER:
        return ceil(place);
    case TS_QUANTILE_NEAREST:
        return rint(place);
    case TS_QUANTILE_MIDPOINT:
        return (floor(place) + ceil(place)) / 2;
    default:
        return place;
    }
}

double ts_quantile_between(double low, double high, double place) {
    double fraction = place - (double)(int64_t)place, gap = high - low;
    if (fraction == 0 || low == high)
        return low;
    // Halfway, this form rounds only once, which matters for a median near zero.
    if (fraction == 0.5 || !isfinite(gap))
        return low * (1 - fraction) + high * fraction;
    return fraction < 0.5 ? low + gap * fraction : high - gap * (1 - fraction);
}

// Moves the values below the pivot to the front, and counts them. No branch depends on them.
static int64_t partition(double *values, int64_t count, double pivot) {
    int64_t below = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = values[i];
        values[i] = values[below];
        values[below] = value;
        below += value < pivot;
    }
    return below;
}

// The middle one of three values from places that no order of real data follows.
static double choose_pivot(const double *values, int64_t count, uint64_t *state) {
    double three[3];
    for (int i = 0; i < 3; i++) {
        *state = *state * 6364136223846793005U + 1442695040888963407U;
        three[i] = values[(int64_t)((double)(*state >> 12) * 0x1p-52 * (double)(count - 1) + 0.5)];
    }
    double low = TS_MIN(three[0], three[1]), high = TS_MAX(three[0], three[1]);
    return TS_MAX(low, TS_MIN(high, three[2]));
}

// Rearranges values so that none before position `wanted` is greater than the one there, and none
// after it is less.
static void select_place(double *values, int64_t count, int64_t wanted) {
    uint64_t state = 0;
    while (count > 1) {
        double pivot = choose_pivot(values, count, &state);
        int64_t below = partition(values, count, pivot);
        if (below == 0) { // the pivot is the least, so its equals go first
            below =
                pivot == INFINITY ? count : partition(values, count, nextafter(pivot, INFINITY));
            if (wanted < below)
                return;
        }
        if (wanted < below) {
            count = below;
        } else {
            values += below;
            count -= below;
            wanted -= below;
        }
    }
}

static double quantile_of(double *values, int64_t count, double share, ts_quantile_method method) {
    double place = ts_quantile_place(share, count, method), next = INFINITY;
    int64_t wanted = (int64_t)place;
    select_place(values, count, wanted);
    for (int64_t i = wanted + 1; i < count; i++)
        next = TS_MIN(next, values[i]);
    return ts_quantile_between(values[wanted], next, place);
}

typedef struct {
    ts_series x;
    const ts_quantiles *asked;
    const int64_t *members, *ends;
    int64_t groups, largest, tile_width, tiles;
    double *out;
} job;

static void quantiles_of_tile(const job *j, int64_t task, double *copies) {
    const int64_t tile = task % j->tiles, group = task / j->tiles % j->groups;
    const int64_t outer = task / j->tiles / j->groups, first = tile * j->tile_width;
    const int64_t width = TS_MIN(j->tile_width, j->x.inner - first);
    const int64_t start = group > 0 ? j->ends[group - 1] : 0, size = j->ends[group] - start;
    int64_t present[MOST_SERIES] = {0};
    for (int64_t k = start; k < start + size; k++) {
        int64_t from = ts_series_index(&j->x, outer, j->members ? j->members[k] : k, first);
        for (int64_t i = 0; i < width; i++) {
            double value = ts_series_get(&j->x, from + i);
            copies[i * size + present[i]] = value;
            present[i] += !isnan(value);
        }
    }
    for (int64_t i = 0; i < width; i++) {
        bool is_defined = present[i] > 0 && (j->asked->skips_nan || present[i] == size);
        for (int64_t s = 0; s < j->asked->shares->size; s++) {
            double share = TS_ELEMENTS(double, j->asked->shares)[s];
            j->out[((s * j->x.outer + outer) * j->groups + group) * j->x.inner + first + i] =
                is_defined ? quantile_of(copies + i * size, present[i], share, j->asked->method)
                           : NAN;
        }
    }
}

static ts_status quantiles_of_tiles(void *context, int64_t begin, int64_t end) {
    const job j = *(const job *)context;
    double *copies = ts_heap_zeros((size_t)(j.largest * j.tile_width), sizeof *copies);
    if (!copies)
        return TS_FAILED;
    for (int64_t task = begin; task < end; task++)
        quantiles_of_tile(&j, task, copies);
    free(copies);
    return TS_OK;
}

static ts_status check(const ts_tensor *x, int axis, const ts_quantiles *asked) {
    TS_TRY(ts_series_check(x, axis));
    if (asked->ends)
        TS_TRY(ts_series_check_lists(asked->ends, asked->members, x->shape.dims[axis]));
    if (x->shape.rank == TS_MAX_RANK || asked->shares->dtype != TS_FLOAT64)
        return ts_fail("the shares must be float64, and have room for an axis");
    for (int64_t i = 0; i < asked->shares->size; i++) {
        double share = TS_ELEMENTS(double, asked->shares)[i];
        if (!(share >= 0 && share <= 1))
            return ts_fail("q must lie between 0 and 1");
    }
    return TS_OK;
}

ts_tensor *ts_series_quantiles(const ts_tensor *x, int axis, const ts_quantiles *quantiles) {
    if (check(x, axis, quantiles) != TS_OK)
        return NULL;
    job j = {ts_series_of(x, axis), quantiles, .ends = &x->shape.dims[axis], .groups = 1,
             .largest = 1};
    if (quantiles->ends) {
        j.members = TS_ELEMENTS(int64_t, quantiles->members);
        j.ends = TS_ELEMENTS(int64_t, quantiles->ends);
        j.groups = quantiles->ends->size;
    }
    ts_shape shape = {x->shape.rank + 1, {quantiles->shares->size}};
    for (int i = 0; i < x->shape.rank; i++)
        shape.dims[i + 1] = i == axis ? j.groups : x->shape.dims[i];
    ts_tensor *out = ts_tensor_new(&ts_cpu, TS_FLOAT64, &shape);
    if (!out || out->size == 0)
        return out;
    for (int64_t group = 0; group < j.groups; group++)
        j.largest = TS_MAX(j.largest, j.ends[group] - (group > 0 ? j.ends[group - 1] : 0));
    j.tile_width = TS_MIN(TS_MAX(COPIED_VALUES / j.largest, 1), TS_MIN(MOST_SERIES, j.x.inner));
    j.tiles = ts_divide_up(j.x.inner, j.tile_width);
    j.out = TS_ELEMENTS(double, out);
    int64_t tasks = j.x.outer * j.groups * j.tiles;
    int64_t grain = ts_grain(j.ends[j.groups - 1] / j.groups * j.tile_width / 4);
    return ts_tensor_checked(out, ts_parallel_for(tasks, grain, quantiles_of_tiles, &j));
}
