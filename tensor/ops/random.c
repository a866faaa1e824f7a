#include "tensor/ops/random.h"

#include <pthread.h>
#include <sys/random.h>
#include <time.h>

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"

// Any thread may draw from the shared generator, so generators are read and changed under a lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ts_generator shared;
static bool seeded;

void ts_random_seed(uint64_t seed) {
    pthread_mutex_lock(&lock);
    shared = (ts_generator){.seed = seed};
    seeded = true;
    pthread_mutex_unlock(&lock);
}

ts_generator *ts_random_default(void) {
    pthread_mutex_lock(&lock);
    if (!seeded && getentropy(&shared.seed, sizeof shared.seed) != 0)
        shared.seed = (uint64_t)time(NULL);
    seeded = true;
    pthread_mutex_unlock(&lock);
    return &shared;
}

static ts_tensor *draw(ts_generator *generator, ts_random_parameters p, ts_tensor *out) {
    if (!out)
        return NULL;
    pthread_mutex_lock(&lock);
    p.generator = *generator;
    generator->counter += (uint64_t)out->size; // no element takes more than one step
    pthread_mutex_unlock(&lock);
    return ts_call_fill(out, (ts_call){TS_KERNEL_RANDOM, .parameters = &p});
}

// Rounding to 16 bits could reach 1, so the digits that would be lost are cut off first.
static ts_tensor *truncated(const ts_tensor *x, ts_dtype dtype) {
    ts_temps t = {0};
    double steps = dtype == TS_FLOAT16 ? 0x1p11 : 0x1p8;
    ts_tensor *whole =
        ts_temp(&t, ts_unary(TS_OP_floor, ts_temp(&t, ts_with_float(TS_OP_multiply, x, steps))));
    return ts_temps_end(&t, ts_with_float(TS_OP_divide, whole, steps));
}

static ts_tensor *random_floats(ts_generator *generator, ts_distribution distribution,
                                ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    if (ts_dtype_kind(dtype) != TS_KIND_FLOAT)
        return ts_fail_null("needs a float dtype, not %s", ts_dtype_name(dtype));
    ts_tensor *x = draw(generator, (ts_random_parameters){.distribution = distribution},
                        ts_tensor_new(device, ts_dtype_computed(dtype), shape));
    if (distribution == TS_UNIFORM && ts_dtype_size(dtype) == 2)
        ts_tensor_replace(&x, truncated(x, dtype));
    ts_tensor_replace(&x, ts_cast(x, dtype));
    return x;
}

ts_tensor *ts_random_floats(ts_generator *generator, ts_distribution distribution,
                            ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    return TS_OPERATION(random_floats(generator, distribution, device, dtype, shape), "random",
                        TS_SETTINGS(TS_INTEGER("distribution", distribution)));
}

static ts_tensor *random_integers(ts_generator *generator, int64_t low, int64_t high,
                                  ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    if (high <= low || !ts_dtype_is_integer(dtype) || !ts_dtype_holds(dtype, low) ||
        !ts_dtype_holds(dtype, high - 1))
        return ts_fail_null("cannot draw %s from %" PRId64 " up to %" PRId64, ts_dtype_name(dtype),
                            low, high);
    ts_random_parameters p = {
        .distribution = TS_INTEGERS, .low = low, .range = (uint64_t)high - (uint64_t)low};
    ts_tensor *x = draw(generator, p, ts_tensor_new(device, TS_INT64, shape));
    ts_tensor_replace(&x, ts_cast(x, dtype));
    return x;
}

ts_tensor *ts_random_integers(ts_generator *generator, int64_t low, int64_t high, ts_device *device,
                              ts_dtype dtype, const ts_shape *shape) {
    return TS_OPERATION(random_integers(generator, low, high, device, dtype, shape), "random",
                        TS_SETTINGS(TS_INTEGER("distribution", TS_INTEGERS), TS_INTEGER("low", low),
                                    TS_INTEGER("high", high)));
}
