// Masking, scaling and shifting.
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/threads.h"
#include "io/cf/cf.h"

typedef struct {
    const ts_tensor *stored;
    const ts_tensor *out; // or for marking, the one element that stands for a missing cell
    ts_packing packing;
    atomic_bool found_invalid;
} unpacking;

// A block is worked out aside, since the result may replace what is stored.
enum { BLOCK = 1024, GRAIN = 128 * BLOCK };

// Fill values usually lie outside the valid range too. They are masked first, so that only other
// cells count as invalid.
#define UNPACKER(name, stored_type, result_type)                                            \
    static ts_status name(void *context, int64_t begin, int64_t end) {                      \
        unpacking *u = context;                                                             \
        const stored_type *fills = TS_ELEMENTS(stored_type, u->packing.fills);              \
        result_type scale = (result_type)u->packing.scale,                                  \
                    offset = (result_type)u->packing.offset, y[BLOCK];                      \
        int invalid = 0;                                                                    \
        for (; begin < end; begin += BLOCK) {                                               \
            const stored_type *x = TS_ELEMENTS(stored_type, u->stored) + begin;             \
            int count = (int)TS_MIN(BLOCK, end - begin);                                    \
            if (u->packing.scales) {                                                        \
                for (int i = 0; i < count; i++)                                             \
                    y[i] = (result_type)x[i] * scale + offset;                              \
            } else {                                                                        \
                for (int i = 0; i < count; i++)                                             \
                    y[i] = (result_type)x[i];                                               \
            }                                                                               \
            for (int64_t k = 0; k < u->packing.fills->size; k++)                            \
                for (int i = 0; i < count; i++)                                             \
                    y[i] = x[i] == fills[k] ? (result_type)NAN : y[i];                      \
            if (u->packing.limits) {                                                        \
                stored_type least = TS_ELEMENTS(stored_type, u->packing.limits)[0];         \
                stored_type most = TS_ELEMENTS(stored_type, u->packing.limits)[1];          \
                for (int i = 0; i < count; i++) {                                           \
                    int outside = (x[i] < least) | (x[i] > most);                           \
                    invalid |= outside & !isnan(y[i]);                                      \
                    y[i] = outside ? (result_type)NAN : y[i];                               \
                }                                                                           \
            }                                                                               \
            memcpy(TS_ELEMENTS(result_type, u->out) + begin, y, (size_t)count * sizeof *y); \
        }                                                                                   \
        if (invalid)                                                                        \
            u->found_invalid = true;                                                        \
        return TS_OK;                                                                       \
    }

#define MARKER(name, type)                                                             \
    static ts_status name(void *context, int64_t begin, int64_t end) {                 \
        unpacking *u = context;                                                        \
        const type mark = *TS_ELEMENTS(type, u->out);                                  \
        unsigned char invalid = 0;                                                     \
        for (; begin < end; begin += BLOCK) {                                          \
            int count = (int)TS_MIN(BLOCK, end - begin);                               \
            for (int64_t k = 0; k < u->packing.fills->size; k++)                       \
                name##_fill(TS_ELEMENTS(type, u->stored) + begin, count,               \
                            TS_ELEMENTS(type, u->packing.fills)[k], mark);             \
            if (u->packing.limits)                                                     \
                invalid |= name##_outside(TS_ELEMENTS(type, u->stored) + begin, count, \
                                          u->packing.limits, mark);                    \
        }                                                                              \
        if (invalid)                                                                   \
            u->found_invalid = true;                                                   \
        return TS_OK;                                                                  \
    }

#define MARKING_LOOPS(name, type)                                                         \
    static void name##_fill(type x[], int count, type fill, type mark) {                  \
        if (fill == mark)                                                                 \
            return;                                                                       \
        for (int i = 0; i < count; i++)                                                   \
            x[i] = x[i] == fill ? mark : x[i];                                            \
    }                                                                                     \
    static bool name##_outside(type x[], int count, const ts_tensor *limits, type mark) { \
        const type least = TS_ELEMENTS(type, limits)[0];                                  \
        const type most = TS_ELEMENTS(type, limits)[1];                                   \
        unsigned char invalid = 0;                                                        \
        for (int i = 0; i < count; i++) {                                                 \
            unsigned char outside = ((x[i] < least) | (x[i] > most)) & (x[i] != mark);    \
            invalid |= outside;                                                           \
            x[i] = outside ? mark : x[i];                                                 \
        }                                                                                 \
        return invalid;                                                                   \
    }

// clang-format off
#define STORED_TYPES(X) \
    X(INT8, int8_t) X(INT16, int16_t) X(INT32, int32_t) X(INT64, int64_t) X(UINT8, uint8_t) \
    X(UINT16, uint16_t) X(UINT32, uint32_t) X(UINT64, uint64_t) X(FLOAT32, float) X(FLOAT64, double)
#define DEFINE(dtype, type) \
    UNPACKER(dtype##_to_float, type, float) \
    UNPACKER(dtype##_to_double, type, double) \
    MARKING_LOOPS(dtype##_mark, type) \
    MARKER(dtype##_mark, type)
// clang-format on
#define LIST(dtype, type) [TS_##dtype] = {dtype##_to_float, dtype##_to_double, dtype##_mark},

STORED_TYPES(DEFINE)

static const struct {
    ts_range_fn to_float, to_double, mark;
} loops[TS_DTYPE_COUNT] = {STORED_TYPES(LIST)};

static bool can_mask(const ts_tensor *stored, ts_packing packing) {
    const ts_tensor *limits = packing.limits;
    return loops[stored->dtype].mark && packing.fills->dtype == stored->dtype &&
           (!limits || (limits->dtype == stored->dtype && limits->size == 2));
}

static ts_status run(ts_range_fn loop, unpacking *u, bool *found_invalid) {
    ts_status status = ts_parallel_for(u->stored->size, GRAIN, loop, u);
    *found_invalid = u->found_invalid;
    return status;
}

ts_status ts_unpack(const ts_tensor *stored, ts_packing packing, const ts_tensor *out,
                    bool *found_invalid) {
    if (!can_mask(stored, packing) || out->size != stored->size ||
        (out->dtype != TS_FLOAT32 && out->dtype != TS_FLOAT64))
        return ts_fail("cannot unpack %s", ts_tensor_describe(stored).text);
    ts_range_fn loop =
        out->dtype == TS_FLOAT64 ? loops[stored->dtype].to_double : loops[stored->dtype].to_float;
    return run(loop, &(unpacking){stored, out, packing, false}, found_invalid);
}

ts_status ts_mark_missing(const ts_tensor *stored, ts_packing packing, const ts_tensor *mark,
                          bool *found_invalid) {
    if (!can_mask(stored, packing) || mark->dtype != stored->dtype || mark->size != 1)
        return ts_fail("cannot mask %s", ts_tensor_describe(stored).text);
    return run(loops[stored->dtype].mark, &(unpacking){stored, mark, packing, false},
               found_invalid);
}
