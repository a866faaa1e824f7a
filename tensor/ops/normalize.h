// Softmax and the normalisations.
//
// TS_KERNEL_NORMALIZE: each row of in[0], along its last axis, is normalised into out[0]. in[1] and
// in[2], a row long or NULL, then scale and shift it. All are contiguous, and of one
// dtype: float32, float64, or halves that the device computes. On a card, in[3] may be added to
// in[0] first, and that sum then goes to out[1].
#ifndef TS_NORMALIZE_H
#define TS_NORMALIZE_H

#include "tensor/core/device.h"

typedef enum { TS_SOFTMAX, TS_LOG_SOFTMAX, TS_LAYER_NORM, TS_RMS_NORM } ts_normalization;

typedef struct {
    ts_normalization kind;
    double epsilon;
} ts_normalize_parameters;

ts_tensor *ts_softmax(const ts_tensor *x, int64_t axis, bool logarithm);

// What follows a normalisation; either may be NULL.
typedef struct {
    const ts_tensor *weight, *bias;
} ts_affine;

// Layer or RMS normalisation over `axis` and all the axes after it.
ts_tensor *ts_layer_norm(const ts_tensor *x, int64_t axis, ts_affine affine,
                         ts_normalize_parameters p);

// The same over the last axis of x + addend, to which it sets *sum.
ts_tensor *ts_layer_norm_of_sum(const ts_tensor *x, const ts_tensor *addend, ts_affine affine,
                                ts_normalize_parameters p, ts_tensor **sum);

// `x` is (batch, channels, ...), and the affine is for each channel. With a group for each channel
// this is instance normalisation.
ts_tensor *ts_group_norm(const ts_tensor *x, int64_t groups, ts_affine affine, double epsilon);

// Batch normalisation by stored statistics, as x * *scale + *shift for each channel.
ts_status ts_batch_norm_fold(const ts_tensor *mean, const ts_tensor *variance, ts_affine affine,
                             double epsilon, ts_tensor **scale, ts_tensor **shift);
ts_tensor *ts_batch_norm(const ts_tensor *x, const ts_tensor *mean, const ts_tensor *variance,
                         ts_affine affine, double epsilon);

// A vector as (length, 1, ...), so that it lies along `axis` of `x` when the two are broadcast.
ts_tensor *ts_along_axis(const ts_tensor *vector, const ts_tensor *x, int axis);

#endif
