// What the operators of transformers share. Results are owned by `t`.
#ifndef TS_HEADS_H
#define TS_HEADS_H

#include <math.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

enum { TS_QUERY, TS_KEY, TS_VALUE };

// (batch, length, heads * width) as (batch, heads, length, width). Four axes are left as they are.
const ts_tensor *ts_split_heads(ts_temps *t, const ts_tensor *x, int64_t heads);

// The reverse.
ts_tensor *ts_merge_heads(ts_temps *t, const ts_tensor *x);

// The scale of ONNX Runtime's operators, for which 0 means the usual one; NaN for that.
static inline double ts_read_scale(ts_invocation *c) {
    double scale = ts_attribute_float(c, "scale", 0);
    return scale == 0 ? NAN : scale;
}

// NULL for a cache of no tokens, whose width need not be known yet.
static inline const ts_tensor *ts_unless_empty(const ts_tensor *past) {
    return past && past->shape.rank == 4 && past->shape.dims[2] == 0 ? NULL : past;
}

// `x` after `past`, which may be NULL, along their length.
const ts_tensor *ts_after_past(ts_temps *t, const ts_tensor *past, const ts_tensor *x);

// The same, for a cache that is the node's output number `output`. A state grows in place.
const ts_tensor *ts_extend_past(ts_invocation *c, int output, const ts_tensor *past,
                                const ts_tensor *x);

// Turns pairs of the first elements of each head. The angles' cosines and sines are (batch, length,
// pairs).
ts_tensor *ts_rotate(ts_temps *t, const ts_tensor *x, const ts_tensor *cosines,
                     const ts_tensor *sines, bool interleaved);

// The same, with the angles at `positions` in two tables.
ts_tensor *ts_rotate_at(ts_temps *t, const ts_tensor *x, const ts_tensor *const *tables,
                        const ts_tensor *positions, bool interleaved);

// Whether the device has one kernel for that.
bool ts_rotates_at_once(const ts_tensor *x, const ts_tensor *const *tables,
                        const ts_tensor *positions);

// That kernel. The positions are int64 beside `x`, and are known to be in range.
ts_tensor *ts_rotate_at_once(ts_temps *t, const ts_tensor *x, const ts_tensor *const *tables,
                             const ts_tensor *positions, bool interleaved);

// `mask`, which is added to scores and may be NULL, plus `penalty` where `visible` is false.
const ts_tensor *ts_hide(ts_temps *t, const ts_tensor *mask, const ts_tensor *visible,
                         double penalty);

// Whether each key is at most `before` places before a query, and `after` after; -1 is no limit.
// Query i stands at place `first` + i.
ts_tensor *ts_in_reach(ts_temps *t, const ts_tensor *query, const ts_tensor *key,
                       const ts_tensor *first, int64_t before, int64_t after);

// Scaled, capped, biased, and as probabilities.
enum { TS_SCORE_STAGES = 4 };

typedef struct {
    const ts_tensor *bias;    // added to the scores, or NULL
    double scale, cap;        // NaN for the usual scale, and 0 for no cap
    const ts_tensor *sinks;   // for each head, the score of a key that has no value; or NULL
    const ts_tensor **stages; // gets the scores at each stage, or is NULL
} ts_scoring;

// Attention on a query, a key and a value that are split into heads.
ts_tensor *ts_attend(ts_temps *t, const ts_tensor *const *heads, ts_scoring how);

#endif
