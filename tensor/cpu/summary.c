#include "tensor/cpu/summary.h"

#include <math.h>
#include <pthread.h>

#include "tensor/cpu/walk.h"
#include "tensor/ops/transfer.h"

// Sums are scaled, so that values near the largest double do not overflow them.
#define SUM_SCALE 0x1p-60

typedef struct {
    ts_walk walk;
    bool spread; // the second pass, which needs the range and the mean
    ts_summary total;
    pthread_mutex_t lock;
} survey;

static void add_range(ts_summary *s, const double *values, int64_t count) {
    ts_summary own = *s;
    for (int64_t i = 0; i < count; i++) {
        double value = values[i];
        if (!isfinite(value)) {
            ++*(isnan(value) ? &own.nan : &own.infinite);
            continue;
        }
        own.finite++;
        own.least = value < own.least ? value : own.least;
        own.most = value > own.most ? value : own.most;
        own.mean += value * SUM_SCALE;
    }
    *s = own;
}

static double half_range(const ts_summary *s) {
    return s->most > s->least ? s->most / 2 - s->least / 2 : 1;
}

static void add_spread(ts_summary *s, const ts_summary *known, const double *values,
                       int64_t count) {
    double scale = fmin(0.5 / half_range(known), 0x1p1000), squares = 0;
    double low = known->least * scale, centre = known->mean * scale;
    for (int64_t i = 0; i < count; i++) {
        double value = values[i] * scale;
        if (!isfinite(value))
            continue;
        squares += (value - centre) * (value - centre);
        s->bins[TS_MAX(0, TS_MIN((int)((value - low) * TS_SUMMARY_BINS), TS_SUMMARY_BINS - 1))]++;
    }
    s->deviation += squares;
}

static void merge(survey *s, const ts_summary *part) {
    ts_summary *total = &s->total;
    pthread_mutex_lock(&s->lock);
    if (s->spread) {
        total->deviation += part->deviation;
        for (int i = 0; i < TS_SUMMARY_BINS; i++)
            total->bins[i] += part->bins[i];
    } else {
        total->finite += part->finite;
        total->nan += part->nan;
        total->infinite += part->infinite;
        total->least = fmin(total->least, part->least);
        total->most = fmax(total->most, part->most);
        total->mean += part->mean;
    }
    pthread_mutex_unlock(&s->lock);
}

static ts_status survey_patches(void *context, int64_t begin, int64_t end) {
    survey *s = context;
    ts_summary part = {.least = INFINITY, .most = -INFINITY};
    double values[TS_PATCH];
    for (int64_t i = begin; i < end; i++) {
        ts_patch patch;
        ts_walk_patch(&s->walk, i, &patch);
        ts_plane dense = ts_plane_dense(values, TS_FLOAT64, patch.width);
        ts_plane_copy(s->walk.loops, &dense, patch.planes, patch.rows, patch.width);
        if (s->spread)
            add_spread(&part, &s->total, values, patch.rows * patch.width);
        else
            add_range(&part, values, patch.rows * patch.width);
    }
    merge(s, &part);
    return TS_OK;
}

static ts_status summarize(const ts_tensor *x, ts_summary *summary) {
    survey s = {.total = {.least = INFINITY, .most = -INFINITY}, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (x->size) {
        TS_TRY(ts_walk_init(&s.walk, &x, 1, false));
        TS_TRY(ts_walk_run(&s.walk, survey_patches, &s));
    }
    if (s.total.finite) {
        s.total.mean = s.total.mean / (double)s.total.finite / SUM_SCALE;
        s.spread = true;
        TS_TRY(ts_walk_run(&s.walk, survey_patches, &s));
        s.total.deviation =
            sqrt(s.total.deviation / (double)s.total.finite) * 2 * half_range(&s.total);
    }
    *summary = s.total;
    return TS_OK;
}

ts_status ts_summarize(const ts_tensor *x, ts_summary *summary) {
    ts_tensor *host = ts_to_device(x, &ts_cpu);
    ts_status status = host ? summarize(host, summary) : TS_FAILED;
    ts_tensor_release(host);
    return status;
}
