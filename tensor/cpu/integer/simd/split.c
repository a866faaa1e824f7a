// Exact sums on AVX2, at the speed of an instruction that is not exact.
//
// vpmaddubsw multiplies unsigned bytes by signed ones, and adds each two products in 16 bits, where
// they saturate. But an input is at most 255, so nothing is lost if the positive weights of a pair
// add up to at most 128, and its negative ones too. Trained weights cluster around zero, and nearly
// all pairs are such. From the others, what is too much is moved to an extra step, which reads the
// same input again.
//
// When the same holds for the four weights of two steps, their sums can be added in 16 bits before
// they are widened, which takes three multiplications in place of four. Each panel gets whichever
// way is less work, its extra steps counted.
#include "base/heap.h"
#include "tensor/cpu/integer/simd/vectors.h"

#ifdef INTEGER_AVX2
enum { MOST_IN_16_BITS = 128 };

// Whether `span` steps of one vector of columns, which lie `size` bytes apart, can be summed in 16
// bits.
static bool is_safe(const int8_t *weights, int64_t size, int span) {
    const __m256i zero = _mm256_setzero_si256(), ones = _mm256_set1_epi8(1);
    __m256i positive = zero, negative = zero;
    for (int step = 0; step < span; step++) {
        __m256i w = (__m256i)AT(const bytes, weights + step * size);
        positive = _mm256_add_epi16(positive, _mm256_maddubs_epi16(ones, _mm256_max_epi8(w, zero)));
        negative = _mm256_sub_epi16(negative, _mm256_maddubs_epi16(ones, _mm256_min_epi8(w, zero)));
    }
    __m256i worst = _mm256_max_epi16(positive, negative);
    return !_mm256_movemask_epi8(_mm256_cmpgt_epi16(worst, _mm256_set1_epi16(MOST_IN_16_BITS)));
}

static int64_t count_unsafe(const int8_t *weights, int64_t steps, int64_t size, int span) {
    int64_t count = 0;
    for (int64_t step = 0; step < steps; step += span)
        for (int64_t at = 0; at < size; at += VECTOR_BYTES)
            count += !is_safe(weights + step * size + at, size, span);
    return count;
}

// How much more each pair of bytes may take, in each direction.
typedef struct {
    int16_t up[VECTOR_BYTES / 2], down[VECTOR_BYTES / 2];
} room;

static room all_the_room(void) {
    room r;
    SIMD for (int i = 0; i < VECTOR_BYTES / 2; i++) {
        r.up[i] = MOST_IN_16_BITS;
        r.down[i] = -MOST_IN_16_BITS;
    }
    return r;
}

INLINE int16_t take(int16_t weight, int16_t *up, int16_t *down) {
    int16_t taken = (int16_t)TS_MAX(TS_MIN(weight, *up), *down);
    *up = (int16_t)(*up - TS_MAX(taken, 0));
    *down = (int16_t)(*down - TS_MIN(taken, 0));
    return taken;
}

// Leaves in `weights` what there is room for, and puts the rest in `rest`. Gives whether any is
// left.
static bool cut(int8_t *restrict weights, int8_t *restrict rest, room *restrict r) {
    int8_t left = 0;
    _Pragma("omp simd reduction(| : left)") for (int64_t i = 0; i < VECTOR_BYTES / 2; i++) {
        int16_t up = r->up[i], down = r->down[i];
        int8_t first = (int8_t)take(weights[2 * i], &up, &down);
        int8_t second = (int8_t)take(weights[2 * i + 1], &up, &down);
        rest[2 * i] = (int8_t)(weights[2 * i] - first);
        rest[2 * i + 1] = (int8_t)(weights[2 * i + 1] - second);
        weights[2 * i] = first;
        weights[2 * i + 1] = second;
        r->up[i] = up;
        r->down[i] = down;
        left = (int8_t)(left | rest[2 * i] | rest[2 * i + 1]);
    }
    return left != 0;
}

static ts_status split_step(ts_integer_panel *panel, int8_t *weights, int64_t step, room *shared) {
    int8_t rest[VECTOR_BYTES];
    bool has_rest = cut(weights, rest, shared);
    while (has_rest) {
        ts_extra_step *extra = TS_APPEND(panel->extras, panel->extra_count);
        if (!extra)
            return TS_FAILED;
        extra->step = (int32_t)step;
        memcpy(extra->weights, rest, sizeof rest);
        room own = all_the_room();
        has_rest = cut(extra->weights, rest, &own);
    }
    return TS_OK;
}

static ts_status split_vector(ts_integer_panel *panel, int8_t *weights, int64_t steps,
                              int64_t size) {
    int span = panel->adds_two_steps ? 2 : 1;
    for (int64_t first = 0; first < steps; first += span) {
        if (is_safe(weights + first * size, size, span))
            continue;
        room shared = all_the_room();
        for (int64_t step = first; step < first + span; step++)
            TS_TRY(split_step(panel, weights + step * size, step, &shared));
    }
    return TS_OK;
}

ts_status ts_integer_split_panel(ts_integer_panel *panel, int64_t steps, int64_t width) {
    const int64_t vectors = vectors_for(width), size = vectors * VECTOR_BYTES;
    // Taking two steps together saves about a third of what an extra step costs.
    int64_t more_extras =
        count_unsafe(panel->weights, steps, size, 2) - count_unsafe(panel->weights, steps, size, 1);
    panel->adds_two_steps = 3 * more_extras < vectors * steps / 2;
    TS_TRY(split_vector(panel, panel->weights, steps, size));
    panel->first_extra_count = panel->extra_count;
    return vectors > 1 ? split_vector(panel, panel->weights + VECTOR_BYTES, steps, size) : TS_OK;
}
#endif
