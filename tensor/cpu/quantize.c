#include "tensor/cpu/quantize.h"

#include <math.h>
#include <string.h>

#include "base/threads.h"
#include "tensor/core/device.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"

ts_status ts_count_magnitudes(const ts_tensor *x, double top, const ts_tensor *counts) {
    ts_tensor *dense = ts_arrange(x, TS_FLOAT32, NULL);
    if (!dense)
        return TS_FAILED;
    const float *values = TS_ELEMENTS(float, dense);
    int64_t *bins = TS_ELEMENTS(int64_t, counts);
    float last = (float)(counts->size - 1), per_unit = (float)((double)counts->size / top);
    for (int64_t i = 0; i < dense->size; i++) {
        float place = fabsf(values[i]) * per_unit;
        bins[(int64_t)(place < last ? place : last)] += values[i] != 0;
    }
    ts_tensor_release(dense);
    return TS_OK;
}

// The wanted distribution has all that is clipped in its last bin. The rounded one spreads each
// level's count evenly over those of its bins that are in use.
static double divergence(const int64_t *counts, int64_t kept, int64_t clipped, int64_t levels) {
    double sum = 0, inside = 0;
    for (int64_t level = 0; level < levels; level++) {
        int64_t first = level * kept / levels, past = (level + 1) * kept / levels;
        double total = 0, used = 0;
        for (int64_t i = first; i < past; i++) {
            total += (double)counts[i];
            used += counts[i] > 0 || (i == kept - 1 && clipped > 0);
        }
        inside += total;
        for (int64_t i = first; i < past; i++) {
            double wanted = (double)(counts[i] + (i == kept - 1 ? clipped : 0));
            if (wanted > 0)
                sum += wanted * log(wanted * used / fmax(total, 1e-4));
        }
    }
    double all = inside + (double)clipped;
    return inside > 0 ? sum / all + log(inside / all) : INFINITY;
}

// A few values that recur, such as a bias over a blank part of an image, can make a very narrow
// range look best. So no more than a small share is ever clipped.
int64_t ts_least_divergent_bins(const ts_tensor *counts, int64_t levels) {
    enum { STRIDE = 8, MOST_CLIPPED_ONE_IN = 10000 };
    const int64_t *bins = TS_ELEMENTS(int64_t, counts);
    int64_t all = 0, clipped = 0, best = counts->size;
    for (int64_t i = 0; i < counts->size; i++)
        all += bins[i];
    double least = INFINITY;
    for (int64_t kept = counts->size; kept >= levels && clipped <= all / MOST_CLIPPED_ONE_IN;
         clipped += bins[--kept]) {
        double loss = kept % STRIDE == 0 ? divergence(bins, kept, clipped, levels) : INFINITY;
        if (loss < least) {
            least = loss;
            best = kept;
        }
    }
    return best;
}

enum { LANES = 16, LONGEST_BLOCK = 256 };

typedef struct {
    float values[LONGEST_BLOCK], importance[LONGEST_BLOCK];
    int64_t length;
} block;

// A value's code is its product with `per_unit`, rounded, plus `zero`, and clipped to 0 to `top`.
typedef struct {
    float per_unit, zero, top;
    float scale; // that gives the least squared error for those codes
    float gain;  // by how much that error is less than the values' own squares
} grid;

// The code less the zero point.
static inline float steps_of(float value, grid g) {
    const float rounder = 0x1.8p23f; // adding it leaves no bits for a fraction
    float steps = value * g.per_unit, least = -g.zero, most = g.top - g.zero;
    steps = steps > least ? steps : least;
    steps = steps < most ? steps : most;
    return (steps + rounder) - rounder;
}

static grid fit_scale(const block *b, grid g) {
    float products[LANES] = {0}, squares[LANES] = {0}, product = 0, square = 0;
    for (int64_t start = 0; start < b->length; start += LANES) {
        for (int i = 0; i < LANES; i++) {
            float steps = steps_of(b->values[start + i], g);
            products[i] += b->importance[start + i] * steps * b->values[start + i];
            squares[i] += b->importance[start + i] * steps * steps;
        }
    }
    for (int i = 0; i < LANES; i++) {
        product += products[i];
        square += squares[i];
    }
    g.scale = square > 0 ? product / square : 1 / g.per_unit;
    g.gain = g.scale * product;
    return g;
}

// With only 16 levels, a grid that is a little wider or narrower than the values often fits better.
static grid best_grid(const block *b, int bits) {
    static const float more_steps[] = {0, -0.6f, -0.3f, 0.3f, 0.6f, 1, 1.5f};
    float least = 0, most = 0, top = (float)((1 << bits) - 1);
    for (int64_t i = 0; i < b->length; i++) {
        least = b->values[i] < least ? b->values[i] : least;
        most = b->values[i] > most ? b->values[i] : most;
    }
    grid best = {.top = top, .gain = -1};
    if (most - least < 1e-30f)
        return best;
    for (int i = 0; i < (bits == 4 ? TS_COUNT(more_steps) : 1); i++) {
        grid g = {(top + more_steps[i]) / (most - least), .top = top};
        float middle = top / 2 - (most + least) / 2 * g.per_unit;
        g.zero = TS_MIN(top, (float)(int)(TS_MAX(middle, 0) + 0.5f));
        g = fit_scale(b, g);
        if (g.gain > best.gain)
            best = g;
    }
    return best;
}

// A network depends on its few large weights far more than their squares say, so those count for
// more, and are seldom clipped.
static void weigh(block *b, const float *of_columns, int64_t count) {
    float total = 0;
    for (int64_t i = 0; i < count; i++)
        total += fabsf(b->values[i]);
    float per_mean = total > 1e-30f ? (float)count / total : 0;
    for (int64_t i = 0; i < count; i++)
        b->importance[i] = (1 + fabsf(b->values[i]) * per_mean) * (of_columns ? of_columns[i] : 1);
}

// The first of two codes in a byte is its low half. The bytes start as zeros.
static void put_code(uint8_t *bytes, int64_t place, int bits, float code) {
    bytes[place * bits / 8] |= (uint8_t)((int)code << (place * bits % 8));
}

typedef struct {
    const ts_tensor *matrix, *importance;
    const ts_coded_rows *coded;
} coding;

static ts_status code_some_rows(void *context, int64_t first, int64_t past) {
    const coding *c = context;
    const ts_coded_rows *out = c->coded;
    int64_t columns = c->matrix->shape.dims[1], blocks = out->scales->shape.dims[1];
    block b = {.length = out->block};
    for (int64_t at = first * blocks; at < past * blocks; at++) {
        int64_t row = at / blocks, start = at % blocks * b.length;
        const float *values = TS_ELEMENTS(float, c->matrix) + row * columns + start;
        int64_t count = TS_MIN(b.length, columns - start);
        memset(b.values, 0, (size_t)b.length * sizeof(float));
        memcpy(b.values, values, (size_t)count * sizeof(float));
        weigh(&b, c->importance ? TS_ELEMENTS(float, c->importance) + start : NULL, count);
        grid g = best_grid(&b, out->bits);
        uint8_t *codes = TS_ELEMENTS(uint8_t, out->codes) + at * out->codes->shape.dims[2];
        uint8_t *zeros = TS_ELEMENTS(uint8_t, out->zeros) + row * out->zeros->shape.dims[1];
        for (int64_t i = 0; i < b.length; i++)
            put_code(codes, i, out->bits, steps_of(b.values[i], g) + g.zero);
        put_code(zeros, at % blocks, out->bits, g.zero);
        TS_ELEMENTS(float, out->scales)[at] = g.scale;
    }
    return TS_OK;
}

ts_status ts_code_rows(const ts_tensor *matrix, const ts_tensor *importance, ts_coded_rows *coded) {
    if (matrix->shape.rank != 2 || (importance && importance->size != matrix->shape.dims[1]) ||
        (coded->bits != 4 && coded->bits != 8) || coded->block < LANES ||
        coded->block > LONGEST_BLOCK || coded->block % LANES)
        return ts_fail("a matrix is coded in blocks of 16 to %d, with 4 or 8 bits", LONGEST_BLOCK);
    int64_t rows = matrix->shape.dims[0], columns = matrix->shape.dims[1];
    int64_t blocks = ts_divide_up(columns, coded->block);
    coded->codes =
        ts_zeros(&ts_cpu, TS_UINT8, TS_SHAPE(rows, blocks, coded->block * coded->bits / 8));
    coded->scales = ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(rows, blocks));
    coded->zeros =
        ts_zeros(&ts_cpu, TS_UINT8, TS_SHAPE(rows, ts_divide_up(blocks * coded->bits, 8)));
    ts_temps t = {0};
    coding c = {ts_temp(&t, ts_arrange(matrix, TS_FLOAT32, NULL)), NULL, coded};
    if (importance)
        c.importance = ts_temp(&t, ts_arrange(importance, TS_FLOAT32, NULL));
    if (!coded->codes || !coded->scales || !coded->zeros || !c.matrix ||
        (importance && !c.importance))
        return ts_temps_end_status(&t, TS_FAILED);
    return ts_temps_end_status(&t, ts_parallel_for(rows, ts_grain(columns), code_some_rows, &c));
}
