// Counter-based random numbers (Philox 4x32-10). An element depends only on the seed and on its
// place in the stream, so results are the same on any number of threads.
//
// TS_KERNEL_RANDOM: fills out[0], which is contiguous: float32 or float64, or int64 for integers.
#ifndef TS_RANDOM_H
#define TS_RANDOM_H

#include "tensor/core/device.h"

typedef struct {
    uint64_t seed;
    uint64_t counter; // each step gives 128 bits
} ts_generator;

typedef enum { TS_UNIFORM, TS_NORMAL, TS_INTEGERS } ts_distribution;

typedef struct {
    ts_generator generator;
    ts_distribution distribution;
    int64_t low;    // for integers
    uint64_t range; // for integers: how many values, from `low` on
} ts_random_parameters;

// The process's generator, seeded by the system until ts_random_seed is called.
ts_generator *ts_random_default(void);
void ts_random_seed(uint64_t seed);

// Floats in [0, 1), or standard normal ones. Advances the generator.
ts_tensor *ts_random_floats(ts_generator *generator, ts_distribution distribution,
                            ts_device *device, ts_dtype dtype, const ts_shape *shape);

// Integers in [low, high).
ts_tensor *ts_random_integers(ts_generator *generator, int64_t low, int64_t high, ts_device *device,
                              ts_dtype dtype, const ts_shape *shape);

#endif
