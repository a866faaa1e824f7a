// Resizing a picture, sample for sample as Pillow does it, since models were trained on that.
//
// Each new sample is a weighted sum of the old ones under a filter, which is widened when the
// picture shrinks so that none is passed over. The weights are in fixed point. The rows are resized
// first, and rounded, and then the columns.
#include <math.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/formats/media/media.h"
#include "tensor/core/device.h"

enum { WEIGHT_BITS = 22 };

static double triangle(double x) {
    return 1 - x;
}

// Keys's, with a = -1/2.
static double cubic(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double lanczos(double x) {
    return sinc(x) * sinc(x / 3);
}

// By their reach, less one. Each takes a distance that is within it.
static double (*const filters[])(double) = {triangle, cubic, lanczos};

// The old samples that make one new one.
typedef struct {
    int64_t first, count;
    int32_t *weights;
} taps;

static double weight_at(int reach, double distance) {
    return fabs(distance) < reach ? filters[reach - 1](fabs(distance)) : 0;
}

static void find_taps(taps *t, int reach, int64_t old, int64_t length, int64_t place) {
    double scale = (double)old / (double)length;
    double widening = fmax(scale, 1);
    double centre = ((double)place + 0.5) * scale;
    t->first = TS_MAX((int64_t)(centre - reach * widening + 0.5), 0);
    t->count = TS_MIN((int64_t)(centre + reach * widening + 0.5), old) - t->first;
    double total = 0;
    for (int64_t i = t->first; i < t->first + t->count; i++)
        total += weight_at(reach, ((double)i - centre + 0.5) * (1 / widening));
    for (int64_t i = 0; i < t->count; i++) {
        double weight = weight_at(reach, ((double)(t->first + i) - centre + 0.5) * (1 / widening));
        t->weights[i] = (int32_t)lround(weight / total * (1 << WEIGHT_BITS));
    }
}

// One new row of `width` samples, from the old rows at `x`.
#define DEFINE_MIX(name, sample, sum, most)                                                \
    static void name(const taps *t, const void *old, int64_t width, void *room, void *y) { \
        const sample *x = (const sample *)old + t->first * width;                          \
        sum *sums = room; /* NOLINT(bugprone-macro-parentheses): it is a type */           \
        for (int64_t k = 0; k < width; k++)                                                \
            sums[k] = 1 << (WEIGHT_BITS - 1);                                              \
        for (int64_t i = 0; i < t->count; i++) {                                           \
            sum weight = t->weights[i];                                                    \
            for (int64_t k = 0; k < width; k++)                                            \
                sums[k] += weight * x[i * width + k];                                      \
        }                                                                                  \
        for (int64_t k = 0; k < width; k++)                                                \
            ((sample *)y)[k] = (sample)TS_MIN(TS_MAX(sums[k] >> WEIGHT_BITS, 0), most);    \
    }

DEFINE_MIX(mix_bytes, uint8_t, int32_t, UINT8_MAX)
DEFINE_MIX(mix_words, uint16_t, int64_t, UINT16_MAX)

ts_tensor *ts_picture_resize_first_axis(const ts_tensor *x, int64_t length, int reach) {
    bool has_samples = x->dtype == TS_UINT8 || x->dtype == TS_UINT16;
    if (!has_samples || x->shape.rank != 3 || x->size == 0 || length < 1 || reach < 1 ||
        reach > TS_COUNT(filters))
        return ts_fail_null("only a picture of uint8 or uint16 can be resized");
    int64_t old = x->shape.dims[0];
    int64_t width = x->size / old;
    ts_tensor *y =
        ts_tensor_new(&ts_cpu, x->dtype, TS_SHAPE(length, x->shape.dims[1], x->shape.dims[2]));
    taps t = {.weights = ts_heap_alloc((size_t)old, sizeof(int32_t))};
    void *room = ts_heap_alloc((size_t)width, sizeof(int64_t));
    ts_status status = y && t.weights && room ? TS_OK : TS_FAILED;
    for (int64_t place = 0; status == TS_OK && place < length; place++) {
        find_taps(&t, reach, old, length, place);
        char *row = y->data + place * width * ts_dtype_size(x->dtype);
        if (x->dtype == TS_UINT8)
            mix_bytes(&t, x->data, width, room, row);
        else
            mix_words(&t, x->data, width, room, row);
        status = ts_interrupt_check();
    }
    free(t.weights);
    free(room);
    return ts_tensor_checked(y, status);
}
